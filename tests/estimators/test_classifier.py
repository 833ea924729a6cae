import math
import random

import joblib
import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score
from torch_geometric.data import Batch, HeteroData
from torch_geometric.datasets import KarateClub

from tests.estimators.problems import (
    FIXED,
    NO_GRAPH,
    changed,
    communities,
    fixed,
    multilabel,
    small_mlp,
)
from torch_geometric_ndls import NDLSClassifier, local_smoothing_iterations


def dense_smoothing(x, data, eps, max_hops, r=0.5):
    hops = local_smoothing_iterations(data.edge_index, len(x), eps, max_hops, r).numpy()
    adjacency = np.eye(len(x))
    adjacency[tuple(data.edge_index)] = 1
    degree = adjacency.sum(1)
    walk = degree[:, None] ** (r - 1) * adjacency * degree**-r
    powers = [np.linalg.matrix_power(walk, k) @ x for k in range(max_hops + 1)]
    return np.cumsum(powers, axis=0)[hops, np.arange(len(x))] / (hops[:, None] + 1)


@pytest.mark.parametrize('known', [None, 'train_mask'])
def test_the_three_stages_match_dense_numpy(data, known):
    data.x = data.x.double()
    x, train, y = data.x.numpy(), data.train_mask.numpy(), data.y.numpy()
    totals = dense_smoothing(np.ones((len(x), 1)), data, 0.1, 5)
    x = 0.9 * dense_smoothing(x, data, 0.1, 5) / totals + 0.1 * x
    scores = LogisticRegression().fit(x[train], y[train]).predict_proba(x)
    if known:
        scores[train] = np.eye(3)[y[train]]
    scores = dense_smoothing(scores, data, 0.2, 3)

    clf = fixed(LogisticRegression(), scaling=None, rounds=0).fit(data)
    expected = scores / scores.sum(1, keepdims=True)
    np.testing.assert_allclose(
        clf.predict_proba(data, known=known), expected, atol=1e-4
    )


def test_with_both_stages_off_it_is_the_base_model(data):
    x, train = data.x.numpy(), data.train_mask.numpy()
    expected = LogisticRegression().fit(x[train], data.y[train]).predict_proba(x)
    clf = NDLSClassifier(LogisticRegression(), **NO_GRAPH | {'scaling': None})
    np.testing.assert_allclose(clf.fit(data).predict_proba(data), expected, atol=1e-6)
    assert not clf.hops_.any()


@pytest.mark.parametrize('prepare', [changed, multilabel])
def test_defaults_beat_the_base_model_and_say_what_they_chose(prepare):
    data = prepare(communities(noise=3.0))
    clf = NDLSClassifier(small_mlp()).fit(data)
    assert clf.score(data) > fixed(**NO_GRAPH).fit(data).score(data) + 0.1

    y, probabilities = data.y[data.val_mask], clf.predict_proba(data, rows='val')
    is_single = y.dim() == 1
    if is_single:
        score = accuracy_score(y, probabilities.argmax(dim=1))
    else:
        score = average_precision_score(y[:, :3], probabilities[:, :3])
    assert clf.best_score_ == pytest.approx(score)
    heaviest = max(clf.trials_, key=lambda trial: trial['weight'])
    assert heaviest['blocks'] == clf.best_params_['blocks']
    assert sum(trial['weight'] for trial in clf.trials_) == pytest.approx(1)
    assert set(clf.best_params_) == {'blocks', 'model', *FIXED}
    probabilities = clf.predict_proba(data)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert torch.allclose(probabilities.sum(1), torch.tensor(1.0)) == is_single


def test_it_picks_no_smoothing_where_neighbours_mislead():
    data = communities(6000, homophily=0.0)
    clf = NDLSClassifier(LogisticRegression(), alpha=0.0).fit(data)
    assert clf.best_params_['feature_eps'] is clf.best_params_['label_eps'] is None
    assert clf.known_params_ is None
    assert clf.predict(data, known='train_mask').equal(clf.predict(data))


def test_known_labels_are_kept_where_they_help():
    data = communities(900, noise=30.0)
    clf = fixed(feature_eps=None, known_labels=(False, True), rounds=0).fit(data)
    assert clf.known_params_ == {'label_eps': 0.2, 'label_hops': 3}
    assert clf.score(data, known='train_mask') > clf.score(data) + 0.2
    by_mask = clf.predict_proba(data, known=data.train_mask)
    assert by_mask.equal(clf.predict_proba(data, known='train_mask'))
    with pytest.raises(ValueError, match='overlap'):
        clf.score(data, known='test_mask')


def test_retraining_is_kept_where_it_helps():
    data = communities(900, noise=12.0, width=100)
    settings = {'feature_eps': None, 'label_eps': 0.05, 'known_labels': False}
    clf = fixed(LogisticRegression(C=0.01), rounds=(0, 1, 2), **settings).fit(data)
    assert clf.best_params_['rounds'] > 0
    assert clf.best_score_ > clf.trials_[0]['score']


def test_hops_and_the_count_at_the_cap(data):
    clf = fixed(feature_hops=4, label_hops=2).fit(data)
    features, labels = (
        local_smoothing_iterations(data.edge_index, eps=eps, r=0.5)
        for eps in (0.1, 0.2)
    )
    assert clf.hops_.equal(features.clamp(max=4))
    assert clf.num_capped_ == {
        'features': (features >= 4).sum(),
        'labels': (labels >= 2).sum(),
    }


