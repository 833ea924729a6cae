"""Plots of each node's local smoothing iteration (LSI), as in the NDLS paper."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..graph.hetero import Graph, NodeType
from ..smoothing import Smoother
from ..smoothing.reading import read_hops
from ..smoothing.sparse import Array
from ..utils.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HOPS_LABEL = 'Hops (LSI)'
MAX_DRAWN_NODES = 1000
BINS_PER_DOUBLING = 2


def plot_hop_distribution(hops: Tensor, ax: 'Axes | None' = None) -> 'Axes':
    """Plots how many nodes take each number of hops.

    Args:
        hops: One count per node, such as ``data.hops`` after :class:`NDLSFeatures`.
        ax: Where to draw. By default a new figure.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric_ndls.visualization import plot_hop_distribution
        >>> data = KarateClub()[0]
        >>> plot_hop_distribution(NDLSFeatures()(data).hops).figure.savefig('hops.png')
    """
    counts = np.bincount(_read(hops, torch.as_tensor(hops).numel()))
    ax = _axes(ax)
    ax.stairs(counts, np.arange(len(counts) + 1) - 0.5, fill=True)
    ax.set(xlabel=HOPS_LABEL, ylabel='Nodes')
    return ax


def plot_hops_by_degree(
    data: Graph,
    hops: Tensor,
    node_type: NodeType | None = None,
    ax: 'Axes | None' = None,
) -> 'Axes':
    """Plots the median and the middle half of the hops against the degree.

    Large degrees are pooled. Isolated nodes, which take no hops, are left out.

    Args:
        data: The graph. A node's degree is its number of distinct neighbours.
        hops: One count per node.
        node_type: The type that ``hops`` belongs to, in a heterogeneous graph.
        ax: Where to draw. By default a new figure.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric_ndls.visualization import plot_hops_by_degree
        >>> data = KarateClub()[0]
        >>> hops = local_smoothing_iterations(data.edge_index)
        >>> plot_hops_by_degree(data, hops).figure.savefig('hops.png')
    """
    smoother = Smoother.from_data(data, node_type)
    adjacency, nodes = smoother.adjacency, smoother.nodes
    degree = np.diff(adjacency.ptr)[adjacency.row_of[nodes.start : nodes.stop]]
    counts, degree = _read(hops, len(nodes))[degree > 0], degree[degree > 0]
    bins = (BINS_PER_DOUBLING * np.log2(degree)).astype(int)
    groups = [bins == value for value in np.unique(bins)]
    centres = [np.median(degree[group]) for group in groups]
    quartiles = [np.percentile(counts[group], [25, 50, 75]) for group in groups]
    low, median, high = np.reshape(quartiles, (-1, 3)).T

    ax = _axes(ax)
    ax.plot(centres, median, marker='o', label='Median')
    ax.fill_between(centres, low, high, alpha=0.25, label='Middle half')
    ax.set(xscale='log', xlabel='Degree', ylabel=HOPS_LABEL, ylim=(0, None))
    ax.legend()
    return ax


def plot_hops_on_graph(data: Graph, hops: Tensor, ax: 'Axes | None' = None) -> 'Axes':
    """Draws a graph of up to 1,000 nodes, sized and coloured by their hops.

    Args:
        data: The graph.
        hops: One count per node, with node types in alphabetical order.
        ax: Where to draw. By default a new figure.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> from torch_geometric_ndls.visualization import plot_hops_on_graph
        >>> data = KarateClub()[0]
        >>> hops = local_smoothing_iterations(data.edge_index)
        >>> plot_hops_on_graph(data, hops).figure.savefig('hops.png')
    """
    networkx = import_extra('networkx', 'plot')
    adjacency = Smoother.from_data(data).adjacency
    if adjacency.num_nodes > MAX_DRAWN_NODES:
        raise ValueError(
            f'Can draw at most {MAX_DRAWN_NODES} nodes (got {adjacency.num_nodes}): '
            f'pass data.subgraph(nodes) and hops[nodes]'
        )
    counts = _read(hops, adjacency.num_nodes)
    node_of = adjacency.row_of.argsort()
    sources = node_of.repeat(np.diff(adjacency.ptr))
    targets = node_of[adjacency.index]
    graph = networkx.empty_graph(adjacency.num_nodes)
    graph.add_edges_from(zip(sources.tolist(), targets.tolist(), strict=True))

    ax, layout = _axes(ax), networkx.spring_layout(graph, seed=0)
    sizes = (0.05 + counts / max(counts.max(), 1)) * min(10_000 / len(counts), 300)
    networkx.draw_networkx_edges(graph, layout, ax=ax, alpha=0.25)
    dots = networkx.draw_networkx_nodes(
        graph, layout, ax=ax, node_size=sizes, node_color=counts
    )
    ax.figure.colorbar(dots, ax=ax, label=HOPS_LABEL)
    ax.set_axis_off()
    return ax


def _read(hops: Tensor, num_nodes: int) -> Array:
    if num_nodes == 0:
        raise ValueError('There are no nodes to plot')
    return read_hops(hops, num_nodes).long().numpy()


def _axes(ax: 'Axes | None') -> 'Axes':
    return ax or import_extra('matplotlib.pyplot', 'plot').subplots()[1]
