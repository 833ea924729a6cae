"""What a task predicts: its labels, their loss and their metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.rows import Table
from ..graph.splits import Split, read_split
from ..labels.encoding import (
    LabelEncoding,
    Labels,
    MinusOne,
    Values,
    read_labels,
    read_values,
)
from ..labels.metrics import (
    UNSEEN_CLASS,
    ClassWeight,
    Kind,
    choose_thresholds,
    class_weights,
    indicators,
    report,
)
from ..labels.scoring import Scoring, ScoringLike

# Predictions and their labels, part by part.
Parts = Iterable[tuple[Tensor, Tensor]]


class Target(ABC):
    """What a :class:`NodeTask` or :class:`EdgeTask` predicts.

    A subclass sets ``monitor`` and writes :meth:`loss` and :meth:`metrics`. Labels
    arrive as floats of shape ``[num_rows, num_columns]``, and rows that are wholly
    NaN are left out.

    Args:
        label_attr: The attribute that holds the labels.

    Attributes:
        monitor: The metric that validation maximises.
        width: The number of outputs of the head. By default one per label column.
        kind: ``'multiclass'``, ``'multilabel'`` or ``'regression'``, if predictions
            can be smoothed as such.
    """

    monitor: str
    width: int
    kind: Kind | None = None

    def __init__(self, label_attr: str = 'y') -> None:
        self.label_attr = label_attr

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean loss of the head's output."""

    @abstractmethod
    def metrics(self, predictions: Tensor, y: Tensor) -> dict[str, float]:
        """The metrics of what :meth:`predict` returned."""

    def predict(self, out: Tensor) -> Tensor:
        """Turns the head's output into probabilities or values."""
        return out

    def decide(self, predictions: Tensor, columns: Tensor) -> Values:
        """Turns those into labels in the user's form."""
        return predictions.squeeze(1)

    def fit(self, table: Table, seed: int, time: Tensor | None) -> Split:
        """Reads the splits, and sets what :meth:`fitted` returns."""
        split = read_split(table, seed, time)
        if not hasattr(self, 'width'):
            self.width = self.read(table, split.train)[1].size(1)
        return split

    def read(self, table: Table, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Those of ``rows`` that have a label, and their labels."""
        rows, y = read_values(table, rows, self.label_attr, regression=True)
        return rows, torch.as_tensor(y).float()

    def encode(self, y: Tensor) -> Tensor:
        """Labels as :meth:`loss` takes them."""
        return y

    def as_input(self, y: Tensor) -> Tensor:
        """Known labels as ``width`` small columns, for other rows to learn from."""
        return F.pad(y.nan_to_num().asinh(), (0, self.width - y.size(1)))

    def measure(self, parts: Parts) -> dict[str, float]:
        """The metrics over all parts."""
        return self.metrics(*_join(parts))

    def score(self, parts: Parts) -> float:
        """The figure that validation maximises."""
        return self.measure(parts)[self.monitor]

    def calibrate(self, parts: Parts) -> None:
        """Makes the last choices, from final predictions of the validation rows."""
        return

    @property
    def classes(self) -> Values:
        """What the columns of a prediction stand for."""
        return torch.arange(self.width)

    def options(self) -> dict[str, Any]:
        """The arguments that the row models have too."""
        return {}

    def fitted(self) -> dict[str, Any]:
        """What :meth:`fit` and :meth:`calibrate` learned, as JSON values."""
        return {'width': self.width}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        """The inverse of :meth:`fitted`."""
        self.width = fitted['width']


class LabelTarget(Target):
    """Labels that are read, scored and reported as the row models do it."""

    kind: Kind
    minus_one: MinusOne = None

    def __init__(self, label_attr: str, scoring: ScoringLike) -> None:
        super().__init__(label_attr)
        self.scoring = scoring
        self.thresholds: list[float] | float = 0.5

    def fit(self, table: Table, seed: int, time: Tensor | None) -> Split:
        labels = read_labels(
            table,
            seed,
            self.label_attr,
            minus_one=self.minus_one,
            regression=isinstance(self, Amounts),
            time=time,
        )
        y, encoding = labels.train_targets, labels.encoding
        scoring = Scoring.choose(self.scoring, encoding.kind, y, len(encoding.classes))
        self._set(encoding, scoring)
        self._learn(y)
        return Split(labels.train, labels.val)

    def read(self, table: Table, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoding.read(table, rows)

    def labels(self, table: Table, split: Split) -> Labels:
        """The labels of a split, in the form that the row models take."""
        (train, y), (val, val_y) = (self.read(table, rows) for rows in split)
        return Labels(self.encoding, train, val, y, val_y)

    def decide(self, predictions: Tensor, columns: Tensor) -> Values:
        return self.encoding.decode(predictions, torch.tensor(self.thresholds))

    def as_input(self, y: Tensor) -> Tensor:
        mean, scale = torch.tensor([self.mean, self.scale], dtype=torch.double)
        return indicators(y, self.width).sub(mean).div(scale).nan_to_num().float()

    def metrics(self, predictions: Tensor, y: Tensor) -> dict[str, float]:
        metrics = report(predictions, y, self.kind, torch.tensor(self.thresholds))
        if self.monitor not in metrics:
            value = self._scoring(predictions, y).value
            metrics |= {self.monitor: value} if value == value else {}
        return metrics

    def score(self, parts: Parts) -> float:
        return self._scoring(*_join(parts)).soft

    @property
    def classes(self) -> Values:
        return self.encoding.class_ids

    def options(self) -> dict[str, Any]:
        return {'scoring': self.scoring}

    def fitted(self) -> dict[str, Any]:
        return {
            'encoding': asdict(self.encoding),
            # A scorer of the user's own is code, which is never saved.
            'measures': [m for m in self._scoring.measures if isinstance(m, str)],
            **{name: getattr(self, name) for name in ('mean', 'scale', 'thresholds')},
        }

    def restore(self, fitted: Mapping[str, Any]) -> None:
        encoding = LabelEncoding(**fitted['encoding'])
        usual = 'r2' if encoding.kind == 'regression' else 'accuracy'
        self._set(encoding, Scoring(encoding.kind, (*(fitted['measures'] or [usual]),)))
        self.mean, self.scale = fitted['mean'], fitted['scale']
        self.thresholds = fitted['thresholds']

    def _set(self, encoding: LabelEncoding, scoring: Scoring) -> None:
        self.encoding, self._scoring = encoding, scoring
        self.kind, self.width = encoding.kind, len(encoding.classes)
        self.monitor = scoring.name

    def _learn(self, y: Tensor) -> None:
        self.mean = indicators(y, self.width).nanmean(dim=0).nan_to_num().tolist()
        self.scale = [1.0] * self.width


class Classes(LabelTarget):
    """One class per row, or several labels, under cross-entropy."""

    def __init__(
        self,
        label_attr: str,
        scoring: ScoringLike,
        class_weight: ClassWeight,
        minus_one: MinusOne,
    ) -> None:
        super().__init__(label_attr, scoring)
        self.class_weight, self.minus_one = class_weight, minus_one
        self._weights: Tensor | None = None

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        weights = None if self._weights is None else self._weights.to(out)
        if self.kind == 'multiclass':
            total = F.cross_entropy(
                out, y, weights, ignore_index=UNSEEN_CLASS, reduction='sum'
            )
        else:
            total = F.binary_cross_entropy_with_logits(
                out, y.nan_to_num(), ~y.isnan(), reduction='sum', pos_weight=weights
            )
        return total / len(y)

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(dim=1) if self.kind == 'multiclass' else out.sigmoid()

    def options(self) -> dict[str, Any]:
        return {**super().options(), 'class_weight': self.class_weight}

    def calibrate(self, parts: Parts) -> None:
        if self.kind == 'multilabel':
            self.thresholds = choose_thresholds(*_join(parts)).tolist()

    def _learn(self, y: Tensor) -> None:
        super()._learn(y)
        self._weights = class_weights(self.class_weight, y, self.encoding.classes)
        self.thresholds = 0.5


class Amounts(LabelTarget):
    """One or several numbers per row, under the squared error of their z-scores."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return (out - y.nan_to_num()).where(~y.isnan(), 0).square().mean()

    def encode(self, y: Tensor) -> Tensor:
        return self.as_input(y).where(~y.isnan(), torch.nan)

    def predict(self, out: Tensor) -> Tensor:
        return out * out.new_tensor(self.scale) + out.new_tensor(self.mean)

    def _learn(self, y: Tensor) -> None:
        super()._learn(y)
        deviation = (y - y.new_tensor(self.mean)).square().nanmean(dim=0).sqrt()
        self.scale = deviation.where(deviation > 0, 1).tolist()


def _join(parts: Parts) -> tuple[Tensor, Tensor]:
    predictions, y = zip(*parts, strict=True)
    return torch.cat(predictions), torch.cat(y)
