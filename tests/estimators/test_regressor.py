import numpy as np
import pytest
import torch
from sklearn.base import is_regressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.svm import SVR
from torch_geometric.utils import scatter

from tests.estimators.problems import PLAIN, changed, communities, small_mlp, split
from torch_geometric_ndls import NDLSRegressor


def regressor(estimator, **settings):
    defaults = PLAIN | {'blocks': ['own', 'means'], 'scaling': 'columns'}
    return NDLSRegressor(estimator, components=None, **defaults | settings)


@pytest.fixture
def data():
    """The first target is a node's own column, and the second its neighbours' mean."""
    data = split(communities(width=2), 300)
    source, target = data.edge_index[:, data.edge_index.diff(dim=0)[0] != 0]
    around = scatter(data.x[source, 0], target, reduce='mean')
    return changed(data, y=torch.stack([1000 + 50 * data.x[:, 1], around], dim=1))


@pytest.mark.parametrize(
    'estimator',
    [
        LinearRegression(),
        RandomForestRegressor(10),
        SVR(kernel='linear', C=10),
        small_mlp(dropout=0.0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_one_target_or_several_with_gaps(data, estimator):
    one = changed(data, y=data.y[:, 1])
    model = regressor(estimator).fit(one)
    assert is_regressor(model)
    assert (model.predict(one).shape, model.predict(one).dtype) == ((300,), torch.float)
    assert model.score(one) > 0.85

    data.y[::7, 0] = data.y[::11, 1] = torch.nan
    model = regressor(estimator).fit(data)
    assert model.predict(data).shape == (300, 2)
    assert model.score(data) > 0.85


def test_without_a_graph_it_is_the_base_model_and_evaluates_as_scikit_learn(data):
    x, y, train = data.x.numpy(), data.y[:, 1].numpy(), data.train_mask.numpy()
    expected = LinearRegression().fit(x[train], y[train]).predict(x)
    data.y, test = data.y[:, 1], data.test_mask.numpy()
    model = NDLSRegressor(LinearRegression(), feature_eps=None, label_eps=None).fit(
        data
    )
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-5)
    metrics = model.evaluate(data)
    assert metrics['r2'] == pytest.approx(r2_score(y[test], expected[test]), abs=1e-5)
    mae = mean_absolute_error(y[test], expected[test])
    assert metrics['mae'] == pytest.approx(mae, abs=1e-5)


def test_known_residuals_are_spread_where_errors_are_shared():
    data = split(communities(600, homophily=1.0), 600)
    data.x = torch.randn(600, 1, generator=torch.Generator().manual_seed(0))
    data.y = 3 * data.x[:, 0] + 2 * data.y
    model = regressor(LinearRegression(), blocks='own', label_eps=(None, 0.05)).fit(
        data
    )
    assert model.best_params_['label_eps'] is None
    assert model.known_params_['residuals']
    assert model.score(data, known='train_mask') > model.score(data) + 0.1


def test_double_targets_keep_their_digits(data):
    data.y = 1.7e9 + data.x[:, 0].double()
    assert regressor(small_mlp(dropout=0.0), blocks='own').fit(data).score(data) > 0.9


def test_a_classifier_is_refused(data):
    with pytest.raises(ValueError, match='scikit-learn regressor'):
        NDLSRegressor(LogisticRegression()).fit(data)
