from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics

from torch_geometric_ndls.labels.encoding import LabelEncoding
from torch_geometric_ndls.labels.kinds import KINDS, class_weights
from torch_geometric_ndls.labels.scoring import Scoring


def encoding(kind, width, **options):
    return LabelEncoding(kind, list(range(width)), **options)


def report(predictions, y, kind):
    return encoding(kind, predictions.size(1)).report(predictions, y)


def problem(num_classes, rows=300):
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(num_classes, (rows,), generator=generator)
    noise = torch.randn(rows, num_classes, generator=generator)
    return (torch.eye(num_classes)[y] + noise).softmax(dim=1), y


@pytest.mark.parametrize(
    ('name', 'num_classes', 'oracle'),
    [
        ('accuracy', 3, lambda y, p: metrics.accuracy_score(y, p.argmax(1))),
        ('f1', 2, lambda y, p: metrics.f1_score(y, p.argmax(1))),
        ('roc_auc', 2, lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
        ('roc_auc', 3, lambda y, p: metrics.roc_auc_score(y, p, multi_class='ovr')),
        ('roc_auc_ovo', 3, lambda y, p: metrics.roc_auc_score(y, p, multi_class='ovo')),
        ('neg_log_loss', 3, lambda y, p: -metrics.log_loss(y, p)),
        (
            'average_precision',
            2,
            lambda y, p: metrics.average_precision_score(y, p[:, 1]),
        ),
    ],
)
def test_names_mean_what_they_do_in_scikit_learn(name, num_classes, oracle):
    proba, y = problem(num_classes)
    score = Scoring.choose(name, encoding('multiclass', num_classes), y)(proba, y)
    assert score.value == pytest.approx(oracle(y.numpy(), proba.numpy()), abs=1e-6)


@pytest.mark.parametrize('name', ['f1', 'no_such_name'])
def test_a_measure_that_does_not_apply_is_refused(name):
    with pytest.raises(ValueError, match=f'scoring.*{name}'):
        Scoring.choose(name, encoding('multiclass', 3), torch.arange(3))


@pytest.mark.parametrize('num_classes', [2, 3])
def test_the_default_sees_a_class_that_is_never_the_likeliest(num_classes):
    y = (torch.arange(1000) % (num_classes - 1) + 1).where(torch.arange(1000) > 9, 0)
    blind = torch.eye(num_classes)[y.clamp(min=1)] * 0.9 + 0.1 / num_classes
    seeing = blind.clone()
    seeing[:10, :2] += torch.tensor([0.1, -0.1])
    scoring = Scoring.choose(None, encoding('multiclass', num_classes), y)
    assert scoring(seeing, y).soft > scoring(blind, y).soft + 0.1


def test_missing_entries_are_skipped():
    proba, _ = problem(4)
    y = (proba.roll(1, 0) + proba > 0.5).float()
    y[::3, 1] = torch.nan
    other = proba.where(~y.isnan(), 1)
    assert report(proba, y, 'multilabel') == report(other, y, 'multilabel')
    assert report(proba, y, 'regression') == report(other, y, 'regression')
    present = ~y.isnan()
    expected = metrics.f1_score(y[present], proba[present] > 0.5)
    assert report(proba, y, 'multilabel')['micro_f1'] == pytest.approx(expected)
    score = Scoring.choose('f1_micro', encoding('multilabel', 4), y)(other, y)
    assert score.value == pytest.approx(expected)


def test_thresholds_come_near_the_best_f1():
    random = np.random.default_rng(0)
    proba = torch.tensor(random.beta([0.3, 2], [5, 2], size=(4000, 2))).float()
    y = (torch.tensor(random.random(proba.shape)) < proba).float()
    for column, threshold in enumerate(KINDS['multilabel'].choose_thresholds(proba, y)):
        precision, recall, _ = metrics.precision_recall_curve(
            y[:, column], proba[:, column]
        )
        best = np.max(2 * precision * recall / (precision + recall + 1e-9))
        assert (
            metrics.f1_score(y[:, column], proba[:, column] > threshold) > best - 0.02
        )


def test_class_weights():
    y = torch.tensor([0, 0, 0, 1])
    assert class_weights('balanced', y, 'ab').tolist() == pytest.approx([2 / 3, 2])
    assert class_weights({'b': 5}, y, 'ab').tolist() == [1, 5]
    with pytest.raises(ValueError, match='class_weight'):
        class_weights({'c': 5}, y, 'ab')


def test_a_rare_class_is_the_positive_one_however_it_sorts():
    proba, y = problem(2)[0], (torch.arange(300) % 30 == 0).long()
    assert report(proba.flip(1), 1 - y, 'multiclass') == report(proba, y, 'multiclass')
    recall = Scoring.choose('recall', encoding('multiclass', 2), y)
    assert recall(proba.flip(1), 1 - y).value == recall(proba, y).value


@pytest.mark.parametrize(
    ('scoring', 'oracle'),
    [
        ('top_k_accuracy', partial(metrics.top_k_accuracy_score, labels=range(4))),
        ('f1_macro', lambda y, p: metrics.f1_score(y, p.argmax(1), average='macro')),
        ('roc_auc_ovr', lambda y, p: metrics.roc_auc_score(np.eye(3)[y], p[:, :3])),
        (
            metrics.make_scorer(metrics.log_loss, response_method='predict_proba'),
            partial(metrics.log_loss, labels=range(4)),
        ),
    ],
)
def test_the_scored_rows_may_lack_a_class(scoring, oracle):
    proba, y = problem(4)
    scoring = Scoring.choose(scoring, encoding('multiclass', 4), y)
    kept = (y < 3) & (proba.argmax(dim=1) < 3)
    expected = oracle(y[kept].numpy(), proba[kept].numpy())
    assert scoring(proba[kept], y[kept]).value == pytest.approx(expected, abs=1e-6)


def test_a_rare_class_keeps_the_plain_threshold_if_the_score_prefers_it():
    chance = torch.tensor([0.01, 0.3]).repeat_interleave(torch.tensor([900, 100]))
    proba, y = torch.stack([1 - chance, chance], 1), (torch.arange(1000) >= 970).long()
    binary = encoding('multiclass', 2)
    for name, called in [(None, 100), ('f1', 100), ('accuracy', 0)]:
        thresholds = Scoring.choose(name, binary, y).choose_thresholds(proba, y)
        assert binary.decode(proba, thresholds).sum() == called
