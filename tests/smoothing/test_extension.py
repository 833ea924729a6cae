"""New nodes' rows, against smoothing the joined graph."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from torch_geometric_ndls import Smoother
from torch_geometric_ndls.graph.hetero import EDGE
from torch_geometric_ndls.graph.new_nodes import Requests
from torch_geometric_ndls.graph.schema import Schema
from torch_geometric_ndls.kernels import local_walk
from torch_geometric_ndls.smoothing.extension import Extension


def extend(old, new, node_type, x, depth, r):
    smoother = Smoother.from_data(old, node_type, r)
    hops, size = smoother.hops(*depth, exact=True), smoother.num_nodes
    kept = Extension(smoother, x[:size], smoother.smooth(x[:size], hops), hops, depth)
    num_compiled = len(local_walk.smooth_by_walks.signatures)
    sizes = {name: len(span) for name, span in smoother.spans.items()}
    request = Requests(sizes, getattr(old, 'edge_types', [EDGE]), Schema()).read(new)
    joined = Smoother.from_data(request.graph, node_type, r)
    out = kept(joined, request.old, x[size:], torch.arange(len(x) - size))
    assert len(local_walk.smooth_by_walks.signatures) == num_compiled
    return out


def full_pass(graph, node_type, x, depth, r):
    smoother = Smoother.from_data(graph, node_type, r)
    return smoother.smooth(x, smoother.hops(*depth, exact=True))


@pytest.mark.parametrize('r', [0, 0.5, 1])
@pytest.mark.parametrize('weighted', [False, True])
@pytest.mark.parametrize('depth', [(0.05, 200), (1e-9, 3)])
def test_a_walk_that_covers_the_graph_is_exact(r, weighted, depth):
    torch.manual_seed(0)
    # Node 11 joins old node 8 in a pair, and node 12 has no edges.
    added = torch.tensor([[9, 9, 10, 10, 11], [0, 5, 9, 3, 8]])
    index = torch.cat([torch.combinations(torch.arange(8))[::2].T, added], dim=1)
    weight = 1 + torch.rand(index.size(1)) if weighted else None
    x, is_new = torch.randn(13, 3, dtype=torch.double), (index >= 9).any(dim=0)
    whole, old, new = (
        Data(rows, index[:, kept], edge_weight=weight[kept] if weighted else None)
        for rows, kept in ((x, slice(None)), (x[:9], ~is_new), (x[9:], is_new))
    )
    torch.testing.assert_close(
        extend(old, new, 'node', x, depth, r), full_pass(whole, None, x, depth, r)[9:]
    )


def test_new_nodes_of_other_types_relay():
    torch.manual_seed(0)
    x, buys = torch.randn(6, 2, dtype=torch.double), ('user', 'buys', 'item')
    index = torch.tensor([[0, 1, 1, 2, 3, 4, 4, 5, 0], [0, 0, 1, 1, 1, 0, 2, 2, 2]])
    whole, old, new = HeteroData(), HeteroData(), HeteroData()
    for graph, users, items, edges in (
        (whole, 6, 3, index),
        (old, 4, 2, index[:, :5]),
        (new, 2, 1, index[:, 5:]),
    ):
        graph['user'].num_nodes, graph['item'].num_nodes = users, items
        graph[buys].edge_index = edges
    torch.testing.assert_close(
        extend(old, new, 'user', x, (0.05, 50), 0.5),
        full_pass(whole, 'user', x, (0.05, 50), 0.5)[4:],
    )


@pytest.mark.parametrize('is_new', [False, True])
def test_a_hub_is_not_walked_through_and_loses_little(is_new):
    torch.manual_seed(0)
    size = 3 * local_walk.MAX_EDGES
    hub, last = size if is_new else 0, size + is_new
    leaves = torch.tensor([*range(1, size), last])
    index = torch.stack([torch.full_like(leaves, hub), leaves])
    x, added = 1 + torch.randn(last + 1, 2), (index >= size).any(dim=0)
    old = Smoother.from_data(Data(x[:size], index[:, ~added]), 'node')
    hops = old.hops(1e-9, 8)
    # Without a walk to the leaves, their own rows cannot matter.
    inputs = x[:size] if is_new else x[:size].index_fill(0, leaves[:-1], torch.nan)
    kept = Extension(old, inputs, old.smooth(x[:size], hops), hops, (1e-9, 8))
    request = Requests({'node': size}, [EDGE], Schema()).read(
        Data(x[size:], index[:, added])
    )
    joined = Smoother.from_data(request.graph, 'node')
    out = kept(joined, request.old, x[size:], torch.tensor([last - size]))
    expected = Smoother.from_edge_index(index).smooth(x, 8)[-1:]
    torch.testing.assert_close(out, expected, atol=0.1, rtol=0)


@pytest.mark.parametrize('r', [0, 0.5])
@pytest.mark.parametrize(
    ('old_leaves', 'new_leaves'), [(1000, 1), (1000, 50), (9, 999)]
)
def test_walks_end_where_a_hub_holds_much_of_the_limit(r, old_leaves, new_leaves):
    torch.manual_seed(0)
    size, leaves = 1 + old_leaves, 1 + torch.arange(old_leaves + new_leaves)
    x, index = torch.randn(len(leaves) + 1, 2), torch.stack([0 * leaves, leaves])
    old = Data(x[:size], index[:, :old_leaves])
    out = extend(old, Data(x[size:], index[:, old_leaves:]), 'node', x, (0.05, 200), r)
    expected = full_pass(Data(x, index), None, x, (0.05, 200), r)[size:]
    torch.testing.assert_close(out, expected, atol=0.15, rtol=0)  # A hop more or less.
