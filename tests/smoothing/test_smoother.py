from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

from torch_geometric_ndls import Smoother, local_smoothing_iterations

pytestmark = pytest.mark.usefixtures('any_engine')


@pytest.mark.parametrize('r', [0.0, 0.5])
def test_the_heterogeneous_rule(r, oracle, assert_within_bound):
    writes, cites = torch.randint(15, (2, 30)), torch.randint(20, (2, 6))
    weight, x = torch.rand(30), torch.randn(20, 7) + 5
    data = HeteroData()
    data['paper'].num_nodes, data['author'].num_nodes = 20, 15
    data['author', 'writes', 'paper'].update(
        {'edge_index': writes, 'edge_weight': weight}
    )
    data['paper', 'cites', 'paper'].edge_index = cites
    data['author', 'knows', 'author'].edge_index = cites[:, :0]

    union = torch.cat([writes + torch.tensor([[20], [0]]), cites], dim=1)
    dense = oracle(union, 35, r, torch.cat([weight, torch.ones(6)]))
    hops, mark = dense.hops(0.05), (torch.arange(35) < 20)[:, None].float()
    padded = torch.cat([x, torch.zeros(15, 7)])
    values, ones, marks = (dense.smooth(m, hops) for m in (padded, mark**0, mark))

    smoother = Smoother.from_data(data, 'paper', r)
    assert smoother.hops(0.05).equal(hops[:20])
    exact = (values * ones / marks)[:20]
    assert_within_bound(smoother.smooth(x, hops[:20]), exact, 1e-5)
    rows = torch.tensor([9, 2])
    assert_within_bound(smoother.smooth(x, hops[:20], rows=rows), exact[rows], 1e-5)


def test_many_hops_and_some_rows_equal_single_calls(random_graph):
    edge_index, num_nodes, _ = random_graph(0, 300)
    smoother = replace(Smoother.from_edge_index(edge_index, num_nodes), r=0.5)
    x, candidates = torch.randn(num_nodes, 70), [smoother.hops(), 0, 4]
    singles = [smoother.smooth(x, hops, 0.1) for hops in candidates]
    for rows in (torch.tensor([7, 3, 3, 250]), torch.rand(num_nodes) < 0.5):
        outs = smoother.smooth_many(x, candidates, 0.1, rows=rows)
        for out, single in zip(outs, singles, strict=True):
            assert out.equal(single[rows])
    with pytest.raises(ValueError, match='outside 0 to 299'):
        smoother.smooth(x, 2, rows=torch.tensor([300]))


def test_an_unknown_node_type_lists_the_known_ones():
    data = HeteroData(a={'num_nodes': 1}, b={'num_nodes': 0})
    with pytest.raises(ValueError, match=r"one of \['a', 'b'\]"):
        Smoother.from_data(data, 'c')
    assert Smoother.from_data(data, 'b').smooth(torch.ones(0, 2), 3).shape == (0, 2)


@pytest.mark.parametrize('dtype', [torch.bool, torch.uint8, torch.long, torch.float])
@pytest.mark.parametrize('shape', [(4,), (4, 1)])
def test_a_mask_of_any_type_is_no_index(dtype, shape):
    smoother = Smoother.from_edge_index(torch.tensor([[0, 1, 2], [1, 2, 3]]))
    x, mask = torch.randn(4, 7), torch.tensor([0, 0, 1, 1], dtype=dtype).view(shape)
    assert smoother.smooth(x, 2, rows=mask).equal(smoother.smooth(x, 2)[2:])


def test_numpy_input_equals_torch_input(random_graph):
    edge_index, num_nodes, _ = random_graph(0, 300)
    hops = local_smoothing_iterations(edge_index.numpy(), num_nodes, seed=np.int64(3))
    smoother, x = Smoother.from_edge_index(edge_index, num_nodes), torch.randn(300, 7)
    assert hops.equal(smoother.hops(seed=3))
    unsigned = hops.numpy().astype(np.uint32)
    assert smoother.smooth(x, unsigned).equal(smoother.smooth(x, hops))


def test_a_memory_limit_is_a_number():
    edge_index = torch.tensor([[0], [1]])
    smoother = Smoother.from_edge_index(edge_index)
    for call in (
        lambda limit: local_smoothing_iterations(edge_index, memory_limit=limit),
        lambda limit: smoother.hops(memory_limit=limit),
        lambda limit: smoother.smooth_file('x.npy', 'y.npy', 1, memory_limit=limit),
    ):
        with pytest.raises(ValueError, match='number of bytes'):
            call('4GB')


@pytest.mark.parametrize('node_type', ['paper', None])
def test_normalised_rows_are_weighted_means(node_type, oracle, assert_within_bound):
    edges, data = torch.randint(20, (2, 40)), HeteroData()
    data['paper'].num_nodes = data['author'].num_nodes = 20
    data['author', 'paper'].edge_index = edges
    smoother = replace(Smoother.from_data(data, node_type, 0.5), normalize=True)
    dense = oracle(edges + torch.tensor([[0], [20]]), 40, 0.5)
    x, hops = torch.randn(40, 7) + 100, torch.randint(30, (40,))
    mark, rows = torch.zeros(40, 1), smoother.nodes
    mark[rows] = 1
    exact = dense.smooth(x * mark, hops) / dense.smooth(mark, hops)
    assert_within_bound(smoother.smooth(x[rows], hops[rows]), exact[rows], 1e-6)


@pytest.mark.parametrize('node_type', ['paper', None])
@pytest.mark.parametrize('alpha', [0.0, 0.2, 1.0])
def test_a_mean_may_start_at_the_first_hop(
    alpha, node_type, oracle, assert_within_bound
):
    edges, data = torch.randint(20, (2, 40)), HeteroData()
    data['paper'].num_nodes = data['author'].num_nodes = 20
    data['author', 'paper'].edge_index = edges
    smoother = Smoother.from_data(data, node_type, 0.5)
    smoother = replace(smoother, normalize=True, first_hop=1)
    dense = oracle(edges + torch.tensor([[0], [20]]), 40, 0.5)
    x, hops = torch.randn(40, 7).double(), torch.randint(1, 30, (40,))
    mark, rows = torch.zeros(40, 1), smoother.nodes
    mark[rows] = 1
    sums, total = (
        dense.smooth(each, hops) * (hops[:, None] + 1) - each
        for each in (x * mark, mark)
    )
    exact = (sums / total).lerp(x, alpha)[rows]
    out = smoother.smooth(x[rows].float(), hops[rows], alpha)
    assert_within_bound(out, exact, 1e-5)


@pytest.mark.parametrize('first_hop', [0, 1])
def test_gradients_of_some_rows_of_one_type_at_several_depths(first_hop):
    data = HeteroData(a={'num_nodes': 4}, b={'num_nodes': 5})
    data['a', 'b'].edge_index = torch.randint(4, (2, 8))
    smoother = replace(Smoother.from_data(data, 'b', 0.5), normalize=True)
    smoother = replace(smoother, first_hop=first_hop)
    depths, rows = [torch.randint(5, (5,)), 2], torch.tensor([3, 0, 4])
    assert torch.autograd.gradcheck(
        lambda x: smoother.smooth_many(x, depths, 0.2, rows=rows),
        torch.randn(5, 2, dtype=torch.double, requires_grad=True),
    )
