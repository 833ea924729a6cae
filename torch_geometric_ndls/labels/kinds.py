"""The three kinds of label, each with its loss, its decisions and its metrics.

A model's *output* is logits or z-scores, and its *predictions* are probabilities or
amounts, both ``[rows, columns]``. :class:`LabelEncoding` describes the *targets*.
scikit-learn is imported late, as it is slow to load.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .metrics import (
    LEAST_PROBABILITY,
    UNSEEN_CLASS,
    ClassWeight,
    Kind,
    areas,
    column_mean,
    ranking_metrics,
)

# The mean and the standard deviation of each column of amounts, as float64.
Units = tuple[Tensor, Tensor]
Thresholds = Tensor | float

# A label with this many validation positives has an equal say in its own threshold.
_POSITIVES_FOR_OWN_THRESHOLD = 50


class LabelKind(ABC):
    """All that the row models and the tasks do differently for a kind of label."""

    def units(self, targets: Tensor) -> Units | None:
        """What :func:`standardise` needs, if such targets have units."""
        return None

    @abstractmethod
    def loss(self, out: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The mean loss of a row. NaN entries and unseen classes have none.

        Args:
            out: The output.
            targets: The targets, standardised.
            weights: The result of :func:`class_weights`.
        """

    @abstractmethod
    def activate(self, out: Tensor, units: Units | None) -> Tensor:
        """Turns the output into predictions."""

    @abstractmethod
    def decide(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> Tensor:
        """Turns predictions into targets."""

    def choose_thresholds(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """The thresholds with which :meth:`decide` has the best F1 on these rows."""
        return torch.tensor(0.5)

    def clip_(self, predictions: Tensor) -> Tensor:
        """Makes a weighted sum of predictions valid again, in place."""
        return predictions

    @abstractmethod
    def metrics(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds
    ) -> dict[str, float]:
        """What ``evaluate`` returns. Of two classes, the second is the positive one."""


class Classes(LabelKind):
    """One class for each row, under cross-entropy.

    The class with the greatest ratio of probability to threshold is predicted.
    """

    def loss(self, out: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        weights = None if weights is None else weights.to(out)
        total = F.cross_entropy(
            out, targets, weights, ignore_index=UNSEEN_CLASS, reduction='sum'
        )
        # Not over the batch's own weight, which depends on whether it has a rare row.
        return total / len(out)

    def activate(self, out: Tensor, units: Units | None) -> Tensor:
        return out.softmax(dim=1)

    def decide(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> Tensor:
        ratios = predictions / torch.as_tensor(thresholds).to(predictions)
        return ratios.argmax(dim=1)

    def choose_thresholds(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """For two classes, the second of them rare. Its threshold only ever falls.

        Both classes' F1 counts, or a weak model would call every row rare.
        """
        rare, is_rare = predictions[:, 1:], (targets[:, None] == 1).float()
        cuts = torch.linspace(0, -13, 131)  # Down to about LEAST_PROBABILITY.
        f1 = _soft_f1(rare, is_rare, cuts) + _soft_f1(1 - rare, 1 - is_rare, -cuts)
        cut = cuts[f1.argmax()]
        return torch.stack([-cut, cut]).sigmoid()

    def clip_(self, predictions: Tensor) -> Tensor:
        totals = predictions.clamp_(0, 1).sum(dim=1, keepdim=True)
        return predictions.div_(totals.clamp_(min=torch.finfo(totals.dtype).tiny))

    def metrics(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds
    ) -> dict[str, float]:
        decided = self.decide(predictions, thresholds)
        return {
            'accuracy': float((decided == targets).double().mean()),
            'macro_f1': _f1(targets, decided, 'macro'),
            **(areas(predictions, targets) if predictions.size(1) == 2 else {}),
        }


class SeveralLabels(LabelKind):
    """Any number of labels for each row, under binary cross-entropy."""

    def loss(self, out: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        weights = None if weights is None else weights.to(out)
        total = F.binary_cross_entropy_with_logits(
            out,
            targets.nan_to_num(),
            ~targets.isnan(),
            reduction='sum',
            pos_weight=weights,
        )
        return total / len(out)

    def activate(self, out: Tensor, units: Units | None) -> Tensor:
        return out.sigmoid()

    def decide(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> Tensor:
        return (predictions > torch.as_tensor(thresholds).to(predictions)).long()

    def choose_thresholds(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """A label with few positives leans on the mean F1 of all labels."""
        cuts = torch.linspace(-7, 3, 101)  # Probabilities from 0.001 to 0.95.
        f1 = _soft_f1(predictions, targets, cuts)
        shared = f1.mean(dim=1, keepdim=True) * _POSITIVES_FOR_OWN_THRESHOLD
        return cuts[(f1 * targets.nansum(dim=0) + shared).argmax(dim=0)].sigmoid()

    def clip_(self, predictions: Tensor) -> Tensor:
        return predictions.clamp_(0, 1)

    def metrics(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds
    ) -> dict[str, float]:
        present = ~targets.isnan()
        truth = targets.nan_to_num().long()
        decided = self.decide(predictions, thresholds) * present
        ranked = ranking_metrics(predictions.where(present, -1), truth.bool())
        return {
            **{name: float(rows.mean().nan_to_num()) for name, rows in ranked.items()},
            'micro_f1': _f1(truth, decided, 'micro'),
            'macro_f1': _f1(truth, decided, 'macro'),
            **areas(predictions, targets),
        }


class Amounts(LabelKind):
    """One or several numbers for each row, under the squared error of their z-scores.

    Only the z-scores are float32, so amounts far from 0 keep their digits.
    """

    def units(self, targets: Tensor) -> Units:
        mean = targets.nanmean(dim=0).nan_to_num()
        return mean, (targets - mean).square().nanmean(dim=0).nan_to_num().sqrt()

    def loss(self, out: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        errors = (out - targets.nan_to_num()).where(~targets.isnan(), 0)
        return errors.square().sum() / len(out)

    def activate(self, out: Tensor, units: Units | None) -> Tensor:
        assert units is not None
        mean, deviation = units
        return mean + deviation * out

    def decide(self, predictions: Tensor, thresholds: Thresholds = 0.5) -> Tensor:
        return predictions.squeeze(1)

    def metrics(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds
    ) -> dict[str, float]:
        from sklearn import metrics

        return {
            'r2': column_mean(metrics.r2_score, predictions, targets),
            'rmse': column_mean(metrics.root_mean_squared_error, predictions, targets),
            'mae': column_mean(metrics.mean_absolute_error, predictions, targets),
        }


# Stored models hold the name of their kind.
KINDS: dict[Kind, LabelKind] = {
    'multiclass': Classes(),
    'multilabel': SeveralLabels(),
    'regression': Amounts(),
}


def standardise(values: Tensor, units: Units | None) -> Tensor:
    """Amounts as float32 z-scores. What has no units stays as it is."""
    if units is None:
        return values
    mean, deviation = units
    return ((values - mean) / deviation.where(deviation > 0, 1)).float()


def class_weights(
    class_weight: ClassWeight, targets: Tensor, classes: Sequence[Any]
) -> Tensor | None:
    """The weight of each class or, if multi-label, of each label's positives.

    Args:
        class_weight: ``'balanced'``, or weights by class id, which default to 1.
        targets: The training targets.
        classes: The class ids.
    """
    if class_weight is None:
        return None
    if class_weight == 'balanced':
        if targets.dim() == 2:
            negatives, positives = (
                (targets == v).sum(dim=0).clamp(min=1) for v in (0, 1)
            )
            return negatives / positives
        counts = targets.bincount(minlength=len(classes))
        return len(targets) / (counts.count_nonzero() * counts.clamp(min=1))
    if not (
        isinstance(class_weight, Mapping)
        and set(class_weight) <= set(classes)
        and all(0 <= weight < torch.inf for weight in class_weight.values())
    ):
        raise ValueError(
            f"class_weight must be 'balanced', or map some of the classes "
            f'{list(classes)} to weights from 0 up (got {class_weight!r})'
        )
    return torch.tensor([float(class_weight.get(name, 1)) for name in classes])


def _f1(truth: Tensor, decided: Tensor, average: str) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(truth, decided, average=average, zero_division=0))


def _soft_f1(probabilities: Tensor, targets: Tensor, cuts: Tensor) -> Tensor:
    """Each label's F1 at each cut in its logit, ``[cuts, labels]``.

    Close calls count in part, so that a small split does not fit its noise.
    """
    present, truth = ~targets.isnan(), targets.nan_to_num()
    logits = probabilities.logit(LEAST_PROBABILITY)
    # Softer calls would raise the count of a rare label's false positives too far.
    sharpness = 2 * max(len(targets), 16) ** 0.25
    scores = []
    for cut in cuts:
        called = ((logits - cut) * sharpness).sigmoid() * present
        hits = (called * truth).sum(dim=0)
        scores.append(2 * hits / (called + truth).sum(dim=0).clamp(min=1))
    return torch.stack(scores)
