import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.utils import add_self_loops, to_torch_csr_tensor, to_undirected

from torch_geometric_ndls import NDLSFeatures, smooth, smooth_file

pytestmark = pytest.mark.usefixtures('any_engine')

PATH = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]])


def test_known_values():
    out = smooth(torch.arange(5), PATH, torch.tensor([10, 8, 3, 8, 10]))
    expected = torch.tensor([1.132141, 1.377268, 2, 2.622732, 2.867859])
    torch.testing.assert_close(out, expected)


@pytest.mark.parametrize('seed', range(12))
def test_random_graphs(seed, random_graph, oracle, assert_within_bound):
    edge_index, num_nodes, weight = random_graph(seed)
    r, alpha = (0, 0.3, 0.5, 1)[seed // 3], (0, 0.15, 0)[seed % 3]
    x = torch.randn(num_nodes, (7, 70)[seed % 4 // 2])
    hops = torch.randint((4, 30, 201)[seed % 3], (num_nodes,))
    out = smooth(x, edge_index, hops, r, edge_weight=weight, alpha=alpha)
    exact = oracle(edge_index, num_nodes, r, weight).smooth(x, hops)
    assert_within_bound(out, exact.lerp(x.double(), alpha), 2e-5)


@pytest.mark.parametrize('seed', [1, 2])
def test_gradients(seed, random_graph):
    edge_index, num_nodes, weight = random_graph(seed, 8)
    x = torch.randn(num_nodes, 2, dtype=torch.double, requires_grad=True)
    hops = torch.randint(5, (num_nodes,))
    assert torch.autograd.gradcheck(
        lambda x: smooth(x, edge_index, hops, 0.3, edge_weight=weight, alpha=0.1), x
    )


@pytest.mark.parametrize('seed', range(0, 8, 2))
def test_every_form_of_the_edges_gives_the_same_bits(seed, random_graph):
    edge_index, num_nodes, _ = random_graph(seed)
    clean, x = to_undirected(edge_index), torch.randn(num_nodes, 7)
    expected = smooth(x, clean, 9, 0.5)
    for edges in [
        edge_index,
        edge_index.repeat(1, 3),
        clean[:, torch.randperm(clean.size(1))],
        add_self_loops(clean)[0],
        clean.int(),
        clean.t().contiguous().t(),
        EdgeIndex(clean),
        to_torch_csr_tensor(edge_index, size=num_nodes),
    ]:
        assert smooth(x, edges, 9, 0.5).equal(expected)


@pytest.mark.parametrize(
    ('dtype', 'bound'),
    [(torch.half, 1e-3), (torch.bfloat16, 8e-3), (torch.double, 1e-11)],
)
def test_float_types_are_kept(dtype, bound, oracle, assert_within_bound):
    x = torch.randn(5, 7).to(dtype)
    out = smooth(x, PATH, 200)
    assert out.dtype == dtype
    assert_within_bound(out, oracle(PATH, 5).smooth(x, 200), bound)


def test_every_form_of_the_features_gives_the_same_bits():
    x = torch.randint(2, (5, 70)).float()
    x[2] = 0
    before, expected = x.clone(), smooth(x, PATH, 3)
    assert x.equal(before)
    for form in [x.long(), x.bool(), x.to_sparse(), x.t().contiguous().t(), x.numpy()]:
        assert smooth(form, PATH, 3).equal(expected)
    assert smooth(x[:, 3], PATH, 3).equal(expected[:, 3])
    assert smooth(x[:, 2:66], PATH, 3).equal(expected[:, 2:66])


def test_isolated_nodes_and_those_without_hops_keep_their_features():
    x = torch.rand(7, 7) + 3
    out = smooth(x, PATH, torch.tensor([0, 5, 5, 5, 5, 5, 50]), alpha=0.3)
    assert out[[0, 5, 6]].equal(x[[0, 5, 6]]) and (out[1] != x[1]).all()


@pytest.mark.parametrize('shape', [(0, 7), (1, 7), (4, 7), (4, 0)])
def test_graphs_without_edges(shape):
    x = torch.randn(shape)
    assert smooth(x, PATH[:, :0], 3).equal(x)


def test_one_nodes_hops_change_no_other_row(random_graph):
    edge_index, num_nodes, _ = random_graph(0)
    x, hops = torch.randn(num_nodes, 7), torch.randint(40, (num_nodes,))
    deeper = hops.index_fill(0, edge_index[0, :1], 200)
    is_same = (smooth(x, edge_index, hops) == smooth(x, edge_index, deeper)).all(dim=1)
    assert is_same.equal(hops == deeper)


@pytest.mark.parametrize('shape', [(30_000, 7), (30_000, 70), (500, 300)])
def test_any_thread_count_gives_the_same_bits(shape, random_graph, num_threads):
    edge_index, num_nodes, _ = random_graph(0, shape[0])
    x, hops = torch.randn(shape), torch.randint(12, (num_nodes,))
    with num_threads(1):
        expected = smooth(x, edge_index, hops)
    with num_threads(3):
        assert smooth(x, edge_index, hops).equal(expected)
        assert torch.get_num_threads() == 3


def test_inference_mode_on_several_threads(random_graph, num_threads):
    edge_index, num_nodes, _ = random_graph(0, 500)
    x = torch.randn(num_nodes, 300).half()
    with num_threads(3), torch.inference_mode():
        out = smooth(x.clone(), edge_index, 200)
    assert out.equal(smooth(x, edge_index, 200))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'x': torch.full((5, 2), torch.nan)}, 'x holds NaN'),
        ({'x': torch.tensor([0, 1, torch.nan, 3, 4])}, 'x holds NaN'),
        ({'x': torch.tensor([0, 1, -torch.inf, 3, 4]).half()}, 'x holds NaN'),
        ({'x': torch.ones(4, 2)}, 'edge_index holds .* only 4 nodes'),
        ({'x': None}, 'x must be a tensor'),
        ({'hops': -1}, 'hops must be from 0'),
        ({'hops': 10**6}, 'hops must be from 0'),
        ({'hops': 1.5}, 'hops must hold integers'),
        ({'hops': torch.ones(4).long()}, 'each of the 5 nodes'),
        ({'r': -0.1}, 'r must be'),
        ({'alpha': 2}, 'alpha must be'),
        ({'edge_weight': -torch.ones(4)}, 'edge_weight holds negative'),
        ({'edge_weight': torch.ones(4, requires_grad=True)}, 'detach'),
        ({'edge_weight': torch.full((4,), 1e308, dtype=torch.double)}, 'too large'),
    ],
)
def test_bad_input_is_named(options, message):
    defaults = {'x': torch.ones(5, 2), 'edge_index': PATH, 'hops': 2}
    with pytest.raises(ValueError, match=message):
        smooth(**defaults | options)


@pytest.mark.parametrize('num_nodes', [30, 90])
@pytest.mark.parametrize('container', [torch.as_tensor, np.asarray])
def test_large_integers_keep_their_digits(num_nodes, container, oracle, tmp_path):
    edge_index = torch.randint(num_nodes, (2, 100))
    offsets = torch.arange(num_nodes)[:, None]
    times = container(1_700_000_000 + offsets)
    out = smooth(times, edge_index, 2)
    exact = oracle(edge_index, num_nodes).smooth(offsets, 2)
    assert (out - 1_700_000_000 - exact).abs().max() < 1e-5
    assert smooth(offsets, edge_index, 2).dtype == torch.float32

    np.save(tmp_path / 'x.npy', times)
    smooth_file(tmp_path / 'x.npy', tmp_path / 'out.npy', edge_index, 2)
    assert np.abs(np.load(tmp_path / 'out.npy') - out.numpy()).max() < 1e-5
    kept = NDLSFeatures(max_hops=0)(Data(times, edge_index)).x
    assert np.array_equal(kept, times)
