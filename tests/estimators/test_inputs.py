import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch_geometric.nn import GCNConv

from tests.estimators.problems import changed, communities, fixed, small_mlp
from torch_geometric_ndls import NDLSClassifier, TorchModel

DATA = communities()
DATA.x = DATA.x.round()  # So that every type holds the same values.
X, Y, TRAIN = DATA.x, DATA.y, DATA.train_mask
LABELLED = TRAIN | DATA.val_mask
ONE_WAY = DATA.edge_index[:, DATA.edge_index[0] < DATA.edge_index[1]]
NAN = float('nan')


def probabilities(data, **settings):
    model = small_mlp(epochs=10)
    return fixed(model, rounds=0, **settings).fit(data).predict_proba(data)


SAME = {
    'y as a column': {'y': Y[:, None]},
    'NaN labels': {'y': Y.float().where(LABELLED, NAN)},
    'unlabelled training rows': {
        'y': Y.float().where(LABELLED, NAN),
        'test_mask': None,
        'train_mask': TRAIN | DATA.test_mask,
    },
    'index splits': {
        'train_mask': None,
        'val_mask': None,
        'train_idx': TRAIN.nonzero()[:, 0].flip(0),
        'valid_idx': DATA.val_mask.nonzero()[:, 0],
    },
    'edges once': {'edge_index': ONE_WAY.int()},
    'float16': {'x': X.half()},
    'float64': {'x': X.double()},
    'integers': {'x': X.long()},
    'sparse': {'x': X.to_sparse()},
    'DataFrame': {'x': pd.DataFrame(X.numpy())},
    'strings': {'y': pd.Series(np.array(['a', 'b', 'c'])[Y]).where(LABELLED.numpy())},
    'one-hot': {'y': torch.eye(3)[Y]},
    'SciPy': {'x': scipy.sparse.csr_array(X.numpy())},
    'non-contiguous': {'x': X.t().contiguous().t()},
    'with gradients': {'x': X.clone().requires_grad_()},
    'times 1,000': {'x': X * 1000},
    'huge': {'x': X * 1e30},
    'tiny': {'x': X * 1e-30},
}


@pytest.fixture(scope='module', params=['rows', 'columns'])
def clean(request):
    settings = {'scaling': request.param, 'components': 6}
    return settings, probabilities(DATA, **settings)


@pytest.mark.parametrize('form', SAME)
def test_every_form_gives_the_clean_result(form, clean):
    settings, expected = clean
    result = probabilities(changed(DATA, **SAME[form]), **settings)
    torch.testing.assert_close(result, expected, atol=2e-3, rtol=0)


def test_columns_may_have_any_unit_and_offset():
    x = X.double() * torch.logspace(-4, 4, X.size(1)) + 1.6e9
    result = probabilities(changed(DATA, x=x))
    torch.testing.assert_close(result, probabilities(DATA), atol=1e-2, rtol=0)


def test_an_offset_does_not_change_unscaled_smoothing():
    clf = fixed(LinearDiscriminantAnalysis(), scaling=None, rounds=0)
    shifted = changed(DATA, x=X.double() + 100)
    result = clf.fit(shifted).predict_proba(shifted)
    expected = clf.fit(DATA).predict_proba(DATA)
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_a_named_index_keeps_its_order():
    clf, rows = fixed().fit(DATA), torch.tensor([7, 2, 7, 4])
    data = changed(DATA, test_mask=None, test_idx=rows)
    assert clf.predict_proba(data, rows='test_idx').equal(clf.predict_proba(data)[rows])


def test_a_numpy_seed_inference_mode_and_autocast_change_nothing():
    with torch.inference_mode(), torch.autocast('cpu'):
        result = probabilities(changed(DATA, x=X.clone()), seed=np.int64(3))
    assert result.equal(probabilities(DATA, seed=3))


def test_predictions_are_the_users_class_ids():
    ids = torch.tensor([3, 7, 20])
    clf = fixed().fit(changed(DATA, y=ids[Y]))
    assert clf.classes_.equal(ids)
    assert clf.predict(DATA).equal(ids[fixed().fit(DATA).predict(DATA)])


