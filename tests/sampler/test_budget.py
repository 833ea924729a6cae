import itertools
import pickle
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_ndls.sampler.budget import BudgetSampler

SIZES = {'a': 60, 'b': 30, 'hub': 2, 'none': 0}
AB, BA, AA = ('a', 'r', 'b'), ('b', 'r', 'a'), ('a', 'r', 'a')
COUNTS = {AB: 150, BA: 150, AA: 100, ('hub', 'r', 'a'): 50, ('a', 'r', 'hub'): 80}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def random_graph(time=lambda n: torch.randint(10, (n,))):
    graph = HeteroData({t: {'num_nodes': n} for t, n in SIZES.items()})
    for (s, r, d), count in COUNTS.items():
        ends = [torch.randint(SIZES[t], (count,)) for t in (s, d)]
        graph[s, r, d].edge_index = torch.stack(ends)
    graph['none', 'r', 'a'].edge_index = torch.empty(2, 0, dtype=torch.long)
    graph['a'].time, graph[BA].time = time(SIZES['a']), time(COUNTS[BA])
    return graph


def early(graph, cut_off):
    return (graph['a'].time.flatten() <= cut_off).nonzero().flatten()


def check_subgraph(graph, out, cut_off):
    assert (graph['a'].time[out.node['a']] <= cut_off).all()
    assert all(len(ids) == len(ids.unique()) for ids in out.node.values())
    for key, store in graph.edge_items():
        src, dst = store.edge_index
        inside = torch.isin(src, out.node[key[0]]) & torch.isin(dst, out.node[key[2]])
        if 'time' in store:
            inside &= store.time.flatten() <= cut_off
        assert out.edge[key].sort().values.tolist() == inside.nonzero()[:, 0].tolist()
        assert torch.equal(out.node[key[0]][out.row[key]], src[out.edge[key]])
        assert torch.equal(out.node[key[2]][out.col[key]], dst[out.edge[key]])


@pytest.mark.parametrize('per_batch', [False, True])
@pytest.mark.parametrize(
    ('time', 'cut_off'),
    [
        (lambda n: torch.randint(10, (n,)), 5),
        (lambda n: torch.randint(10, (n, 1)), 5.5),
        (lambda n: 2**60 + torch.randint(10, (n,)), 2**60 + 5),
        (lambda n: torch.rand(n, dtype=torch.float64), 0.6),
        (lambda n: torch.randint(10, (n,)), float('inf')),
    ],
)
def test_subgraph_is_induced_and_obeys_the_cut_off(time, cut_off, per_batch):
    for width, depth in [(1, 0), (2, 3), (5, 6), (100, 2)]:
        graph = random_graph(time)
        seeds = {'a': early(graph, cut_off)[:4].flip(0), 'b': torch.tensor([9, 2])}
        if per_batch:
            out = BudgetSampler(graph, width, depth).sample(seeds, max_time=cut_off)
        else:
            out = BudgetSampler(graph, width, depth, max_time=cut_off).sample(seeds)
        check_subgraph(graph, out, cut_off)
        for node_type, ids in seeds.items():
            assert torch.equal(out.node[node_type][: len(ids)], ids)
            assert len(out.node[node_type]) <= len(ids) + width * depth
        if 0 < depth * width < 10:
            assert len(out.node['a']) == 4 + width * depth


def exact_odds(relations, chosen, newest, score, width, depth):
    """The probability of every sequence of draws, by enumeration."""
    if depth == 0:
        return {tuple(chosen): 1.0}
    lists = [
        [s for s, d in edges if d == node] for edges in relations for node in newest
    ]
    subsets = [list(itertools.combinations(n, min(len(n), width))) for n in lists]
    cases, odds = list(itertools.product(*subsets)), Counter()
    for case in cases:
        total = Counter(score)
        for subset in case:
            for node in subset:
                total[node] += 1 / len(subset)
        weight = {node: s**2 for node, s in total.items() if node not in chosen}
        for drawn in itertools.permutations(weight, min(width, len(weight))):
            p, rest = 1 / len(cases), sum(weight.values())
            for node in drawn:
                p, rest = p * weight[node] / rest, rest - weight[node]
            after = exact_odds(
                relations, [*chosen, *drawn], drawn, total, width, depth - 1
            )
            for outcome, q in after.items():
                odds[outcome] += p * q
    return odds


