"""Plots. They need the ``plot`` extra."""

from .history import plot_history
from .hops import plot_hop_distribution, plot_hops_by_degree, plot_hops_on_graph

__all__ = [
    'plot_history',
    'plot_hop_distribution',
    'plot_hops_by_degree',
    'plot_hops_on_graph',
]
