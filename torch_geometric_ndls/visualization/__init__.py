"""Plots. They need the ``plot`` extra."""

from .hops import plot_hop_distribution, plot_hops_by_degree, plot_hops_on_graph

__all__ = ['plot_hop_distribution', 'plot_hops_by_degree', 'plot_hops_on_graph']