@pytest.mark.parametrize(('width', 'depth'), [(2, 1), (1, 3), (2, 2)])
def test_draws_have_the_defined_probabilities(width, depth):
    relations = [
        [(2, 0), (3, 0), (4, 0), (1, 0), (2, 1), (5, 2), (3, 2)],
        [(3, 1), (4, 1), (5, 3), (0, 4)],
    ]
    graph = HeteroData(a={'time': torch.tensor([0, 0, 0, 0, 0, 0, 1])})
    for name, edges in zip('rs', relations, strict=True):
        # Node 6 is past the cut-off, and must not even take a share.
        graph['a', name, 'a'].edge_index = torch.tensor([(6, 0), (6, 1), *edges]).T
    sampler, seeds = BudgetSampler(graph, width, depth), {'a': torch.tensor([0, 1])}
    trials = 3000
    seen = Counter(
        tuple(sampler.sample(seeds, max_time=0).node['a'].tolist())
        for _ in range(trials)
    )
    odds = exact_odds(relations, [0, 1], [0, 1], {}, width, depth)
    assert seen.keys() <= odds.keys()
    expected = [trials * p for p in odds.values()]
    assert chisquare([seen[outcome] for outcome in odds], expected).pvalue > 1e-3


def test_follows_the_global_seed_and_survives_pickling():
    sampler = BudgetSampler(random_graph(), 4, 2)
    seeds, results = {'a': torch.arange(5)}, []
    for each in (sampler, pickle.loads(pickle.dumps(sampler))):
        torch.manual_seed(1)
        results.append([each.sample(seeds).node['a'].tolist() for _ in range(2)])
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]


def test_construction_leaves_the_random_state():
    graph, state = random_graph(), torch.get_rng_state()
    BudgetSampler(graph)
    assert torch.equal(torch.get_rng_state(), state)


def test_copies_of_a_seed_receive_the_same_edges():
    out = BudgetSampler(random_graph(), 50, 2).sample({'a': torch.tensor([3, 7, 3, 3])})
    assert out.node['a'][:4].tolist() == [3, 7, 3, 3]
    for key in (BA, AA):
        inboxes = [out.edge[key][out.col[key] == i].sort().values for i in (0, 2, 3)]
        assert_close(inboxes[1:], inboxes[:1] * 2)
    assert (out.col[BA] == 0).any()
    assert not torch.isin(out.row[AB], torch.tensor([2, 3])).any()


@pytest.mark.parametrize('context', [None, 'fork', 'spawn'])
def test_node_loader(context):
    graph = random_graph()
    seeds = early(graph, 4)
    loader = NodeLoader(
        graph,
        BudgetSampler(graph, 4, 2),
        input_nodes=('a', seeds),
        input_time=torch.full_like(seeds, 4),
        batch_size=8,
        num_workers=int(context is not None),
        multiprocessing_context=context,
    )
    for batch, expected in zip(loader, seeds.split(8), strict=True):
        assert torch.equal(batch['a'].n_id[: batch['a'].batch_size], expected)
        assert batch['a'].time.max() <= 4 and batch[BA].time.max() <= 4


def test_homogeneous_graph():
    data = Data(x=torch.arange(50.0)[:, None], edge_index=torch.randint(50, (2, 200)))
    data.stamp = torch.arange(200)
    sampler = BudgetSampler(data, 5, 2, time_attr='stamp', max_time=149)
    for batch in NodeLoader(data, sampler, batch_size=16):
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert batch.stamp.max() <= 149
    pairs = data.edge_index[:, :6]
    batch = next(
        iter(LinkLoader(data, sampler, pairs, neg_sampling='binary', batch_size=6))
    )
    assert torch.equal(batch.n_id[batch.edge_label_index[:, :6]], pairs)
    assert batch.edge_label.tolist() == [1] * 6 + [0] * 6


@pytest.mark.parametrize('key', [BA, AA])
@pytest.mark.parametrize('mode', [None, 'binary', 'triplet', 'weighted'])
def test_link_loader(key, mode):
    graph = random_graph()
    ids = early(graph, 3)
    pairs = torch.stack([ids[:5], ids[-5:]])
    negatives = mode and NegativeSampling(mode.replace('weighted', 'triplet'), 4)
    if mode == 'weighted':
        negatives.dst_weight = (graph['a'].time >= 3).float()
    loader = LinkLoader(
        graph,
        BudgetSampler(graph, 4, 2),
        (key, pairs),
        edge_label_time=torch.full((5,), 3),
        neg_sampling=negatives,
        batch_size=5,
    )
    (batch,) = loader
    assert batch['a'].time.max() <= 3
    if mode in (None, 'binary'):
        src, dst = batch[key].edge_label_index
        assert batch[key].edge_label_time.tolist() == [3] * (25 if mode else 5)
    else:
        src, dst = batch[key[0]].src_index, batch['a'].dst_pos_index
        assert batch['a'].dst_neg_index.shape == (5, 4)
    assert torch.equal(batch[key[0]].n_id[src[:5]], pairs[0])
    assert torch.equal(batch['a'].n_id[dst[:5]], pairs[1])
    if mode == 'weighted':
        assert (batch['a'].time[batch['a'].dst_neg_index] == 3).all()


