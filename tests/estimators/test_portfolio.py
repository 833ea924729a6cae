"""Graphs on which one mean over all hops and relations is not enough."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import scatter, to_undirected

from tests.estimators.problems import (
    BUYS,
    NO_GRAPH,
    changed,
    communities,
    fixed,
    multilabel,
    shop,
    small_mlp,
    split,
    with_blocks,
)
from torch_geometric_ndls import NDLSClassifier
from torch_geometric_ndls.estimators import plan
from torch_geometric_ndls.smoothing.aggregation import Aggregation

# The default candidates for the blocks, with few for all else.
QUICK = {'feature_hops': 5, 'alpha': 0.0, 'label_eps': (None, 0.2), 'label_hops': 3}


def searching(estimator=None, **settings):
    estimator = estimator or LogisticRegression(max_iter=500)
    return NDLSClassifier(estimator, **QUICK | {'rounds': 0} | settings)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def random_graph(size=600, degree=3):
    edges = torch.randint(size, (2, degree * size))
    return split(Data(torch.randn(size, 2), edges), size)


def test_trees_find_a_contrast_with_the_greatest_neighbour():
    data = random_graph(degree=2)
    data.edge_index = source, target = to_undirected(data.edge_index)
    greatest = scatter(data.x[source, 0], target, dim_size=600, reduce='max')
    data.y = ((greatest > 1) ^ (data.x[:, 1] > 0)).long()
    blocks = [('smoothed',), ('own', 'extremes')]
    clf = NDLSClassifier(blocks=blocks, feature_eps=0.1, scaling='columns', **QUICK)
    clf.set_params(components=None, rounds=0).fit(data)
    assert clf.best_params_['blocks'] == blocks[1]
    assert clf.best_params_['model'] == 'trees'
    assert clf.score(data) > 0.95
    assert len(clf.get_feature_names_out()) == clf.estimator_.n_features_in_


def test_the_direction_of_edges_counts_where_it_matters():
    data = random_graph()
    source, target = data.edge_index
    data.y = (scatter(data.x[source, 0], target, dim_size=600) > 0).long()
    clf = searching().fit(data)
    assert 'directions' in clf.best_params_['blocks']
    weights = torch.tensor(clf.estimator_.coef_[0])
    assert clf.get_feature_names_out()[weights.argmax()] == 'mean(in.x0)'


def test_direction_counts_when_all_edges_point_to_earlier_ids():
    data = random_graph()
    data.edge_index = source, target = data.edge_index.sort(0, descending=True).values
    heard = scatter(data.x[source, 0], target, dim_size=600)
    data.y = (heard > scatter(data.x[target, 0], source, dim_size=600)).long()
    assert searching().fit(data).score(data) > 0.8


def test_edges_listed_once_do_not_give_away_ids_that_are_sorted_by_class():
    data = random_graph()
    data.edge_index = data.edge_index.sort(dim=0).values
    data.edge_index[:, 0] = data.edge_index[:, 0].flip(0)
    data.y = (torch.arange(600) >= 300).long()
    part = torch.randint(3, (600,))
    data.train_mask, data.val_mask, data.test_mask = (part == i for i in range(3))
    assert searching().fit(data).score(data) < 0.62


def test_repeated_edges_are_counted():
    data = random_graph()
    data.y = torch.randint(2, (600,))
    counts = 1 + 4 * data.y[data.edge_index[0]]
    data.edge_index = data.edge_index.repeat_interleave(counts, dim=1)
    clf = searching().fit(data)
    assert 'repeats' in clf.best_params_['blocks']
    assert clf.score(data) > 0.9


def test_edges_listed_once_or_twice_give_the_same_model():
    data = communities()
    data.edge_attr = data.edge_index.sum(dim=0) % 5
    once = data.edge_subgraph(data.edge_index[0] <= data.edge_index[1])
    clf = with_blocks(LogisticRegression(), blocks=['own', 'means', 'repeats', 'edges'])
    results = (clf.fit(each).predict_proba(each) for each in (data, once))
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)


def test_the_result_is_the_weighted_mean_of_the_members():
    data = communities(900, noise=6.0)
    settings = {'label_eps': None, 'known_labels': False, 'feature_eps': 0.1}
    sets = [('own',), ('means',)]
    clf = searching(blocks=sets, **settings).fit(data)
    weights = [trial['weight'] for trial in clf.trials_]
    alone = [searching(blocks=each, **settings).fit(data) for each in sets]
    expected = sum(
        weight * each.predict_proba(data)
        for weight, each in zip(weights, alone, strict=True)
    )
    assert min(weights) > 0
    torch.testing.assert_close(clf.predict_proba(data), expected)


def test_with_every_setting_given_one_model_is_fitted(data):
    (trial,) = fixed(rounds=0).fit(data).trials_
    assert (trial['weight'], trial['feature_hops'], trial['alpha']) == (1, 5, 0.1)


def test_members_share_their_blocks(data, monkeypatch):
    asked = []

    def record(self, x, rows=None, mean=Aggregation.mean):
        asked.append(rows)
        return mean(self, x, rows)

    monkeypatch.setattr(Aggregation, 'mean', record)
    counts = []
    for scaling in ('columns', ('columns', 'rows', None)):
        asked.clear()
        clf = with_blocks(LogisticRegression(), blocks='means', scaling=scaling)
        counts.append((len(clf.fit(data).trials_), len(asked)))
    assert counts == [(1, counts[0][1]), (3, counts[0][1])]


def test_a_large_graph_gets_fewer_members_and_samples_of_its_rows(monkeypatch):
    monkeypatch.setattr(plan, 'MANY_EDGES', 0)
    monkeypatch.setattr(plan, 'MLP_ROWS', 6000)
    monkeypatch.setattr(plan, 'MAX_TRAIN_ROWS', 300)
    monkeypatch.setattr(plan, 'MAX_VAL_ROWS', 50)
    data = split(communities(900, width=4), 900)
    clf = NDLSClassifier().fit(data)
    members = [(t['model'], 'labels' in t['blocks']) for t in clf.trials_]
    assert members == [('mlp', False), ('mlp', True), ('trees', True)]
    assert clf.score(data, known='train_mask') > 0.9


def test_one_relation_among_thirty_is_found_in_bounded_width():
    graph, size = HeteroData(), 600
    graph['a'].x = x = torch.randn(size, 2)
    for number in range(30):
        edges = to_undirected(torch.randint(size, (2, 2 * size)))
        graph['a', f'r{number}', 'a'].edge_index = edges
    graph['a'].y = (scatter(x[edges[0], 0], edges[1], dim_size=size) > 0).long()
    split(graph['a'], size)
    clf = with_blocks(LogisticRegression(C=0.1), blocks=['own', 'means']).fit(graph)
    assert clf.score(graph) > 0.8
    assert len(clf.get_feature_names_out()) == 2 + 3 * 30 * 3


def test_features_of_another_type_and_of_edges_are_used():
    graph = shop()
    assert searching().fit(graph).score(graph) > 0.9
    del graph['item'].x
    users = graph[BUYS].edge_index[0]
    graph[BUYS].edge_index = torch.stack([users, torch.randint(60, users.shape)])
    graph[BUYS].edge_attr = graph['user'].y[users] + 0.3 * torch.randn(len(users))
    clf = searching().fit(graph)
    assert 'edges' in clf.best_params_['blocks']
    assert clf.score(graph) > 0.9


def test_structure_stands_in_for_features_and_knows_its_graph():
    graph = shop(featureless=True)
    clf = fixed(scaling='auto', rounds=0).fit(
        graph.subgraph({'user': torch.arange(250)})
    )
    assert clf.score(graph, torch.arange(250, 300)) > 0.85
    graph[BUYS].edge_index[1] = torch.randperm(60)[graph[BUYS].edge_index[1]]
    with pytest.raises(ValueError, match='other edges'):
        clf.predict(graph)


def test_embeddings_are_one_more_block(data):
    data = changed(data, x=torch.randn(300, 2), edge_index=data.edge_index[:, :0])
    data.z = torch.eye(3)[data.y]
    clf = searching(embeddings='z').fit(data)
    assert clf.score(data) == 1
    assert 'z2' in clf.get_feature_names_out()


def test_labels_of_unlike_neighbours_help_and_are_not_needed():
    data = random_graph(degree=4)
    data.y = torch.arange(600) % 2
    data.edge_index = data.edge_index[:, data.edge_index.sum(dim=0) % 2 == 1]
    data.x[:, 0] += 0.5 * data.y
    clf = searching().fit(data)
    assert 'labels' in clf.known_params_['blocks']
    assert clf.score(data, known='train_mask') > clf.score(data) + 0.1
    assert clf.known_score_ > clf.best_score_
    # Nodes that hear of no label get the model that needs none.
    none = clf.predict_proba(data, known=[])
    torch.testing.assert_close(none, clf.predict_proba(data))


@pytest.mark.parametrize('prepare', [changed, multilabel])
def test_no_block_reads_labels_outside_training(data, prepare):
    data = prepare(data)
    other = changed(data, y=data.y.clone())
    other.y[~data.train_mask] = data.y[~data.train_mask].roll(1, 0)
    first, second = (
        with_blocks(small_mlp(patience=None)).fit(d) for d in (data, other)
    )
    assert first.predict_proba(data, known='train_mask').equal(
        second.predict_proba(other, known='train_mask')
    )


@pytest.fixture
def rare():
    data = random_graph(3000)
    data.y = (torch.arange(3000) % 51 == 0).long()
    data.x[:, 0] += 2.5 * data.y
    return data


@pytest.mark.parametrize(
    'clf',
    [
        searching(LogisticRegression(class_weight='balanced')),
        searching(class_weight='balanced'),
        fixed(class_weight={1: 50}, feature_eps=(0.1, None), label_eps=None, rounds=0),
    ],
    ids=['own weights', 'scikit-learn', 'torch'],
)
def test_a_rare_class_is_found(rare, clf):
    predicted = clf.fit(rare).predict(rare, rows='test')
    assert recall_score(rare.y[rare.test_mask], predicted) > 0.7
    assert {'roc_auc', 'average_precision'} < set(clf.evaluate(rare))


@pytest.mark.parametrize('classes', [2, 3])
def test_a_class_weight_multiplies_the_odds_of_the_default_trees(data, classes):
    data = changed(data, y=data.y % classes)
    plain, weighted = (
        NDLSClassifier(model='trees', class_weight=weight, **NO_GRAPH)
        .fit(data)
        .predict_proba(data)
        for weight in (None, {1: 5})
    )
    plain[:, 1] *= 5
    torch.testing.assert_close(weighted, plain / plain.sum(dim=1, keepdim=True))


def test_scoring_takes_the_names_of_scikit_learn(data):
    clf = fixed(scoring='f1_macro', alpha=(0.0, 0.5)).fit(data)
    expected = f1_score(
        data.y[data.val_mask], clf.predict(data, rows='val'), average='macro'
    )
    assert (clf.scoring_, clf.best_score_) == ('f1_macro', pytest.approx(expected))


def test_thresholds_are_chosen_for_labels_that_are_never_likely():
    data = communities(900, noise=0.5)
    chance = torch.eye(3)[data.y] * 0.4
    data.y = chance.bernoulli()
    clf = fixed(LogisticRegression(C=0.1), rounds=0).fit(data)
    at_half = clf.predict_proba(data, rows='test') > 0.5
    assert (
        clf.score(data)
        > f1_score(data.y[data.test_mask], at_half, average='micro') + 0.2
    )


def test_a_reverse_relation_with_edges_of_its_own_is_refused():
    graph = shop()
    graph['item', 'rev_buys', 'user'].edge_index = graph[BUYS].edge_index.flip(0)
    graph[BUYS].edge_index = graph[BUYS].edge_index[:, 100:]
    with pytest.raises(ValueError, match='rev_buys'):
        NDLSClassifier().fit(graph)


def test_a_relation_that_is_the_label_is_refused_and_can_be_left_out():
    graph, copy = shop(), ('user', 'is', 'kind')
    graph[copy].edge_index = torch.stack([torch.arange(300), graph['user'].y])
    with pytest.raises(ValueError, match=r"'kind'\) is a copy.*edge_types="):
        NDLSClassifier().fit(graph)
    clf = with_blocks(edge_types=[BUYS]).fit(graph)
    assert clf.predict_proba(graph).equal(clf.predict_proba(shop()))


def test_one_column_among_many_is_not_lost_to_the_projection():
    data = split(communities(1500, homophily=0), 1500)
    data.x = torch.randn(1500, 300, generator=torch.Generator().manual_seed(0))
    data.y = (data.x[:, 7] > 0).long()
    assert NDLSClassifier(model='mlp', known_labels=False).fit(data).score(data) > 0.82


def test_a_module_too_narrow_for_the_embeddings_is_named_as_the_cause(data):
    data.z = torch.randn(data.num_nodes, 4)
    with pytest.raises(ValueError, match='rows of 16 features'):
        NDLSClassifier(torch.nn.Linear(12, 3), embeddings='z').fit(data)
