"""A trained module's output, its loss, and when to stop training it."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..features.columns.reader import RowReader
from ..features.columns.scaling import RowScaling
from ..labels.metrics import LEAST_PROBABILITY, Kind, squared_error
from .base import Run

# Training goes on while the validation loss falls by this share, plus this amount.
LEAST_GAIN, LEAST_LOSS = 0.005, 1e-4


@dataclass(frozen=True, eq=False)
class FittedModule:
    """A module, with the scaling of its input and the meaning of its output.

    Attributes:
        units: In regression, the mean and the deviation of each target.
    """

    model: nn.Module
    scaling: RowScaling
    kind: Kind
    units: tuple[Tensor, Tensor] | None = None

    @classmethod
    def around(
        cls, module: nn.Module, scaling: RowScaling, kind: Kind, targets: Tensor
    ) -> Self:
        if kind != 'regression':
            return cls(module, scaling, kind)
        mean, variance = RowReader.of(targets).moments()
        return cls(module, scaling, kind, (mean, variance.sqrt()))

    def encode(self, values: Tensor) -> Tensor:
        """Targets or predictions in the units that the module learns."""
        if self.units is None:
            return values
        mean, deviation = self.units
        return ((values - mean) / deviation.where(deviation > 0, 1)).float()

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        device = next(self.model.parameters()).device
        out: Tensor = self.model(self.scaling(x).to(device)).float().cpu()
        if self.units is not None:
            return self.units[0] + self.units[1] * out
        return out.sigmoid() if self.kind == 'multilabel' else out.softmax(dim=1)


def training_loss(out: Tensor, targets: Tensor, run: Run) -> Tensor:
    """The mean loss of a row. Entries of NaN have none."""
    weight = None if run.class_weight is None else run.class_weight.to(out)
    if run.kind == 'multiclass':
        if weight is None:
            return F.cross_entropy(out, targets)
        # Not over the batch's own weight, which depends on whether it has a rare row.
        return F.cross_entropy(out, targets, weight, reduction='sum') / len(out)
    present, targets = ~targets.isnan(), targets.nan_to_num()
    if run.kind == 'regression':
        losses = (out - targets).square()
    else:
        losses = F.binary_cross_entropy_with_logits(
            out, targets, pos_weight=weight, reduction='none'
        )
    return (losses * present).sum() / len(out)


class EarlyStopping:
    """Follows the validation loss and, if the user chose one, the score."""

    def __init__(self, patience: int, targets: Tensor, run: Run) -> None:
        self.patience, self.targets, self.run = patience, targets, run
        self.losses: list[float] = []
        self.scores: list[float] = []

    def is_best(self, network: FittedModule, predictions: Tensor) -> bool:
        """Records a check."""
        loss = self._loss(network.encode(predictions), network.encode(self.targets))
        score = -loss
        if self.run.is_scoring_given:
            score = self.run.scoring(predictions, self.targets).soft
        is_best = score > max(self.scores, default=-math.inf)
        self.losses.append(loss)
        self.scores.append(score)
        return is_best

    @property
    def has_stalled(self) -> bool:
        earlier = min(self.losses[: -self.patience], default=math.inf)
        return min(self.losses) > earlier * (1 - LEAST_GAIN) - LEAST_LOSS

    def _loss(self, predictions: Tensor, targets: Tensor) -> float:
        run = self.run
        has_rare = len(run.scoring.measures) > 1
        if run.class_weight is None and not has_rare:
            return squared_error(predictions, targets)
        # The squared error barely sees a rare class, and knows no weights.
        if run.kind == 'multilabel':
            logits = predictions.logit(LEAST_PROBABILITY)
            return float(training_loss(logits, targets, run))
        logits, seen = predictions.clamp(min=LEAST_PROBABILITY).log(), targets >= 0
        return float(training_loss(logits[seen], targets[seen], run).nan_to_num())
