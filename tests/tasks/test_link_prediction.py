import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from sklearn.metrics import ndcg_score, roc_auc_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import scatter

from tests.graphs import QUICK, pairs, small_encoder
from torch_geometric_ndls import (
    FilterRecommender,
    FineTuned,
    LinkPrediction,
    finetune,
    pretrain,
)
from torch_geometric_ndls.tasks.link_filters import LinkFilters, Links

BUYS = ('user', 'buys', 'item')


def links(num_src, num_dst, count):
    """Nearly all within six groups."""
    generator = torch.Generator().manual_seed(0)
    src, dst = (
        torch.randint(n, (count,), generator=generator) for n in (num_src, num_dst)
    )
    dst = dst.where(torch.arange(count) % 20 == 0, dst // 6 * 6 + src % 6)
    return torch.stack([src, dst]).unique(dim=1)


def shop():
    graph = HeteroData()
    graph['user'].num_nodes, graph['item'].num_nodes = 120, 90
    graph[BUYS].edge_index = links(120, 90, 900)
    return graph


def tune(graph, edge_type=BUYS, encoder=None):
    task = LinkPrediction(edge_type, k=10)
    return finetune(encoder or small_encoder(graph), graph, task, **QUICK)


def link_split(graph, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return T.RandomLinkSplit(**options)(graph)


@pytest.fixture(scope='module')
def masked():
    graph = shop()
    graph[BUYS].test_mask = torch.arange(graph.num_edges) % 5 == 0
    return graph, tune(graph)


@pytest.mark.parametrize('power', [0, 0.5, 1])
def test_the_history_matches_dense_numpy(power):
    edges, sources = links(30, 24, 200), [3, 0]
    edges = torch.cat([edges, edges[:, ::3]], dim=1)
    weight = 1.0 + torch.arange(edges.size(1)) % 4
    matrix = np.zeros((30, 24))
    np.add.at(matrix, tuple(edges.numpy()), weight.numpy())
    matrix = matrix**power * (matrix > 0)
    normal = matrix / np.sqrt(np.outer(matrix.sum(1), matrix.sum(0))).clip(1)
    given = Links(edges, weight, (30, 24))
    filters = LinkFilters(given, False, power, 6, torch.zeros(24, 0))
    rows, hops = filters.history.rows[sources], normal[sources] @ normal.T @ normal
    np.testing.assert_allclose(*filters.walks(rows), hops, atol=1e-5)
    [to] = filters.walks_to(rows, torch.tensor([9, 6]))
    np.testing.assert_allclose(to, hops[[0, 1], [9, 6]], atol=1e-5)
    np.testing.assert_allclose(
        filters.history_of(given).rows.toarray(), normal, atol=1e-6
    )
    values, vectors = filters.spectrum
    expected, basis = (part[..., -6:] for part in np.linalg.eigh(normal.T @ normal))
    np.testing.assert_allclose(
        vectors * values @ vectors.T, basis * expected @ basis.T, atol=1e-4
    )


def test_four_hops_match_dense_numpy():
    edges, sources = links(30, 30, 100), [3, 0]
    matrix = np.eye(30)
    matrix[tuple(edges)] = 1
    normal = matrix / np.sqrt(np.outer(matrix.sum(1), matrix.sum(0)))
    expected = np.linalg.matrix_power(normal @ normal.T, 2)[sources]
    filters = LinkFilters(Links(edges, None, (30, 30)), True, 1, 6, torch.zeros(30, 0))
    rows = filters.history.rows[sources]
    np.testing.assert_allclose(filters.walks(rows)[1], expected, atol=1e-6)
    _, to = filters.walks_to(rows, torch.tensor([9, 6]))
    np.testing.assert_allclose(to, expected[[0, 1], [9, 6]], atol=1e-6)


def test_recommendations_are_the_best_pairs_that_the_graph_lacks(masked):
    graph, tuned = masked
    every = torch.cartesian_prod(torch.arange(120), torch.arange(90)).T
    dense = tuned.score_pairs(graph, every).view(120, 90)
    torch.testing.assert_close(
        tuned.score_pairs(graph, every[:, [95, 7]]), dense.flatten()[[95, 7]]
    )
    dense[tuple(graph[BUYS].edge_index)] = -torch.inf
    items, scores = tuned.recommend(graph, k=5, rows=[7, 3])
    torch.testing.assert_close(scores, dense[[7, 3]].topk(5).values)
    torch.testing.assert_close(scores, dense[[7, 3]].gather(1, items))
    items, scores = tuned.recommend(graph, k=100, rows=[0])
    assert (items >= 0).sum() == dense[0].isfinite().sum() == scores.isfinite().sum()


def test_metrics_match_scikit_learn_and_beat_chance(masked):
    graph, tuned = masked
    edges, is_test = graph[BUYS].edge_index, graph[BUYS].test_mask
    every = torch.cartesian_prod(torch.arange(120), torch.arange(90)).T
    scores, truth = tuned.score_pairs(graph, every).view(120, 90), torch.zeros(120, 90)
    scores[tuple(edges[:, ~is_test])], truth[tuple(edges[:, is_test])] = -1e9, 1
    scores, truth = scores[truth.any(1)], truth[truth.any(1)]
    recall = (
        (truth.gather(1, scores.topk(10).indices).sum(1) / truth.sum(1)).mean().item()
    )
    assert tuned.evaluate(graph) == pytest.approx(
        {'recall@10': recall, 'ndcg@10': ndcg_score(truth, scores, k=10), 'share': 1},
        abs=1e-5,
    )
    assert recall > 0.6


def test_features_that_are_means_over_the_test_links_are_not_read():
    torch.manual_seed(0)
    graph = HeteroData(
        {'user': {'x': torch.randn(300, 64)}, 'item': {'num_nodes': 300}}
    )
    user, item = graph[BUYS].edge_index = torch.randint(300, (2, 1200)).unique(dim=1)
    train, _, test = link_split(graph, edge_types=BUYS)
    expected = FilterRecommender.fit(train, BUYS).evaluate(test)
    means = scatter(graph['user'].x[user], item, dim_size=300, reduce='mean')
    train['item'].x = test['item'].x = means
    train['user'].x[0, 0] = torch.nan
    assert FilterRecommender.fit(train, BUYS).evaluate(test) == expected


def test_test_edges_change_nothing(masked):
    graph, tuned = masked
    other = copy.deepcopy(graph)
    other[BUYS].edge_index = other[BUYS].edge_index[:, ~graph[BUYS].test_mask]
    del other[BUYS].test_mask
    asked = links(120, 90, 50)
    assert tuned.score_pairs(graph, asked).equal(tune(other).score_pairs(other, asked))


def test_it_loads_and_serves_new_users(masked, tmp_path):
    graph, tuned = masked
    tuned.save(tmp_path)
    loaded = FineTuned.load(tmp_path)
    assert loaded.recommend(graph)[0].equal(tuned.recommend(graph)[0])
    grown = shop()
    grown['user'].num_nodes = 122
    new = torch.tensor([[120] * 3, [2, 8, 14]])
    grown[BUYS].edge_index = torch.cat([grown[BUYS].edge_index, new], dim=1)
    items, _ = loaded.recommend(grown, k=5, rows=[120, 121])
    assert (items[0] % 6 == 2).all()
    assert (items[1] >= 0).all()


@pytest.mark.parametrize('split_labels', [False, True])
def test_random_link_split_works_as_it_comes(split_labels):
    options = {
        'rev_edge_types': ('item', 'rev_buys', 'user'),
        'split_labels': split_labels,
    }
    train, _, test = link_split(T.ToUndirected()(shop()), edge_types=BUYS, **options)
    tuned = tune(train)
    metrics = tuned.evaluate(test)
    assert metrics['roc_auc'] > 0.8
    if not split_labels:
        scores = tuned.score_pairs(test, test[BUYS].edge_label_index)
        assert metrics['roc_auc'] == roc_auc_score(test[BUYS].edge_label, scores)
    with pytest.raises(ValueError, match='must be held out'):
        tuned.evaluate(train)


@pytest.mark.parametrize('is_undirected', [False, True])
@pytest.mark.parametrize('edge_type', [None, ('user', 'knows', 'user')])
def test_random_undirected_links_have_an_auc_of_chance(edge_type, is_undirected):
    ends = torch.randint(200, (2, 1500), generator=torch.Generator().manual_seed(0))
    graph = T.ToUndirected()(Data(edge_index=ends, num_nodes=200))
    if edge_type:
        graph = graph.to_heterogeneous(None, None, ['user'], [edge_type])
        graph['user'].num_nodes = 200
    options = {'num_val': 0.2, 'is_undirected': is_undirected}
    train, val, test = link_split(graph, edge_types=edge_type, **options)
    tuned = tune(train, edge_type)
    for held_out in (val, test):
        metrics = tuned.evaluate(held_out)
        assert metrics['roc_auc'] == pytest.approx(0.5, abs=0.07)
        assert metrics['recall@10'] < 0.12
        assert (metrics['share'] > 0.9) == is_undirected


def test_a_non_link_that_is_a_link_is_not_scored(masked):
    _, tuned = masked
    graph, edges = shop(), masked[0][BUYS]
    visible, held_out = (edges.edge_index[:, edges.test_mask == b] for b in (0, 1))
    graph[BUYS].edge_index, graph[BUYS].pos_edge_label_index = visible, held_out
    others = torch.stack([torch.arange(89), torch.arange(89) + 1])
    graph[BUYS].neg_edge_label_index = others
    expected = tuned.evaluate(graph)
    graph[BUYS].neg_edge_label_index = torch.cat([others, edges.edge_index], dim=1)
    assert tuned.evaluate(graph) == pytest.approx(expected)


@pytest.mark.parametrize('ratio', [0.0, 1.0])
def test_a_rating_of_zero_is_a_link(ratio):
    graph, options = shop(), {'edge_types': BUYS, 'neg_sampling_ratio': ratio}
    train, _, plain = link_split(graph, **options)
    graph[BUYS].edge_label = torch.arange(graph.num_edges) % 6
    rated = link_split(graph, **options)[2]
    rated[BUYS].edge_label_index = plain[BUYS].edge_label_index
    tuned = tune(train)
    assert tuned.evaluate(rated) == tuned.evaluate(plain)
    rated[BUYS].edge_label = torch.arange(len(rated[BUYS].edge_label)) % 2
    with pytest.raises(ValueError, match='a rating or no link'):
        tuned.evaluate(rated)


def test_an_undirected_link_is_hidden_both_ways():
    generator = torch.Generator().manual_seed(0)
    data = T.ToUndirected()(
        Data(
            edge_index=torch.randint(200, (2, 600), generator=generator), num_nodes=200
        )
    )
    data.test_mask = torch.rand(data.num_edges, generator=generator) < 0.2
    data.train_idx = torch.arange(3)  # Of nodes.
    tuned = tune(data, None)
    assert tuned.evaluate(data)['recall@10'] < 0.12  # Random links: chance is 0.05.
    friends, _ = tuned.recommend(data)
    found = torch.stack([torch.arange(200).repeat_interleave(10), friends.flatten()])
    assert not pairs(found) & (pairs(data.edge_index) | {(i, i) for i in range(200)})


def test_later_links_change_no_earlier_score():
    graph = shop()
    time = graph[BUYS].time = torch.arange(graph.num_edges) * 7 % 10
    graph[BUYS].time = time / 2
    graph[BUYS].val_mask, graph[BUYS].test_mask = time == 7, time > 7
    other = copy.deepcopy(graph)
    other[BUYS].edge_index[1, time > 7] = 0
    assert tune(graph).evaluate(graph, 'val') == tune(other).evaluate(other, 'val')


def test_links_that_pre_training_saw_are_not_scored(masked):
    graph, _ = masked
    model = pretrain(graph, 'user', encoder=small_encoder(graph), **QUICK)
    with pytest.warns(match='was trained on'):
        tuned = tune(graph, encoder=model)
    with pytest.raises(ValueError, match='was trained on'):
        tuned.evaluate(graph)


def test_a_bound_model_answers_alike_and_known_links_are_history(masked):
    graph, tuned = masked
    served = tuned.bind(graph, known='test_mask')
    assert served.recommend(3, [5])[0].equal(tuned.recommend(shop(), 3, [5])[0])
    asked = links(120, 90, 9)
    assert served.score_pairs(asked).equal(tuned.score_pairs(shop(), asked))
    for predict in served.predict, lambda: tuned.predict(graph):
        with pytest.raises(ValueError, match='use recommend'):
            predict()


def with_every_term(tuned):
    tuned = copy.deepcopy(tuned)
    weights = {'hops': 3, 'projection': 2, 'damping': 2, 'tilt': 0.125, 'pair': 0.5}
    tuned.task.mix = replace(tuned.task.mix, **weights, rank=8)
    return tuned


def test_candidates_and_repeats_choose_among_the_same_scores(masked):
    graph, tuned = masked
    served = pickle.loads(pickle.dumps(with_every_term(tuned).bind(graph)))
    every = torch.cartesian_prod(torch.arange(120), torch.arange(90)).T
    dense, in_stock = served.score_pairs(every).view(120, 90), torch.arange(90) % 4 > 0
    torch.testing.assert_close(served.recommend(5, repeats=True)[1], dense.topk(5)[0])
    dense[tuple(graph[BUYS].edge_index)], dense[:, ~in_stock] = -torch.inf, -torch.inf
    for candidates in in_stock, in_stock.nonzero()[:, 0]:
        items, scores = served.recommend(5, candidates=candidates)
        torch.testing.assert_close(scores, dense.topk(5).values)
        assert in_stock[items].all()
    items, _ = tuned.recommend(graph, 3, [0], candidates=[7, 9], repeats=True)
    assert sorted(items[0].tolist()) == [-1, 7, 9]


@pytest.mark.parametrize('edge_type', [BUYS, ('item', 'rev_buys', 'user')])
def test_a_new_user_is_served_as_an_old_one_with_the_same_links(masked, edge_type):
    tuned, graph = with_every_term(masked[1]), shop()
    tuned.task.mix = replace(tuned.task.mix, network=0)
    served, new = tuned.bind(graph), HeteroData()
    items = graph[BUYS].edge_index[1, graph[BUYS].edge_index[0] == 4]
    edges = torch.stack([torch.full_like(items, 121), items])
    new['user'].num_nodes = 2
    new[edge_type].edge_index = edges if edge_type == BUYS else edges.flip(0)
    for repeats in (False, True):
        found, scores = served.recommend(5, new=new, repeats=repeats)
        expected = served.recommend(5, [4], repeats=repeats)[1]
        torch.testing.assert_close(scores[1:], expected)
        assert (found >= 0).all()
    with pytest.raises(ValueError, match='not both'):
        served.recommend(5, [4], new=new)


def test_features_find_the_links_of_nodes_that_have_none():
    edges = links(120, 120, 500)
    x = torch.eye(6)[torch.arange(150) % 6]
    data = T.ToUndirected()(Data(x, edges))
    tuned = tune(data, None)
    tuned.task.mix = replace(tuned.task.mix, network=0, hops=0, projection=0, pair=1)
    served = tuned.bind(data)
    assert (served.recommend(3, [140])[0] % 6 == 2).all()
    assert (served.recommend(3, new=Data(x[2:3]))[0] % 6 == 2).all()


@pytest.mark.parametrize('as_repeats', [False, True])
def test_weights_and_repeats_count(masked, as_repeats):
    graph, tuned = shop(), masked[1]
    graph['user'].num_nodes = 122
    users, items = [120, 120, 121, 121], [1, 2, 1, 2]
    edges = torch.cat([graph[BUYS].edge_index, torch.tensor([users, items])], dim=1)
    counts = torch.tensor([1] * graph.num_edges + [30, 1, 1, 30])
    graph[BUYS].edge_index = edges.repeat_interleave(counts if as_repeats else 1, 1)
    tuned = copy.deepcopy(tuned)
    tuned.task.mix = replace(tuned.task.mix, network=0, hops=1, pair=0)
    if not as_repeats:
        graph[BUYS].edge_weight = counts / 100
    assert (tuned.recommend(graph, 3, [120, 121])[0] % 6).tolist() == [[1] * 3, [2] * 3]


def test_disjoint_links_are_trained_on_and_never_seen():
    train, _, test = link_split(shop(), edge_types=BUYS, disjoint_train_ratio=0.3)
    listed = train[BUYS].edge_label_index[:, train[BUYS].edge_label > 0]
    task = LinkPrediction(BUYS)
    graph = task.setup(train, small_encoder(train))
    assert pairs(task.data.index[:, torch.cat(task.split)]) == pairs(listed)
    assert pairs(graph[BUYS].edge_index) == pairs(train[BUYS].edge_index)
    tuned = tune(train)
    assert tuned.evaluate(test)['roc_auc'] > 0.8
    with pytest.raises(ValueError, match='was trained on'):
        tuned.evaluate(train)


@pytest.mark.parametrize('has_features', [False, True])
def test_the_filters_alone_recommend_save_and_serve(has_features, tmp_path):
    graph, new = shop(), HeteroData()
    if has_features:
        graph['item'].x = torch.eye(6).repeat(15, 1)
    FilterRecommender.fit(graph, BUYS, k=5).save(tmp_path)
    served = FilterRecommender.load(tmp_path).bind(graph)
    items, _ = served.recommend(3)
    assert (items % 6 == torch.arange(120)[:, None] % 6).float().mean() > 0.9
    new['user'].num_nodes = 1
    new[BUYS].edge_index = torch.tensor([[120] * 3, [2, 8, 14]])
    assert (served.recommend(3, new=new)[0] % 6 == 2).all()
