import pytest
import torch
from torch_geometric.datasets import KarateClub, Planetoid

from torch_geometric_ndls import Smoother, local_smoothing_iterations

pytestmark = pytest.mark.usefixtures('any_engine')


def path(num_nodes):
    return torch.stack([torch.arange(num_nodes - 1), torch.arange(1, num_nodes)])


def test_known_values():
    assert local_smoothing_iterations(path(3), eps=0.01).tolist() == [7, 3, 7]
    assert local_smoothing_iterations(path(5), eps=0.1).tolist() == [10, 8, 3, 8, 10]
    for r, expected in {
        0.0: '11 8 5 9 18 19 19 9 4 7 18 14 12 7 13 13 21 11 13 5 13 11 13 13 12 13 '
        '14 11 7 14 6 9 11 11',
        0.5: '16 9 6 9 16 18 18 8 4 5 16 8 9 6 9 9 17 8 9 4 9 8 9 13 11 11 10 10 6 '
        '12 6 9 14 15',
    }.items():
        hops = local_smoothing_iterations(KarateClub()[0].edge_index, 34, 0.05, r=r)
        assert hops.tolist() == [int(count) for count in expected.split()]


@pytest.mark.parametrize('seed', range(12))
def test_exact_hops_match_the_oracle(seed, random_graph, oracle):
    edge_index, num_nodes, weight = random_graph(seed, 300 if seed < 4 else None)
    r, eps, max_hops = seed % 3 / 2, (0.2, 0.03)[seed % 4 // 2], (60, 200)[seed > 1]
    hops = local_smoothing_iterations(
        edge_index, num_nodes, eps, max_hops, r, exact=True, edge_weight=weight
    )
    assert hops.equal(oracle(edge_index, num_nodes, r, weight).hops(eps, max_hops))


def test_a_tiny_eps_is_not_lost_in_rounding(oracle):
    hops = local_smoothing_iterations(path(4), eps=1e-9)
    assert hops.equal(oracle(path(4), 4).hops(1e-9)) and hops.max() < 200


@pytest.mark.parametrize('r', [0.0, 0.5])
def test_the_estimate_on_cora(r, real_data):
    smoother = Smoother.from_data(Planetoid(real_data('Planetoid'), 'Cora')[0], r=r)
    exact, estimate = smoother.hops(exact=True), smoother.hops()
    is_close = (estimate - exact).abs() <= (0.2 * exact).clamp(min=1)
    assert is_close.float().mean() >= 0.9


def test_more_probes_give_a_closer_estimate(random_graph):
    smoother = Smoother.from_edge_index(*random_graph(0, 900)[:2])
    exact = smoother.hops(exact=True)
    few, many = (smoother.hops(num_probes=count) for count in (40, 300))
    assert 0 < (many - exact).abs().sum() < (few - exact).abs().sum()
    assert not smoother.hops(seed=1).equal(smoother.hops())


def test_other_components_and_edge_order_change_nothing(random_graph):
    edge_index, num_nodes, _ = random_graph(0, 1500)
    other, size, _ = random_graph(4, 700)
    both = torch.cat([other, edge_index.flip(0, 1) + size], dim=1)
    hops = local_smoothing_iterations(both, size + num_nodes)
    assert hops[size:].equal(local_smoothing_iterations(edge_index, num_nodes))


def test_several_eps_share_a_pass(random_graph):
    smoother = Smoother.from_edge_index(*random_graph(0, 200)[:2])
    coarse, fine = smoother.hops_many([0.2, 0.05])
    assert coarse.equal(smoother.hops(0.2)) and fine.equal(smoother.hops(0.05))


def test_any_thread_count_gives_the_same_hops(random_graph, num_threads):
    edge_index, num_nodes, _ = random_graph(0, 20_000)
    with num_threads(1):
        expected = local_smoothing_iterations(edge_index, num_nodes, 0.2, 20)
    with num_threads(3):
        assert local_smoothing_iterations(edge_index, num_nodes, 0.2, 20).equal(
            expected
        )


@pytest.mark.parametrize('num_nodes', [0, 1, 5])
def test_isolated_nodes_have_no_hops(num_nodes):
    hops = local_smoothing_iterations(path(1), num_nodes, r=0.5)
    assert hops.dtype == torch.long and hops.tolist() == [0] * num_nodes


def test_the_cap():
    assert local_smoothing_iterations(path(3), 3, 0.01, 4).tolist() == [4, 3, 4]
    assert local_smoothing_iterations(path(3), 3, 0.01, 0).tolist() == [0, 0, 0]
    assert local_smoothing_iterations(path(3), 3, 0.01, 10**9).tolist() == [7, 3, 7]


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'eps': 0}, 'eps must be'),
        ({'eps': float('nan')}, 'eps must be'),
        ({'max_hops': -1}, 'max_hops must be'),
        ({'r': 1.5}, 'r must be'),
        ({'num_probes': 0}, 'num_probes must be'),
        ({'num_nodes': 9}, 'edge_index holds .* only 9 nodes'),
        ({'exact': True}, '100,000 x 100,000 .* exact=False'),
        ({'memory_limit': 10**7}, r'needs [\d,]+ bytes.* num_probes'),
    ],
)
def test_bad_settings_and_too_much_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        local_smoothing_iterations(path(100_000), **options)
