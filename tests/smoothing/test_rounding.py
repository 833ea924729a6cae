"""Graphs and columns on which float32 sums or a cut series would go wrong."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import torch

from torch_geometric_ndls import Smoother, smooth
from torch_geometric_ndls.smoothing.engine import Engine

pytestmark = pytest.mark.usefixtures('either_walk')


def smooth_tree(parent, weight, x, hops, r):
    """The definition in float64, where node `i + 1` hangs from `parent[i]`."""
    size, weight = len(x), weight.double().numpy()
    matrix = scipy.sparse.coo_array(
        (weight, (parent.numpy(), np.arange(1, size))), (size, size)
    )
    matrix = matrix + matrix.T + scipy.sparse.eye(size)
    degree = np.asarray(matrix.sum(axis=1)).reshape(size, 1)
    total = power = x.double().numpy()
    for _ in range(hops):
        power = degree ** (r - 1) * (matrix @ (power * degree**-r))
        total = total + power
    return torch.from_numpy(total / (hops + 1))


@pytest.fixture
def check_tree(assert_within_bound):
    def check(parent, x, hops, r=0.0, weight=None):
        edge_index = torch.stack([parent, torch.arange(1, len(x))])
        out = smooth(x, edge_index, hops, r, edge_weight=weight)
        weight = torch.ones(len(parent)) if weight is None else weight
        assert_within_bound(out, smooth_tree(parent, weight, x, hops, r))

    return check


def test_a_hub_with_a_million_neighbours(check_tree):
    x = torch.full((10**6 + 1, 1), 0.1)
    x[:2] = 0
    check_tree(torch.zeros(10**6, dtype=torch.long), x, 4)


@pytest.mark.parametrize('r', [0.0, 0.5, 1.0])
def test_centred_columns_around_a_hub(r, check_tree):
    x = torch.rand(10_001, 7)
    check_tree(torch.zeros(10_000, dtype=torch.long), x - x.mean(dim=0), 200, r)


def hard_columns(size):
    x, node = torch.zeros(size, 7), torch.arange(size)
    x[0, 0] = x[-1, 1] = 1
    x[:, 2], x[:, 3], x[:, 4] = torch.randn(size), node % 2, node
    x[:, 5] = (-1) ** (node + 1).log2().floor()
    x[:, 6] = (node + 1).log2().floor() == 6
    return x


@pytest.mark.parametrize('r', [0.0, 0.5, 1.0])
@pytest.mark.parametrize('branching', [1, 2, 5])
def test_deep_trees(branching, r, check_tree):
    check_tree(torch.arange(8190) // branching, hard_columns(8191), 200, r)


@pytest.mark.parametrize('r', [0.0, 0.5, 1.0])
@pytest.mark.parametrize('ratio', [1.1, 1.25, 2.0])
def test_paths_whose_weights_grow(ratio, r, check_tree):
    weight = ratio ** torch.arange(70.0)
    check_tree(torch.arange(70), hard_columns(71), 200, r, weight)


@pytest.mark.parametrize('seed', range(6))
def test_random_trees_with_wide_weights(seed, check_tree):
    torch.manual_seed(seed)
    parent = (torch.arange(300) - torch.randint(seed + 1, (300,))).clamp(min=0)
    weight = 10 ** (6 * torch.rand(300) - 2)
    check_tree(parent, hard_columns(301), (200, 256, 2000)[seed % 3], seed / 5, weight)


@pytest.mark.parametrize('hops', [10, 200])
@pytest.mark.parametrize('spread', [0, 6])
@pytest.mark.parametrize('branching', [1, 5, 100])
def test_rows_that_are_scaled_to_sum_to_one(
    branching, spread, hops, assert_within_bound
):
    parent, x = torch.arange(2000) // branching, hard_columns(2001)
    weight = 10 ** (spread * torch.rand(2000))
    edge_index = torch.stack([parent, torch.arange(1, 2001)])
    smoother = Smoother.from_edge_index(edge_index, 2001, 0.5, weight)
    out = replace(smoother, normalize=True).smooth(x, hops)
    exact, ones = (smooth_tree(parent, weight, each, hops, 0.5) for each in (x, x**0))
    assert_within_bound(out, exact / ones)


def test_a_type_that_holds_little_of_what_its_nodes_hear(assert_within_bound):
    """Nodes 0 to 9 hang from one hub, whose heavy edges lead to other types."""
    parent = torch.full((19,), 10)
    child = torch.cat([torch.arange(10), torch.arange(11, 20)])
    weight = torch.cat([torch.full((10,), 1e5), torch.full((9,), 1e10)])
    whole = Smoother.from_edge_index(torch.stack([parent, child]), 20, 0.0, weight)
    smoother = replace(whole, nodes=range(10), normalize=True, first_hop=1)
    x = torch.randn(10, 7)
    step = torch.eye(20).double().index_put((parent, child), weight.double())
    step = step.maximum(step.T)
    step /= step.sum(dim=1, keepdim=True)
    operator = (step + step @ step)[:10, :10]
    exact = operator @ x.double() / operator.sum(dim=1, keepdim=True)
    assert_within_bound(smoother.smooth(x, 2), exact)


@pytest.mark.parametrize('hops', [29, 199, 256])
@pytest.mark.parametrize('weight', [10.0, 1e3, 1e6])
def test_hops_that_cancel(weight, hops, check_tree):
    x = hard_columns(70)
    x[:, 3] = 2 * x[:, 3] - 1
    weights = torch.full((69,), weight)
    check_tree(torch.arange(69), x, hops, 0.0, weights)


@pytest.mark.parametrize('hops', [49, 200])
def test_the_two_sides_of_a_biclique(hops, oracle, assert_within_bound):
    edge_index = torch.cartesian_prod(torch.arange(100), torch.arange(100, 200)).t()
    x = torch.logspace(-3, 0, 7).repeat(200, 1)
    x[:100] += 1
    x[100:] -= 1
    out = smooth(x, edge_index, hops)
    assert_within_bound(out, oracle(edge_index, 200).smooth(x, hops))
    assert out[:, 6].equal(smooth(x[:, 6], edge_index, hops))  # This one is not redone.


def test_noise_that_fades_is_not_redone(monkeypatch):
    monkeypatch.delattr(Engine, 'precise')
    x, edge_index = torch.randn(5000, 7), torch.randint(5000, (2, 50_000))
    assert smooth(x, edge_index, 200).abs().max() < 0.1


def test_a_column_of_unix_times_keeps_its_signal():
    parent, x = torch.arange(99), 1.7e9 + 1e5 * torch.randn(100, 7)
    edge_index = torch.stack([parent, parent + 1])
    out = smooth(x, edge_index, 200)
    exact = smooth_tree(parent, torch.ones(99), x, 200, 0)
    assert (out - exact).abs().max() <= 128  # One step of float32 at this size.


@pytest.mark.parametrize('scale', [1e-36, 1e38])
def test_values_near_the_ends_of_float32(scale, check_tree):
    x = (torch.rand(200, 7) - 0.3) * scale
    check_tree(torch.arange(199) // 100, x, 30)


def test_a_result_that_overflows_its_type_is_an_error():
    star = torch.stack([torch.zeros(99, dtype=torch.long), torch.arange(1, 100)])
    x = torch.full((100, 7), 60_000, dtype=torch.half)
    with pytest.raises(ValueError, match=r'overflows torch\.float16'):
        smooth(x, star, 1, r=1)
