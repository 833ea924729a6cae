import copy

import pytest
import torch
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.multiclass import OutputCodeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch_geometric.nn import MLP

from tests.estimators.problems import changed, fixed, multilabel, small_mlp
from torch_geometric_ndls import NDLSClassifier, TorchModel
from torch_geometric_ndls.estimators import base, plan

pytestmark = pytest.mark.filterwarnings('ignore:Label not')


def xgboost(_):
    return pytest.importorskip('xgboost').XGBClassifier(n_estimators=10, n_jobs=1)


def network(module):
    return TorchModel(module, epochs=30, lr=0.05)


MODELS = {
    'forest': lambda _: RandomForestClassifier(10),
    'XGBoost': xgboost,
    'margins only': lambda _: LinearSVC(),
    'ridge': lambda _: RidgeClassifier(),
    'no weights': lambda _: KNeighborsClassifier(),
    'pipeline': lambda _: make_pipeline(StandardScaler(), LogisticRegression()),
    'module': lambda classes: torch.nn.Linear(12, classes),
    'lazy module': lambda classes: network(torch.nn.LazyLinear(classes)),
    'batch norm': lambda classes: network(MLP([12, 16, classes])),
    'linear': lambda _: small_mlp(hidden=[], epochs=40),
}


@pytest.mark.parametrize('name', MODELS)
@pytest.mark.parametrize('classes', [2, 3, 4], ids=['two', 'three', 'multi-label'])
def test_every_model_learns_every_task(data, name, classes):
    data = multilabel(data) if classes == 4 else changed(data, y=data.y % classes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        clf = fixed(MODELS[name](classes)).fit(data)
    assert clf.predict_proba(data).shape == (300, classes)
    assert clf.score(data) > 0.8


def test_models_with_only_classes_or_only_several_outputs(data):
    assert (
        fixed(OutputCodeClassifier(GaussianNB(), code_size=4)).fit(data).score(data)
        > 0.8
    )
    data = multilabel(data)
    assert fixed(MultiOutputClassifier(GaussianNB())).fit(data).score(data) > 0.8


def test_the_users_model_stays_untrained(data):
    module, forest = torch.nn.Linear(12, 3), RandomForestClassifier(2)
    weights = copy.deepcopy(module.state_dict())
    trained = fixed(network(module)).fit(data).estimator_
    torch.testing.assert_close(module.state_dict(), weights, atol=0, rtol=0)
    assert not trained.weight.equal(module.weight)
    assert len(fixed(forest).fit(data).estimator_.estimators_) == 2
    assert not hasattr(forest, 'estimators_')
    assert forest.random_state is None


def test_a_users_model_learns_from_all_rows(data, monkeypatch):
    monkeypatch.setattr(plan, 'MAX_TRAIN_ROWS', 20)
    monkeypatch.setattr(base, 'LEAST_OF_A_CLASS', 1)
    clf = fixed(KNeighborsClassifier(), alpha=(0.0, 0.5), rounds=0).fit(data)
    assert clf.estimator_.n_samples_fit_ == data.train_mask.sum()


def test_without_weights_guesses_are_no_more_than_labels(data):
    fitted = fixed(KNeighborsClassifier()).fit(data).estimator_
    assert 1.5 < fitted.n_samples_fit_ / data.train_mask.sum() < 2.5


def test_divergence_is_an_error(data):
    with pytest.raises(FloatingPointError, match='diverged'):
        fixed(small_mlp(lr=1e30)).fit(data)


@pytest.mark.parametrize(
    'estimator',
    [
        MultiOutputClassifier(KNeighborsClassifier()),
        VotingClassifier([('knn', KNeighborsClassifier())], voting='soft'),
    ],
    ids=['several outputs', 'voting'],
)
def test_wrappers_around_models_without_weights_retrain(data, estimator):
    assert fixed(estimator).fit(multilabel(data)).score(multilabel(data)) > 0.8


def test_xgboost_stops_early_on_the_validation_rows(data):
    model = xgboost(None).set_params(n_estimators=500, early_stopping_rounds=3)
    clf = fixed(model, label_eps=None, rounds=0).fit(data)
    losses = clf.estimator_.evals_result()['validation_0']['mlogloss']
    assert len(losses) < 500
    expected = log_loss(data.y[data.val_mask], clf.predict_proba(data, rows='val'))
    assert min(losses) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize('class_weight', [None, 'balanced'])
@pytest.mark.parametrize(
    'way',
    [
        'XGBoost callback',
        'LightGBM callback',
        'early_stopping_round',
        'n_iter_no_change',
    ],
)
def test_boosting_stops_early_however_it_is_asked(data, way, class_weight):
    if way == 'XGBoost callback':
        stop = pytest.importorskip('xgboost').callback.EarlyStopping(rounds=3)
        model = xgboost(None).set_params(n_estimators=500, callbacks=[stop])
    else:
        lightgbm = pytest.importorskip('lightgbm')
        asked = {way: 3}
        if way == 'LightGBM callback':
            asked = {'callbacks': [lightgbm.early_stopping(3, verbose=False)]}
        model = lightgbm.LGBMClassifier(n_estimators=500, n_jobs=1, verbose=-1, **asked)
    data.y = data.y.where(torch.arange(300) % 5 > 0, data.y.roll(7))  # Room to overfit.
    clf = fixed(model, label_eps=None, rounds=0, class_weight=class_weight).fit(data)
    (losses,) = next(iter(clf.estimator_.evals_result_.values())).values()
    assert len(losses) - 1 - losses.index(min(losses)) == 3
    y = data.y[data.val_mask]
    weights = class_weight and 1 / data.y[data.train_mask].bincount()[y]
    expected = log_loss(y, clf.predict_proba(data, rows='val'), sample_weight=weights)
    assert min(losses) == pytest.approx(expected, abs=1e-4)


def test_a_model_of_counts_gets_no_centred_blocks(data):
    data.x = data.x.abs()
    clf = NDLSClassifier(make_pipeline(MultinomialNB()), rounds=0, label_eps=None).fit(
        data
    )
    assert clf.best_params_['blocks'] == ('smoothed',)


@pytest.mark.parametrize('has_validation', [False, True])
def test_the_default_trees_take_a_class_with_one_label(data, has_validation):
    data.train_mask = torch.arange(data.num_nodes) < 3
    data.val_mask = data.val_mask & ~data.train_mask & has_validation
    clf = NDLSClassifier(model='trees', feature_eps=0.1, rounds=0).fit(data)
    torch.testing.assert_close(clf.predict_proba(data), torch.full((300, 3), 1 / 3))
