"""Labels and scores mean the same to a row model and to a fine-tuned network."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch_geometric.data import Data

import torch_geometric_ndls as ndls

ONE_FIT = {'feature_eps': None, 'label_eps': None, 'scaling': 'columns'}


def graph(label, nodes=120):
    """Its labels are a function of the first column, and its edges are noise."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(nodes, 2, generator=generator)
    edge_index = torch.randint(nodes, (2, nodes // 4), generator=generator)
    data = Data(x, edge_index, y=label(x[:, 0].clone()))
    part = torch.arange(nodes) % 3
    data.train_mask, data.val_mask, data.test_mask = (part == i for i in range(3))
    return data


def named(*classes, cut=0.0):
    return lambda x: np.array(classes, dtype=object)[(x > cut).long().numpy()]


def row_model(data, regression=False, **options):
    base = ndls.TorchModel(hidden=[8], dropout=0, epochs=60, lr=0.05)
    if regression:
        return ndls.NDLSRegressor(base, **ONE_FIT, **options).fit(data)
    return ndls.NDLSClassifier(base, rounds=0, **ONE_FIT, **options).fit(data)


def network(data, regression=False, steps=12, smooth_labels=False, **options):
    torch.manual_seed(0)
    encoder = ndls.HGTEncoder.for_graph(
        data, hidden_channels=8, heads=1, num_layers=1, dropout=0
    )
    task = (ndls.NodeRegression if regression else ndls.NodeClassification)(**options)
    run = {'max_steps': steps, 'eval_every': steps, 'lr': 0.05, 'depth': 1}
    return ndls.finetune(encoder, data, task, smooth_labels=smooth_labels, **run)


@pytest.fixture(params=[row_model, network])
def fit(request):
    return request.param


def reloaded(model, folder):
    model.save(folder)
    return type(model).load(folder)


def validation_score(model, data):
    if isinstance(model, ndls.FineTuned):
        return model.evaluate(data, 'val')[model.task.monitor]
    return model.best_score_


@pytest.mark.parametrize(
    ('held', 'classes'),
    [
        ((b'no', b'yes'), ['no', 'yes']),
        ((Decimal(3), Decimal(7)), [3, 7]),
        ((2**63 - 2, 2**63 - 1), [2**63 - 2, 2**63 - 1]),
    ],
)
def test_classes_as_databases_hold_them(fit, held, classes):
    data = graph(named(*held))
    data.y[:6] = pd.NA
    model = fit(data)
    assert model.classes_.tolist() == classes
    expected = named(*classes)(data.x[:, 0])
    assert np.mean(np.array(model.predict(data).tolist()) == expected) > 0.8


@pytest.mark.parametrize('odd', ['NO', ' no', ' '])
@pytest.mark.parametrize('row', [0, 1])
def test_another_spelling_is_refused(fit, odd, row):
    data = graph(named('no', 'yes'))
    data.y[row] = odd
    with pytest.raises(ValueError, match=repr(odd)):
        fit(data)


def test_an_all_zero_row_among_one_hot_rows_is_refused(fit):
    data = graph(lambda x: torch.eye(2)[(x > 0).long()])
    data.y[0] = 0
    with pytest.raises(ValueError, match=r'1 all-zero rows.*NaN'):
        fit(data)


def test_the_positive_class_is_fixed_at_fit(fit, tmp_path):
    data = graph(named('fraud', 'legit', cut=-0.9))
    data.x = data.x + data.x.roll(1, 0)
    model = reloaded(fit(data), tmp_path)
    is_fraud = torch.tensor(data.y == 'fraud')
    rows = is_fraud | (torch.arange(120) < 20)
    proba = model.predict_proba(data)[rows, 0]
    expected = metrics.average_precision_score(is_fraud[rows], proba)
    assert model.evaluate(data, rows)['average_precision'] == pytest.approx(expected)


@pytest.mark.parametrize('pos_label', ['fraud', 'legit'])
def test_a_scorer_gets_the_users_classes(fit, pos_label):
    data = graph(named('fraud', 'legit', cut=-1.4), 300)
    data.x = data.x + data.x.roll(1, 0) / 2
    scorer = metrics.make_scorer(metrics.f1_score, pos_label=pos_label)
    model = fit(data, scoring=scorer)
    truth, predicted = data.y[data.val_mask], model.predict(data, rows='val_mask')
    expected = metrics.f1_score(truth, predicted, pos_label=pos_label)
    assert validation_score(model, data) == pytest.approx(expected)


def test_validation_may_lack_a_class(fit):
    data = graph(lambda x: torch.bucketize(x, torch.tensor([-0.6, 0, 0.6])) * 10)
    data.val_mask &= data.y != 10
    model = fit(data, scoring='neg_log_loss')
    proba = model.predict_proba(data)[data.val_mask].numpy()
    loss = metrics.log_loss(data.y[data.val_mask], proba, labels=[0, 10, 20, 30])
    assert validation_score(model, data) == pytest.approx(-loss, abs=1e-5)


@pytest.mark.parametrize('rare', ['a', 'z'])
def test_predict_finds_a_class_that_is_never_the_likeliest(fit, rare, tmp_path):
    data = graph(named('m', rare, cut=1.6), 1800)
    data.y[torch.arange(1800) % 5 > 1] = 'm'  # No row is rare with a chance over 0.4.
    model = reloaded(fit(data), tmp_path)
    truth, predicted = data.y[data.test_mask], model.predict(data, rows='test_mask')
    likeliest = model.classes_[model.predict_proba(data, rows='test_mask').argmax(1)]
    assert np.mean(likeliest[truth == rare] == rare) < 0.2
    assert np.mean(predicted[truth == rare] == rare) > 0.5
    accuracy = model.evaluate(data)['accuracy']
    assert accuracy == pytest.approx(np.mean(truth == predicted))
    assert accuracy > 0.9


def test_balanced_classes_get_the_likeliest(fit):
    data = graph(lambda x: (x + x.roll(1) > 0).long())
    model = fit(data)
    assert model.predict(data).equal(model.predict_proba(data).argmax(dim=1))


def test_amounts_keep_their_digits(fit, tmp_path):
    data = graph(lambda x: [Decimal(f'{1.7e9 + 10 * v:.2f}') for v in x.tolist()])
    model = reloaded(fit(data, regression=True), tmp_path)
    truth = np.array(data.y, dtype=float)
    assert metrics.r2_score(truth, model.predict(data)) > 0.7
    assert model.bind(data).predict().equal(model.predict(data))


def test_smoothed_and_blended_amounts_keep_their_digits():
    data = graph(lambda x: 1.7e9 + 10 * x.double())
    tuned = network(data, regression=True, smooth_labels=True)
    assert tuned.evaluate(data, known='train_mask')['r2'] > 0.7
    assert metrics.r2_score(data.y, tuned.bind(data).predict()) > 0.7


@pytest.mark.parametrize('model', ['mlp', 'trees'])
def test_float64_may_be_the_default_type(model):
    data = graph(lambda x: (x > 0).long(), 300)
    classifier = ndls.NDLSClassifier(
        blocks=['own', 'labels'], model=model, class_weight='balanced', **ONE_FIT
    )
    torch.set_default_dtype(torch.float64)
    try:
        assert classifier.fit(data).score(data, known='train_mask') > 0.8
        assert network(data).evaluate(data)['accuracy'] > 0.8
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_loaded_task_keeps_its_options(tmp_path):
    options = {'scoring': 'f1', 'class_weight': {7: 3.0}, 'minus_one': 'unlabelled'}
    tuned = network(graph(named(3, 7)), steps=1, **options)
    target = reloaded(tuned, tmp_path).task.target
    assert {name: getattr(target, name) for name in options} == options
