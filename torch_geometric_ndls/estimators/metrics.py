"""How predictions are compared with labels."""

from typing import NamedTuple

import torch
from torch import Tensor


class Score(NamedTuple):
    """Greater is better. ``closeness`` breaks the ties that small splits give.

    Attributes:
        value: The accuracy, or the micro-averaged F1 score if multi-label.
        closeness: The negative Brier score.
    """

    value: float
    closeness: float


def evaluate(probabilities: Tensor, targets: Tensor) -> Score:
    """Scores probabilities. Without rows, all models tie."""
    if len(targets) == 0:
        return Score(0.0, 0.0)
    truth = indicators(targets, probabilities.size(1))
    predicted = decide(probabilities, multilabel=targets.dim() == 2)
    if targets.dim() == 2:
        positives = int(predicted.sum()) + int(truth.count_nonzero())
        value = 2 * int((predicted * truth).count_nonzero()) / max(positives, 1)
    else:
        value = int((predicted == targets).sum()) / len(targets)
    return Score(value, -float((probabilities - truth).square().sum(dim=1).mean()))


def decide(probabilities: Tensor, multilabel: bool) -> Tensor:
    """Each row's likeliest position, or a row of 0 and 1 if multi-label."""
    return (probabilities > 0.5).long() if multilabel else probabilities.argmax(dim=1)


def indicators(targets: Tensor, num_classes: int) -> Tensor:
    """Targets as float rows of 0 and 1. A class not seen in training is all 0."""
    if targets.dim() == 2:
        return targets
    return (targets[:, None] == torch.arange(num_classes)).float()