def test_link_loader_refuses_differing_times():
    graph = random_graph()
    pairs, times = graph[AB].edge_index[:, :2], torch.tensor([9, 10])
    loader = LinkLoader(
        graph, BudgetSampler(graph), (AB, pairs), edge_label_time=times, batch_size=2
    )
    with pytest.raises(ValueError, match='one time cut-off'):
        next(iter(loader))


def test_forms_and_order_of_a_graph_change_nothing():
    graph = random_graph()
    graph[AA].edge_index = graph[AA].edge_index.flip(0).unique(dim=1).flip(0)
    messy = HeteroData()
    for key, store in reversed([*graph.node_items(), *graph.edge_items()]):
        messy[key].update(dict(store.items()))
    messy['a'].title = ['text'] * SIZES['a']
    messy['a'].time = graph['a'].time.double().numpy()
    messy[AB].edge_index = EdgeIndex(graph[AB].edge_index)
    messy[BA].edge_index = graph[BA].edge_index.int().T.contiguous().T
    messy[AA].adj_t = to_torch_csr_tensor(messy[AA].pop('edge_index').flip(0), size=60)
    results = []
    for each in (graph, messy):
        torch.manual_seed(1)
        out = BudgetSampler(each, 4, 3, max_time=6).sample({'b': torch.arange(3)})
        results.append((out.node, out.row, out.col, out.edge))
    assert_close(*results)
    assert len(out.edge[AA]) > 0


def test_hub_with_a_million_neighbours():
    leaves = torch.arange(1, 1_000_001)
    star = torch.stack([leaves, 0 * leaves])
    data = Data(edge_index=torch.cat([star, star.flip(0)], 1), num_nodes=1_000_001)
    (batch,) = NodeLoader(data, BudgetSampler(data, 200, 2), leaves[:1])
    assert batch.n_id[:2].tolist() == [1, 0]
    assert batch.num_nodes == 202 and batch.num_edges == 2 * 201
    assert 400_000 < batch.n_id.float().mean() < 600_000


@pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')
def test_graph_on_a_gpu():
    graph = random_graph()
    sampler = BudgetSampler(graph.clone().cuda(), 4, 2, max_time=5)
    check_subgraph(graph, sampler.sample({'b': torch.arange(3).cuda()}), 5)


def test_graph_without_edges():
    out = BudgetSampler(Data(num_nodes=3)).sample({'node': torch.tensor([2])})
    assert out.node['node'].tolist() == [2]


def test_bad_input():
    graph = random_graph()
    for options, message in [
        ({'width': 0}, 'width'),
        ({'depth': 1.5}, 'depth'),
        ({'max_time': -1}, 'before every time'),
        ({'max_time': float('nan')}, 'NaN'),
        ({'time_attr': 'year'}, 'year'),
    ]:
        with pytest.raises(ValueError, match=message):
            BudgetSampler(graph, **options)
    with pytest.raises(ValueError, match='needs a graph with times'):
        BudgetSampler(Data(num_nodes=3), max_time=1)

    sampler = BudgetSampler(graph, max_time=5)
    for seeds, message in [
        ({'c': torch.tensor([0])}, 'must be one of'),
        ({'b': torch.tensor([30])}, 'outside its 30'),
        ({'b': torch.tensor([-1])}, 'outside its 30'),
        ({'b': torch.ones(30, dtype=torch.bool)}, 'integer node ids'),
        ({'a': torch.arange(60)}, 'past the time cut-off'),
    ]:
        with pytest.raises(ValueError, match=message):
            sampler.sample(seeds)
    loader = NodeLoader(graph, sampler, 'b', torch.arange(30), batch_size=2)
    with pytest.raises(ValueError, match='one time cut-off'):
        next(iter(loader))
