import dataclasses
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from tests.stored import cases_v2
from torch_geometric_ndls import NDLSClassifier
from torch_geometric_ndls.estimators.trees import BoostedTrees
from torch_geometric_ndls.storage.trees import tree_arrays

STORED = Path(__file__).parents[1] / 'stored' / 'v2'


def rows(count, seed):
    """With ties, gaps, and a column that has gaps only in new rows."""
    random = np.random.RandomState(seed)
    x = random.randn(count, 4).round(1).astype(np.float32)
    x[random.rand(count, 4) < [0.3, 0.1, 0.1 * seed, 0]] = np.nan
    return x


def fitted(classes):
    x = rows(400, seed=0)
    y = np.isnan(x[:, 0]) * 2 + np.nansum(x[:, 1:], axis=1)
    if classes is None:
        return HistGradientBoostingRegressor(max_iter=5).fit(x, y)
    return HistGradientBoostingClassifier(max_iter=5).fit(x, y // 2 % classes * 3)


@pytest.mark.parametrize('classes', [None, 2, 3])
def test_the_arrays_predict_as_scikit_learn(classes):
    model, x = fitted(classes), rows(600, seed=1)
    trees = BoostedTrees(**tree_arrays(model))
    on_thresholds = trees.threshold.numpy()[:, None].repeat(4, axis=1)
    for each in (x, x[:1], on_thresholds):
        np.testing.assert_allclose(trees.predict(each), model.predict(each), atol=1e-12)
        if classes:
            expected = model.predict_proba(each)
            np.testing.assert_allclose(trees.predict_proba(each), expected, atol=1e-12)


def test_other_columns_and_damaged_arrays_are_refused():
    trees = BoostedTrees(**tree_arrays(fitted(2)))
    with pytest.raises(ValueError, match='4 columns'):
        trees.predict(np.zeros((2, 3)))
    for name in ('children', 'roots', 'feature'):
        with pytest.raises(ValueError, match='damaged'):
            dataclasses.replace(trees, **{name: getattr(trees, name) + 10**6})


def test_the_default_trees_are_stored_without_scikit_learn(tmp_path):
    make_graph, build = cases_v2.ROW_MODELS['two_trees']
    graph = make_graph()
    model = build().fit(graph)
    model.save(tmp_path)
    pickled = pickle.dumps(model)
    assert b'sklearn.' not in pickled
    assert b'skops' not in next(tmp_path.glob('*.pt')).read_bytes()
    x = np.random.RandomState(0).randn(9, len(model.get_feature_names_out()))
    for again in (NDLSClassifier.load(tmp_path), pickle.loads(pickled)):
        assert again.predict_proba(graph).equal(model.predict_proba(graph))
        assert (again.estimator_.predict(x) == model.estimator_.predict(x)).all()


@pytest.mark.filterwarnings('ignore:Trying to unpickle')
@pytest.mark.parametrize('name', ['trees', 'two_trees', 'tag_trees', 'amount_trees'])
def test_the_trees_of_version_2_become_arrays(name):
    make_graph, build = cases_v2.ROW_MODELS[name]
    expected = torch.load(STORED / 'expected.pt')[name]
    for model in (build().load(STORED / name), joblib.load(STORED / f'{name}.joblib')):
        assert b'sklearn.' not in pickle.dumps(model)
        torch.testing.assert_close(cases_v2.row_answers(model, make_graph()), expected)
