"""A trained module's output, and when to stop training it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..features.columns.scaling import Scaling
from ..labels.kinds import KINDS, Units, standardise
from ..labels.metrics import LEAST_PROBABILITY, Kind, squared_error
from ..storage.encoding import stored
from .base import Run

# Training goes on while the validation loss falls by this share, plus this amount.
LEAST_GAIN, LEAST_LOSS = 0.005, 1e-4


@stored('fitted_module')
@dataclass(frozen=True, eq=False)
class FittedModule:
    """A module, with the scaling of its input and the meaning of its output.

    Attributes:
        units: In regression, the mean and the deviation of each target.
    """

    model: nn.Module
    scaling: Scaling
    kind: Kind
    units: Units | None = None

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        device = next(self.model.parameters()).device
        out: Tensor = self.model(self.scaling(x).to(device)).float().cpu()
        return KINDS[self.kind].activate(out, self.units)


class EarlyStopping:
    """Follows the validation loss and, if the user chose one, the score."""

    def __init__(self, patience: int, targets: Tensor, run: Run) -> None:
        self.patience, self.targets, self.run = patience, targets, run
        self.losses: list[float] = []
        self.scores: list[float] = []

    def is_best(self, network: FittedModule, predictions: Tensor) -> bool:
        """Records a check."""
        loss = self._loss(
            standardise(predictions, network.units),
            standardise(self.targets, network.units),
        )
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
        if run.class_weight is None and not run.scoring.has_rare:
            return squared_error(predictions, targets)
        # The squared error barely sees a rare class, and knows no weights.
        logits = predictions.clamp(min=LEAST_PROBABILITY).log()
        if run.kind == 'multilabel':
            logits = predictions.logit(LEAST_PROBABILITY)
        return float(KINDS[run.kind].loss(logits, targets, run.class_weight))