def test_strings_and_one_hot_rows_come_back_as_they_came():
    names, expected = np.array(['a', 'b', 'c']), fixed().fit(DATA).predict(DATA)
    clf = fixed().fit(changed(DATA, y=list(names[Y])))
    assert list(clf.predict(DATA)) == list(names[expected])
    clf = fixed().fit(changed(DATA, y=torch.eye(3)[Y]))
    assert clf.predict(DATA).equal(torch.eye(3).long()[expected])


def test_a_frame_keeps_its_names_in_any_order():
    frame = pd.DataFrame(X.numpy(), columns=list('abcdefghijkl'))
    clf = fixed(rounds=0).fit(changed(DATA, x=frame))
    assert clf.get_feature_names_out()[1] == 'smoothed(b)'
    reordered = changed(DATA, x=frame.iloc[:, ::-1])
    assert clf.predict_proba(reordered).equal(clf.predict_proba(DATA))


def test_minus_one_is_read_as_the_user_says():
    data = changed(DATA, y=Y - 1)
    assert fixed(minus_one='class').fit(data).classes_.tolist() == [-1, 0, 1]
    assert fixed(minus_one='unlabelled').fit(data).classes_.tolist() == [0, 1]


@pytest.mark.parametrize('estimator', [small_mlp(), LogisticRegression()])
def test_missing_entries_of_several_labels_are_skipped(estimator):
    y = torch.eye(3)[Y] + torch.eye(3)[(Y + 1) % 3]
    gaps = (y == 1) & (torch.arange(300) % 4 > 0)[:, None]
    clf = fixed(estimator, rounds=0).fit(changed(DATA, y=y.where(~gaps, NAN)))
    assert clf.predict_proba(DATA)[gaps].mean() > 0.6  # As zeros, they would give 0.25.


@pytest.mark.parametrize('estimator', [small_mlp(), LogisticRegression()])
def test_the_model_is_told_where_values_are_missing(estimator):
    x = torch.ones(300, 2).where(Y[:, None] != torch.arange(2), NAN)
    data = changed(DATA, x=x, edge_index=ONE_WAY[:, :0])
    assert fixed(estimator, scaling='auto', rounds=0).fit(data).score(data) == 1


@pytest.mark.parametrize('value', [1e12, NAN])
def test_one_cell_does_not_change_the_other_nodes(value):
    x = X.clone()
    x[3, 0] = value
    settings = {'blocks': ['own', 'smoothed', 'means'], 'label_eps': None}
    result, expected = (probabilities(changed(DATA, x=v), **settings) for v in (x, X))
    assert (result.argmax(1) == expected.argmax(1)).float().mean() > 0.95


def test_known_reads_the_attribute_that_it_names():
    clf, few = fixed().fit(DATA), TRAIN & (torch.arange(300) < 30)
    result = clf.predict_proba(changed(DATA, train_few=few), known='train_few')
    assert result.equal(clf.predict_proba(DATA, known=few))
    assert not result.equal(clf.predict_proba(DATA, known='train_mask'))


def test_a_known_label_of_a_new_class_is_passed_over():
    clf, rows = fixed().fit(DATA), torch.tensor([0, 5])
    data = changed(DATA, y=Y.index_fill(0, rows[1:], 9))
    expected = clf.predict_proba(DATA, known=rows[:1])
    assert clf.predict_proba(data, known=rows).equal(expected)


@pytest.mark.parametrize(
    'attrs',
    [
        {'val_mask': None},
        {'edge_index': torch.zeros(2, 0, dtype=torch.long)},
        {'x': Y.float()},
        {'x': X[:, :0]},
        {'x': X * (torch.arange(len(X)) % 7 > 0)[:, None]},
        {'x': torch.cat([X, torch.ones(len(X), 1)], dim=1)},
    ],
    ids=[
        'no validation',
        'no edges',
        'one feature',
        'no feature',
        'zero rows',
        'constant column',
    ],
)
def test_unusual_graphs_train(attrs):
    data = changed(DATA, **attrs)
    clf = fixed(scaling=('rows', 'columns'), components=128)
    with torch.no_grad():
        assert clf.fit(data).score(data) > 0.6


