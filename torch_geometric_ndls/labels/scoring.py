"""The measure by which validation rows choose settings, epochs and smoothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from torch import Tensor

from .metrics import (
    LEAST_PROBABILITY,
    UNSEEN_CLASS,
    Kind,
    area,
    column_mean,
    decide,
    indicators,
    squared_error,
    with_positive_second,
)

ScoringLike = str | Callable[..., float] | None

# A class is rare below this part of an even share: one row in ten, of two classes.
RARE = 0.2
# A call is close within SOFTNESS / sqrt(rows) of the typical margin.
SOFTNESS = 2.0
# The weight of the squared error, which is just enough to break ties.
_TIE_BREAK = 1e-6


class Score(NamedTuple):
    """A validation score. Greater is better, and scores compare as tuples.

    Attributes:
        soft: A less noisy form of the score, which makes the choices.
        value: The score itself.
    """

    soft: float
    value: float


@dataclass(frozen=True)
class Scoring:
    """Scores predictions against targets, in the forms of :mod:`.metrics`.

    Attributes:
        kind: The kind of labels.
        measures: scikit-learn's scorers or their names. The first is the score, and
            the mean of all makes the choices.
    """

    kind: Kind
    measures: tuple[str | Callable[..., float], ...]

    @classmethod
    def choose(
        cls, scoring: ScoringLike, kind: Kind, targets: Tensor, num_columns: int
    ) -> Self:
        """The user's ``scoring``, or one that suits the training ``targets``.

        The default is R² in regression, average precision for several labels, ROC AUC
        for two classes and accuracy for more. Beside a rare class, which those barely
        see, average precision has an equal say.

        Raises:
            ValueError: If ``scoring`` is unknown, or does not apply to such labels.
        """
        if scoring is not None:
            if not callable(scoring) and scoring not in get_scorer_names():
                raise ValueError(
                    f'scoring must be one of {get_scorer_names()} (got {scoring!r})'
                )
            chosen = cls(kind, (scoring,))
            chosen._check(targets, num_columns)
            return chosen
        if kind != 'multiclass':
            return cls(kind, ('r2' if kind == 'regression' else 'average_precision',))
        counts = targets.unique(return_counts=True)[1]
        usual = 'roc_auc' if num_columns == 2 else 'accuracy'
        has_rare = counts.min() < RARE * counts.float().mean()
        return cls(kind, (usual, 'average_precision') if has_rare else (usual,))

    @property
    def name(self) -> str:
        """What to call the score."""
        return self.measures[0] if isinstance(self.measures[0], str) else 'score'

    def __call__(self, predictions: Tensor, targets: Tensor) -> Score:
        """Scores predictions. Without rows, all of them tie."""
        if len(targets) == 0:
            return Score(0.0, 0.0)
        predictions, targets = predictions.detach().cpu(), targets.cpu()
        scores = [self._measure(each, predictions, targets) for each in self.measures]
        soft = fmean(score.soft for score in scores)
        if self.kind != 'regression':
            soft -= _TIE_BREAK * squared_error(predictions, targets)
        return Score(soft, scores[0].value)

    def _measure(self, measure: Any, predictions: Tensor, targets: Tensor) -> Score:
        value: float | None
        if measure == 'accuracy' and self.kind == 'multiclass':
            return _accuracy(predictions, targets)
        if measure in ('roc_auc', 'average_precision') and self.kind != 'regression':
            value = area(measure, predictions, targets)
        elif self.kind == 'regression':
            scorer = get_scorer(measure)
            value = column_mean(
                lambda truth, predicted: scorer(_Values(), predicted, truth),
                predictions,
                targets,
            )
        else:
            value = self._score_classes(measure, predictions, targets)
        if value is None or math.isnan(value):  # Too few rows for this measure.
            return Score(-squared_error(predictions, targets), math.nan)
        return Score(value, value)

    def _score_classes(self, measure: Any, proba: Tensor, targets: Tensor) -> float:
        if self.kind == 'multilabel':  # As true negatives, NaN entries leave F1 alone.
            proba, targets = proba.where(~targets.isnan(), 0), targets.nan_to_num()
        else:
            proba, targets = (t[targets != UNSEEN_CLASS] for t in (proba, targets))
            proba, targets = with_positive_second(proba, targets)
            proba = proba.double() / proba.double().sum(dim=1, keepdim=True)
            if measure == 'neg_log_loss':  # scikit-learn's needs rows of every class.
                own = proba.gather(1, targets[:, None]).clamp(min=LEAST_PROBABILITY)
                return float(own.log().mean())
        model = _Probabilities(self.kind, proba.size(1))
        return float(get_scorer(measure)(model, proba.numpy(), targets.long().numpy()))

    def _check(self, targets: Tensor, num_columns: int) -> None:
        guess = indicators(targets, num_columns).nan_to_num()
        try:
            self(guess, targets)
        except (AttributeError, ValueError) as error:
            raise ValueError(
                f'scoring={self.measures[0]!r} does not apply to {self.kind} labels '
                f'({error})'
            ) from error


def _accuracy(probabilities: Tensor, targets: Tensor) -> Score:
    """With partial credit for close calls, however confident the model is overall."""
    logits = probabilities.clamp(min=LEAST_PROBABILITY).log()
    typical = (-logits.topk(2).values.diff()).median().clamp(min=LEAST_PROBABILITY)
    sharpened = (logits * math.sqrt(len(logits)) / (SOFTNESS * typical)).softmax(dim=1)
    credit = sharpened.gather(1, targets.clamp(min=0)[:, None])[:, 0] * (targets >= 0)
    hits = probabilities.argmax(dim=1) == targets
    return Score(float(credit.double().mean()), float(hits.double().mean()))


class _Values(RegressorMixin, BaseEstimator):
    """Lets a scorer, which wants an estimator, score values that are at hand."""

    def predict(self, values: Any) -> Any:
        return values


class _Probabilities(ClassifierMixin, BaseEstimator):
    """The same for probabilities."""

    def __init__(self, kind: Kind, num_columns: int) -> None:
        self.kind, self.num_columns = kind, num_columns
        self.classes_: Any = np.arange(num_columns)
        if kind == 'multilabel':
            self.classes_ = np.tile([0, 1], (num_columns, 1))

    def predict_proba(self, probabilities: Any) -> Any:
        return probabilities

    def predict(self, probabilities: Any) -> Any:
        return decide(torch.from_numpy(probabilities), self.kind).numpy()
