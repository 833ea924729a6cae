"""The measure by which validation rows choose settings, epochs and smoothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from torch import Tensor

from .encoding import LabelEncoding
from .kinds import KINDS, Thresholds
from .metrics import (
    LEAST_PROBABILITY,
    UNSEEN_CLASS,
    area,
    column_mean,
    indicators,
    squared_error,
)

ScoringLike = str | Callable[..., float] | None

# A class is rare below this part of an even share: one row in ten, of two classes.
RARE = 0.2
# Of more classes some are always rare, and each would cost a sort for every score.
FEW_CLASSES = 10
# A call is close within SOFTNESS / sqrt(rows) of the typical margin.
SOFTNESS = 2.0
# The weight of the squared error, which is just enough to break ties.
_TIE_BREAK = 1e-6
# Measures that leave out a class without rows, where scikit-learn's are undefined.
_AREAS = {
    'roc_auc': 'roc_auc',
    'roc_auc_ovr': 'roc_auc',
    'average_precision': 'average_precision',
}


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

    A name such as ``'f1'`` is about the encoding's positive class. A scorer gets the
    user's own classes, so it names its own ``pos_label``.

    Attributes:
        encoding: What the targets mean.
        measures: scikit-learn's scorers or their names. The first is the score, and
            the mean of all makes the choices.
        has_rare: Whether a class is rare among the training rows.
    """

    encoding: LabelEncoding
    measures: tuple[str | Callable[..., float], ...]
    has_rare: bool = False

    @classmethod
    def choose(
        cls, scoring: ScoringLike, encoding: LabelEncoding, targets: Tensor
    ) -> Self:
        """The user's ``scoring``, or one that suits the training ``targets``.

        The default is R² in regression, average precision for several labels, ROC AUC
        for two classes and accuracy for more. Beside a rare class, which those barely
        see, average precision has an equal say, for up to ten classes.

        Raises:
            ValueError: If ``scoring`` is unknown, or does not apply to such labels.
        """
        usual = 'r2' if encoding.kind == 'regression' else 'average_precision'
        has_rare = False
        if encoding.kind == 'multiclass':
            usual = 'roc_auc' if len(encoding.classes) == 2 else 'accuracy'
            counts = targets.unique(return_counts=True)[1]
            has_rare = bool(counts.min() < RARE * counts.float().mean())
        if scoring is None:
            has_say = has_rare and len(encoding.classes) <= FEW_CLASSES
            measures = (usual, 'average_precision') if has_say else (usual,)
            return cls(encoding, measures, has_rare)
        if not callable(scoring) and scoring not in get_scorer_names():
            raise ValueError(
                f'scoring must be one of {get_scorer_names()} (got {scoring!r})'
            )
        chosen = cls(encoding, (scoring,), has_rare)
        try:
            chosen(indicators(targets, len(encoding.classes)).nan_to_num(), targets)
        except (AttributeError, ValueError) as error:
            raise ValueError(
                f'scoring={scoring!r} does not apply to these {encoding.kind} labels '
                f'({error})'
            ) from error
        return chosen

    @property
    def name(self) -> str:
        """What to call the score."""
        return self.measures[0] if isinstance(self.measures[0], str) else 'score'

    @property
    def needs_thresholds(self) -> bool:
        """Whether there are several labels, or two classes of which one is rare."""
        is_binary = len(self.encoding.classes) == 2
        return self.encoding.kind == 'multilabel' or (is_binary and self.has_rare)

    def choose_thresholds(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """Those with the best F1 on validation rows, unless they lower the score."""
        plain = torch.tensor(0.5)
        proba, truth, _ = self.encoding.positive_second(predictions, targets)
        if not (truth == 1).any():
            return plain
        tuned = KINDS[self.encoding.kind].choose_thresholds(proba, truth)
        # The same swap puts the thresholds back in the order of the classes.
        *_, tuned = self.encoding.positive_second(predictions, targets, tuned)
        return max(tuned, plain, key=lambda each: self(predictions, targets, each).soft)

    def __call__(
        self, predictions: Tensor, targets: Tensor, thresholds: Thresholds = 0.5
    ) -> Score:
        """Scores predictions. Without rows, all of them tie."""
        if len(targets) == 0:
            return Score(0.0, 0.0)
        given = predictions.detach().cpu(), targets.cpu(), torch.as_tensor(thresholds)
        scores = [self._measure(each, *given) for each in self.measures]
        soft = fmean(score.soft for score in scores)
        if self.encoding.kind != 'regression':
            soft -= _TIE_BREAK * squared_error(*given[:2])
        return Score(soft, scores[0].value)

    def _measure(
        self, measure: Any, predictions: Tensor, targets: Tensor, thresholds: Tensor
    ) -> Score:
        kind = self.encoding.kind
        classes = np.asarray(self.encoding.class_ids)
        if isinstance(measure, str):  # A name takes class 1 as the positive one.
            predictions, targets, thresholds = self.encoding.positive_second(
                predictions, targets, thresholds
            )
            classes = np.arange(len(classes))
        value: float | None
        if kind == 'regression':
            scorer = get_scorer(measure)
            value = column_mean(
                lambda truth, predicted: scorer(_Values(), predicted, truth),
                predictions,
                targets,
            )
        elif measure == 'accuracy' and kind == 'multiclass':
            return _accuracy(predictions * (0.5 / thresholds), targets)
        elif isinstance(measure, str) and measure in _AREAS:
            value = area(_AREAS[measure], predictions, targets)
        elif kind == 'multiclass':
            model = _Probabilities(classes, thresholds)
            value = _score_classes(get_scorer(measure), model, predictions, targets)
        else:  # As true negatives, NaN entries leave F1 alone.
            model = _Probabilities(np.tile([0, 1], (len(classes), 1)), thresholds)
            proba = predictions.where(~targets.isnan(), 0).numpy()
            value = get_scorer(measure)(model, proba, (targets == 1).long().numpy())
        if value is None or math.isnan(value):  # Too few rows for this measure.
            return Score(-squared_error(predictions, targets), math.nan)
        return Score(float(value), float(value))


def report(
    encoding: LabelEncoding,
    scoring: ScoringLike,
    predictions: Tensor,
    targets: Tensor,
    thresholds: Thresholds,
) -> dict[str, float]:
    """What ``evaluate`` returns: the usual metrics, and the user's ``scoring``."""
    metrics = encoding.report(predictions, targets, thresholds)
    if scoring is not None:
        own = Scoring(encoding, (scoring,))
        value = own(predictions, targets, thresholds).value
        metrics |= {} if math.isnan(value) else {own.name: value}
    return metrics


def _score_classes(
    scorer: Any, model: '_Probabilities', proba: Tensor, targets: Tensor
) -> float | None:
    """A scorer's result on the rows whose class the model knows, if there are any."""
    seen = targets != UNSEEN_CLASS
    if not seen.any():
        return None
    proba = torch.nn.functional.normalize(proba[seen].double(), p=1)
    given = model, proba.numpy(), model.classes_[targets[seen].numpy()]
    try:
        return float(scorer(*given))
    except ValueError:
        is_complete = len(targets[seen].unique()) == len(model.classes_)
        if is_complete or not hasattr(scorer, 'get_metadata_routing'):
            raise
    # Where the rows lack a class, a metric of probabilities must be told what the
    # columns are. Other metrics must not be, or F1 would count that class as 0.
    with config_context(enable_metadata_routing=True):
        return float(scorer(*given, labels=model.classes_))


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

    def __init__(self, classes: Any, thresholds: Tensor) -> None:
        self.classes, self.thresholds = classes, thresholds
        self.classes_ = classes  # With several labels, a row of 0 and 1 for each.

    def predict_proba(self, probabilities: Any) -> Any:
        return probabilities

    def predict(self, probabilities: Any) -> Any:
        proba = torch.from_numpy(probabilities)
        if self.classes_.ndim == 2:
            return KINDS['multilabel'].decide(proba, self.thresholds).numpy()
        return self.classes_[KINDS['multiclass'].decide(proba, self.thresholds).numpy()]