def test_constant_features_give_probabilities():
    result = probabilities(changed(DATA, x=torch.ones_like(X)), components=4)
    torch.testing.assert_close(result.sum(1), torch.ones(len(X)))


@pytest.mark.parametrize(
    ('attrs', 'message'),
    [
        ({'train_mask': TRAIN[:, None].repeat(1, 10)}, r'train_mask\[:, 0\]'),
        ({'val_mask': TRAIN}, 'overlap'),
        ({'train_mask': TRAIN & False}, 'is empty'),
        ({'y': None}, 'no labels'),
        ({'x': None, 'edge_index': ONE_WAY[:, :0], 'num_nodes': 300}, 'no features'),
        ({'x': X.where(X != 3, torch.inf)}, 'data.x holds infinite'),
        ({'test_mask': TRAIN}, 'test splits'),
        ({'y': Y - 1}, 'minus_one'),
        ({'y': torch.arange(300) * 977}, 'NDLSRegressor'),
        ({'x': X[:-1], 'num_nodes': len(X)}, 'data.x has 299 rows'),
        ({'edge_index': DATA.edge_index + 1}, 'edge_index'),
    ],
)
def test_bad_graphs_are_refused(attrs, message):
    with pytest.raises(ValueError, match=message):
        NDLSClassifier().fit(changed(DATA, **attrs))


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        ({'feature_eps': (0.1, 0)}, 'feature_eps'),
        ({'label_eps': ()}, 'at least one'),
        ({'label_hops': -1}, 'label_hops'),
        ({'feature_hops': 10**6}, 'at most'),
        ({'alpha': np.array([0.5, 2])}, 'alpha'),
        ({'r': 2}, 'r must'),
        ({'rounds': 1.5}, 'rounds'),
        ({'scaling': 'unit'}, "'rows', 'columns'"),
        ({'scaling': None, 'components': 4}, 'components needs'),
        ({'blocks': ['own', 'mean']}, 'blocks must list'),
        ({'blocks': 'labels'}, 'more than'),
        ({'blocks': 'edges'}, 'no columns'),
        ({'blocks': 'embeddings'}, 'needs embeddings'),
        ({'embeddings': 'z'}, "set 'z'"),
        ({'model': 'forest'}, 'model must'),
        ({'model': 'mlp', 'estimator': TorchModel()}, 'give it or'),
        ({'scoring': 'auc'}, 'scoring must'),
        ({'class_weight': {5: 1}}, 'class_weight'),
        ({'time_attr': 'year'}, 'year'),
        ({'node_type': 'paper'}, 'node type'),
        ({'estimator': LinearRegression()}, 'estimator must'),
        ({'estimator': 'mlp'}, 'estimator must'),
        ({'estimator': TorchModel(epochs=0)}, 'epochs'),
        ({'estimator': TorchModel(hidden=64)}, 'hidden'),
        ({'estimator': torch.nn.Linear(12, 5)}, 'each of the 3 classes'),
        ({'estimator': torch.nn.Linear(5, 3)}, 'rows of 12 features'),
        ({'estimator': GCNConv(12, 3)}, 'no graph'),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        NDLSClassifier(**settings).fit(DATA)


def test_bad_predictions_are_refused():
    clf = fixed().fit(DATA)
    with pytest.raises(ValueError, match=r'5 features, but .* on 12'):
        clf.predict(changed(DATA, x=X[:, :5]))
    with pytest.raises(ValueError, match='known must name'):
        clf.predict(DATA, known='typo')
    with pytest.raises(ValueError, match='other columns'):
        clf.predict(changed(DATA, y=torch.eye(3)[Y]), known='train_mask')