@pytest.mark.parametrize('prepare', [changed, multilabel])
def test_labels_outside_training_and_validation_change_nothing(data, prepare):
    data = prepare(data)
    y = data.y.clone()
    y[data.test_mask] = 7
    results = [
        NDLSClassifier(small_mlp(epochs=10))
        .fit(each)
        .predict_proba(each, known='train_mask')
        for each in (data, changed(data, y=y))
    ]
    assert results[0].equal(results[1])


@pytest.mark.parametrize('estimator', [small_mlp(patience=None), LogisticRegression()])
def test_with_settings_fixed_validation_labels_change_nothing(data, estimator):
    other = changed(data, y=data.y.where(data.train_mask, (data.y + 1) % 4))
    first, second = (fixed(estimator, components=8).fit(d) for d in (data, other))
    assert first.best_score_ > second.best_score_
    assert first.predict_proba(data, known='train_mask').equal(
        second.predict_proba(other, known='train_mask')
    )


def test_predicting_needs_no_labels_or_splits(data):
    clf = fixed().fit(data)
    bare = changed(data, y=None, train_mask=None, val_mask=None)
    assert clf.predict_proba(bare).equal(clf.predict_proba(data))


@pytest.mark.parametrize('settings', [FIXED, NO_GRAPH])
def test_some_rows_are_those_of_the_whole(data, settings):
    clf, rows = fixed(**settings).fit(data), torch.tensor([5, 2, 5])
    whole = clf.predict_proba(data)
    torch.testing.assert_close(clf.predict_proba(data, rows=rows), whole[rows])
    assert clf.predict(data, rows='test_mask').equal(whole[data.test_mask].argmax(1))
    assert clf.predict_proba(data, rows=rows[:0]).shape == (0, 3)


def test_it_predicts_on_larger_and_other_graphs(data):
    clf = fixed().fit(data.subgraph(~data.test_mask))
    assert clf.score(data) > 0.9
    other = data.subgraph(torch.arange(50))
    both = clf.predict_proba(Batch.from_data_list([other, data]))
    apart = torch.cat([clf.predict_proba(other), clf.predict_proba(data)])
    torch.testing.assert_close(both, apart, atol=1e-4, rtol=0)
    assert clf.predict(data.subgraph(torch.arange(0))).shape == (0,)


def test_a_graph_of_one_type_equals_its_data(data):
    graph = HeteroData({'paper': {k: v for k, v in data if k != 'edge_index'}})
    graph['paper', 'cites', 'paper'].edge_index = data.edge_index
    expected = fixed().fit(data).predict_proba(data)
    assert fixed().fit(graph).predict_proba(graph).equal(expected)


def test_papers_are_smoothed_through_featureless_authors():
    data = communities(noise=3.0)
    graph = HeteroData({'paper': {k: v for k, v in data if k != 'edge_index'}})
    writes, cites = ('author', 'writes', 'paper'), ('paper', 'cites', 'paper')
    graph[writes].edge_index = torch.stack([torch.arange(300) % 30, torch.arange(300)])
    graph[cites].edge_index = torch.zeros(2, 0, dtype=torch.long)
    with_authors = fixed().fit(graph).score(graph)
    assert with_authors > fixed(edge_types=[cites]).fit(graph).score(graph) + 0.1

    graph['author'].train_mask = torch.ones(30, dtype=torch.bool)
    with pytest.raises(ValueError, match='set node_type'):
        fixed().fit(graph)
    assert fixed(node_type='paper').fit(graph).score(graph) == with_authors


def test_one_label_per_class_and_no_validation():
    club = KarateClub()[0]
    clf = NDLSClassifier().fit(club)
    assert math.isnan(clf.best_score_)
    assert clf.score(club, ~club.train_mask) > 0.5  # The largest class has 0.4.


def test_progress_is_shown_only_on_request(data, capsys):
    fixed().fit(data)
    assert capsys.readouterr() == ('', '')
    fixed().fit(data, progress=True)
    assert 'models' in capsys.readouterr().err


def test_scikit_learn_conventions(data, tmp_path):
    clf = fixed().set_params(estimator__epochs=10, seed=3)
    assert is_classifier(clf)
    with pytest.raises(NotFittedError):
        clf.predict(data)
    expected = clf.fit(data).predict_proba(data)
    assert clf.get_params()['estimator__epochs'] == 10
    assert not hasattr(clone(clf), 'classes_')
    assert clone(clf).fit(data).predict_proba(data).equal(expected)
    other_seed = clone(clf).set_params(seed=4).fit(data)
    assert not other_seed.predict_proba(data).equal(expected)
    joblib.dump(clf, tmp_path / 'clf')
    assert joblib.load(tmp_path / 'clf').predict_proba(data).equal(expected)
    assert repr(NDLSClassifier(seed=1)) == 'NDLSClassifier(seed=1)'


@pytest.mark.parametrize('estimator', [small_mlp(), LogisticRegression(solver='saga')])
@pytest.mark.filterwarnings('ignore::sklearn.exceptions.ConvergenceWarning')
def test_the_graph_and_global_state_are_left_alone(data, estimator):
    def state():
        generators = random.getstate(), np.random.get_state()[1:], torch.get_rng_state()
        return generators, torch.get_num_threads(), data.clone().to_dict()

    before = state()
    fixed(estimator, components=4).fit(data).predict(data, known='train_mask')
    np.testing.assert_equal(*(_as_arrays(each) for each in (state(), before)))


def _as_arrays(tree):
    return [np.asarray(leaf) for leaf in torch.utils._pytree.tree_leaves(tree)]
