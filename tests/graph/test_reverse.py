import pytest
import torch
import torch_geometric.transforms as T
from hypothesis import given
from torch_geometric.data import Data, HeteroData

from tests.graph.strategies import graphs
from tests.graphs import pairs
from torch_geometric_ndls.graph.hetero import EDGE, read_graph
from torch_geometric_ndls.graph.reverse import (
    add_reverses,
    check_reverses,
    find_reverses,
)

BUYS = ('user', 'buys', 'item')


@given(graphs())
def test_every_relation_gets_its_flip_and_keeps_its_edges(graph):
    reverses = find_reverses(graph, {})
    out = add_reverses(graph, reverses, 'time')
    for edge_type, reverse in reverses.items():
        assert reverses[reverse] == edge_type
        assert pairs(out[edge_type].edge_index) == pairs(
            out[reverse].edge_index.flip(0)
        )
    for edge_type, edges in graph.edge_items():
        assert out[edge_type].edge_index.equal(edges.edge_index)
    check_reverses(out)
    again = add_reverses(out, find_reverses(out, reverses), 'time')
    assert again.edge_types == out.edge_types
    assert again.num_edges == out.num_edges


def shop(**backward):
    graph = HeteroData()
    graph[BUYS].edge_index = torch.cartesian_prod(torch.arange(6), torch.arange(5)).T
    for name, kept in backward.items():
        graph['item', name, 'user'].edge_index = graph[BUYS].edge_index.flip(0)[:, kept]
    return graph


@pytest.mark.parametrize('name', ['rev_buys', 'sold_to'])
def test_a_reverse_that_keeps_held_out_edges_is_refused(name):
    graph = shop(**{name: slice(None)})
    graph['user'].num_nodes, graph['item'].num_nodes = 6, 50
    reverse = ('item', name, 'user')
    check_reverses(
        read_graph(T.RandomLinkSplit(edge_types=BUYS, rev_edge_types=reverse)(graph)[0])
    )
    with pytest.raises(ValueError, match=f'{name}.*rev_edge_types'):
        check_reverses(read_graph(T.RandomLinkSplit(edge_types=BUYS)(graph)[0]))


def test_other_relations_between_the_same_types_are_welcome():
    for graph in shop(rev_buys=slice(20)), shop(returned_by=slice(3)):
        assert check_reverses(read_graph(graph)) is None
    assert check_reverses(read_graph(T.ToUndirected()(shop(seen_by=slice(20))))) is None


def test_a_later_reply_does_not_decide_the_reverse_of_an_earlier_edge():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
    data.time = torch.tensor([0.5, 99])
    graph = read_graph(data)
    for _ in range(2):
        graph = add_reverses(graph, {EDGE: EDGE}, 'time')
        assert graph[EDGE].edge_index.tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]]
        assert graph[EDGE].time.tolist() == [0.5, 99, 0.5, 99]


def test_an_untimed_reverse_takes_the_time_of_each_copy():
    graph, reverse = HeteroData(), ('item', 'rev_buys', 'user')
    graph[BUYS].edge_index = torch.tensor([[0, 1, 0], [0, 0, 0]])
    graph[BUYS].time = torch.tensor([1, 2, 3])
    graph[reverse].edge_index = torch.tensor([[0, 0, 0], [1, 0, 0]])
    out = add_reverses(read_graph(graph), {BUYS: reverse, reverse: BUYS}, 'time')
    assert out[reverse].time.tolist() == [2, 1, 3]
