"""The Heterogeneous Graph Transformer's layers."""
