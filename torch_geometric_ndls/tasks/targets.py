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
from ..labels.kinds import KINDS, class_weights, standardise
from ..labels.metrics import ClassWeight, Kind, indicators
from ..labels.scoring import Scoring, ScoringLike, report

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

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> class Medians(Target):
        ...     monitor = 'negative_error'
        ...
        ...     def loss(self, out, y):
        ...         return (out - y).abs().mean()
        ...
        ...     def metrics(self, predictions, y):
        ...         return {'negative_error': -self.loss(predictions, y).item()}
        >>> data = KarateClub()[0]
        >>> data.friends = data.edge_index[0].bincount().float()
        >>> task = NodeTask(Medians('friends'))
        >>> tuned = finetune(HGTEncoder.for_graph(data), data, task, max_steps=2)
        >>> 'negative_error' in tuned.evaluate(data, 'train')
        True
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

    @property
    def dtype(self) -> torch.dtype:
        """The type of what :meth:`predict` returns."""
        return self.predict(torch.zeros(0, self.width)).dtype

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
    """Classes, several labels or amounts, treated as the row models treat them.

    Args:
        label_attr: The attribute that holds the labels.
        scoring: The scorer that validation chooses by, or its name.
        class_weight: ``'balanced'``, or the loss's weight for each class.
        minus_one: What negative classes mean.
        regression: Whether the labels are amounts.
    """

    kind: Kind

    def __init__(
        self,
        label_attr: str,
        scoring: ScoringLike,
        class_weight: ClassWeight = None,
        minus_one: MinusOne = None,
        *,
        regression: bool = False,
    ) -> None:
        super().__init__(label_attr)
        self.scoring = scoring
        self.class_weight = class_weight
        self.minus_one = minus_one
        self.regression = regression
        self._weights: Tensor | None = None

    def fit(self, table: Table, seed: int, time: Tensor | None) -> Split:
        labels = read_labels(
            table,
            seed,
            self.label_attr,
            minus_one=self.minus_one,
            regression=self.regression,
            time=time,
        )
        y, encoding = labels.train_targets, labels.encoding
        self._set(Scoring.choose(self.scoring, encoding, y))
        self._weights = class_weights(self.class_weight, y, encoding.classes)
        self.thresholds = torch.tensor(0.5)
        # Classes have no units, but as input they are centred too.
        shares = indicators(y, self.width).nanmean(dim=0).nan_to_num().double()
        self.units = KINDS[self.kind].units(y) or (shares, torch.ones_like(shares))
        dtype = getattr(table.attrs[self.label_attr], 'dtype', None)
        self.is_double = self.regression and dtype != torch.float32
        return Split(labels.train, labels.val)

    def read(self, table: Table, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoding.read(table, rows)

    def labels(self, table: Table, split: Split) -> Labels:
        """The labels of a split, in the form that the row models take."""
        (train, y), (val, val_y) = (self.read(table, rows) for rows in split)
        return Labels(self.encoding, train, val, y, val_y)

    def encode(self, y: Tensor) -> Tensor:
        return standardise(y, self.units) if self.regression else y

    def as_input(self, y: Tensor) -> Tensor:
        return standardise(indicators(y, self.width), self.units).nan_to_num()

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return KINDS[self.kind].loss(out, y, self._weights)

    def predict(self, out: Tensor) -> Tensor:
        predictions = KINDS[self.kind].activate(out, self.units)
        return predictions if self.is_double else predictions.to(out)

    def decide(self, predictions: Tensor, columns: Tensor) -> Values:
        return self.encoding.decode(predictions, self.thresholds)

    def metrics(self, predictions: Tensor, y: Tensor) -> dict[str, float]:
        return report(self.encoding, self.scoring, predictions, y, self.thresholds)

    def score(self, parts: Parts) -> float:
        return self._scoring(*_join(parts)).soft

    def calibrate(self, parts: Parts) -> None:
        if self._scoring.needs_thresholds:
            self.thresholds = self._scoring.choose_thresholds(*_join(parts))

    @property
    def classes(self) -> Values:
        return self.encoding.class_ids

    def options(self) -> dict[str, Any]:
        weights = {} if self.regression else {'class_weight': self.class_weight}
        return {'scoring': self.scoring, **weights}

    def fitted(self) -> dict[str, Any]:
        weights = self.class_weight
        return {
            'encoding': asdict(self.encoding),
            # A scorer of the user's own is code, which is never saved.
            'measures': [m for m in self._scoring.measures if isinstance(m, str)],
            'scoring': None if callable(self.scoring) else self.scoring,
            # As pairs, since JSON would turn class ids into strings.
            'class_weight': [*weights.items()]
            if isinstance(weights, Mapping)
            else weights,
            'mean': self.units[0].tolist(),
            'scale': self.units[1].tolist(),
            'is_double': self.is_double,
            'thresholds': self.thresholds.tolist(),
        }

    def restore(self, fitted: Mapping[str, Any]) -> None:
        encoding = LabelEncoding(**fitted['encoding'])
        usual = 'r2' if self.regression else 'accuracy'
        self._set(Scoring(encoding, tuple(fitted['measures'] or [usual])))
        self.minus_one = encoding.minus_one
        self.scoring = fitted.get('scoring') or self.scoring
        weights = fitted.get('class_weight', self.class_weight)
        self.class_weight = dict(weights) if isinstance(weights, list) else weights
        units = torch.tensor([fitted['mean'], fitted['scale']], dtype=torch.double)
        self.units = units[0], units[1]
        self.is_double = fitted.get('is_double', False)
        self.thresholds = torch.tensor(fitted['thresholds'])

    def _set(self, scoring: Scoring) -> None:
        self._scoring = scoring
        self.encoding = scoring.encoding
        self.kind = self.encoding.kind
        self.width = len(self.encoding.classes)
        self.monitor = scoring.name


def _join(parts: Parts) -> tuple[Tensor, Tensor]:
    predictions, y = zip(*parts, strict=True)
    return torch.cat(predictions), torch.cat(y)
