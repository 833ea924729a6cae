"""Users' graphs, checked once and turned into one internal form."""
