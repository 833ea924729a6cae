from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tests.estimators.problems import (
    NO_GRAPH,
    PLAIN,
    changed,
    fixed,
    multilabel,
    shop,
    with_blocks,
)
from tests.stored.cases import citations
from torch_geometric_ndls import NDLSClassifier, NDLSRegressor

STORED = Path(__file__).parents[1] / 'stored' / 'v1'
MODELS = {
    'blocks': with_blocks(label_eps=0.2, components=4, seed=np.int64(1)),
    'trees': NDLSClassifier(model='trees', **NO_GRAPH),
    'forest': fixed(RandomForestClassifier(3), scaling='rows'),
    'pipeline': fixed(make_pipeline(StandardScaler(), KNeighborsClassifier())),
}


def check_round_trip(model, data, folder):
    model.fit(data).save(folder)
    loaded = type(model).load(folder)
    for known in (None, 'train_mask'):
        results = (each.predict_values(data, known=known) for each in (loaded, model))
        torch.testing.assert_close(*results, atol=0, rtol=0)
        np.testing.assert_equal(*(np.asarray(m.predict(data)) for m in (loaded, model)))
    assert (loaded.best_params_, loaded.trials_) == (model.best_params_, model.trials_)
    assert repr(loaded.estimator) == repr(model.estimator)


@pytest.mark.parametrize('name', MODELS)
def test_every_base_model_loads_with_the_same_results(name, data, tmp_path):
    data.y = np.array(['cat', 'dog', 'eel'])[data.y % 2]
    check_round_trip(MODELS[name], data, tmp_path)


def test_other_kinds_of_labels_and_graphs(data, tmp_path):
    check_round_trip(fixed(LogisticRegression()), multilabel(data), tmp_path)
    check_round_trip(with_blocks(), shop(featureless=True), tmp_path)
    amounts, model = changed(data, y=data.x[:, 0]), NDLSRegressor(Ridge(), **PLAIN)
    with pytest.raises(ValueError, match='holds a NDLSClassifier'):
        model.fit(amounts).save(tmp_path)
    with pytest.raises(ValueError, match='holds a NDLSClassifier'):
        NDLSRegressor.load(tmp_path)
    check_round_trip(model, amounts, tmp_path / 'regressor')


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    ('estimator', 'name'),
    [
        (torch.nn.Linear(12, 3), 'Linear'),
        (make_pipeline(FunctionTransformer(halve), LogisticRegression()), 'halve'),
    ],
)
def test_a_model_that_needs_code_is_refused(data, tmp_path, estimator, name):
    clf = fixed(estimator, rounds=0).fit(data)
    with pytest.raises(ValueError, match=f'{name}.*joblib'):
        clf.save(tmp_path / 'model')
    assert not (tmp_path / 'model').exists()


@pytest.mark.parametrize('name', ['mlp', 'sklearn'])
@pytest.mark.filterwarnings('ignore::sklearn.exceptions.InconsistentVersionWarning')
def test_pickles_of_the_first_release_give_the_same_results(name, tmp_path):
    expected, data = torch.load(STORED / 'expected.pt'), citations()
    old = joblib.load(STORED / f'{name}.joblib')
    old.save(tmp_path)
    for clf in (old, NDLSClassifier.load(tmp_path)):
        for key, known in ((name, None), (f'{name}_known', 'train_mask')):
            result = clf.predict_proba(data, known=known)
            torch.testing.assert_close(result, expected[key], atol=1e-5, rtol=0)
        assert clf.bind(data).predict().equal(expected[name].argmax(dim=1))
        assert clf.get_params()['blocks'] == 'auto'
