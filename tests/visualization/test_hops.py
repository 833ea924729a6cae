import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from torch_geometric_ndls.visualization import (
    plot_hop_distribution,
    plot_hops_by_degree,
    plot_hops_on_graph,
)

# A star with centre 2 and a repeated edge, and the isolated node 4.
STAR = Data(edge_index=torch.tensor([[2, 2, 2, 0], [0, 1, 3, 2]]), num_nodes=5)
HOPS = torch.tensor([4, 4, 1, 7, 0])


@pytest.fixture
def ax():
    return pytest.importorskip('matplotlib.figure').Figure().subplots()


def test_distribution(ax):
    counts = plot_hop_distribution(HOPS, ax).patches[0].get_data().values
    assert counts.tolist() == [1, 1, 0, 0, 2, 0, 0, 1]


def test_hops_by_degree(ax):
    points = plot_hops_by_degree(STAR, HOPS, ax=ax).lines[0].get_xydata()
    assert points.tolist() == [[1, 4], [3, 1]]


def test_hops_by_degree_of_one_type(ax):
    graph = HeteroData()
    graph['author', 'paper'].edge_index = torch.tensor([[0, 1, 1], [0, 0, 1]])
    plot_hops_by_degree(graph, torch.tensor([3, 5]), 'paper', ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 5], [2, 3]]


def test_drawing(ax):
    edges, dots = plot_hops_on_graph(STAR, HOPS, ax).collections
    assert np.argsort(dots.get_sizes(), kind='stable').tolist() == [4, 2, 0, 1, 3]
    centre = dots.get_offsets()[2]
    assert [(ends == centre).all(1).any() for ends in edges.get_segments()] == [
        True
    ] * 3


def test_bad_input_is_refused(ax):
    with pytest.raises(ValueError, match='each of the 5 nodes'):
        plot_hops_by_degree(STAR, HOPS[:3], ax=ax)
    with pytest.raises(ValueError, match='no nodes'):
        plot_hop_distribution(HOPS[:0], ax)
    with pytest.raises(ValueError, match='at most 1000'):
        plot_hops_on_graph(Data(edge_index=STAR.edge_index, num_nodes=1001), HOPS, ax)
