"""How predictions are compared with labels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# A call is close within SOFTNESS / sqrt(rows) of the typical margin.
SOFTNESS = 2.0
LEAST_PROBABILITY = 1e-6


class Score(NamedTuple):
    """The accuracy, or the micro-averaged F1 score if multi-label.

    Attributes:
        soft: The score with partial credit for close calls. It is less noisy on a
            small split and tends to ``value`` on a large one, so it makes the choices.
        value: The score itself.
    """

    soft: float
    value: float


def evaluate(probabilities: Tensor, targets: Tensor) -> Score:
    """Scores probabilities. Without rows, all models tie."""
    if len(targets) == 0:
        return Score(0.0, 0.0)
    multilabel, num_classes = targets.dim() == 2, probabilities.size(1)
    truth = indicators(targets, num_classes)

    def score(predicted: Tensor) -> float:
        hits = float((predicted * truth).sum(dtype=torch.float64))
        if not multilabel:
            return hits / len(truth)
        return 2 * hits / max(float((predicted + truth).sum(dtype=torch.float64)), 1)

    hard = indicators(decide(probabilities, multilabel), num_classes)
    return Score(score(_sharpen(probabilities, multilabel)), score(hard))


def brier_score(probabilities: Tensor, targets: Tensor) -> float:
    """The mean squared distance of probabilities from their targets."""
    truth = indicators(targets, probabilities.size(1))
    return float((probabilities - truth).square().sum(dim=1).mean())


def decide(probabilities: Tensor, multilabel: bool) -> Tensor:
    """Each row's likeliest position, or a row of 0 and 1 if multi-label."""
    return (probabilities > 0.5).long() if multilabel else probabilities.argmax(dim=1)


def indicators(targets: Tensor, num_classes: int) -> Tensor:
    """Targets as float rows of 0 and 1. A class not seen in training is all 0."""
    if targets.dim() == 2:
        return targets
    return (targets[:, None] == torch.arange(num_classes)).float()


def _sharpen(probabilities: Tensor, multilabel: bool) -> Tensor:
    """Decides all but close calls, however confident the model is overall."""
    if multilabel:
        logits = probabilities.logit(LEAST_PROBABILITY)
        margins = logits.abs().amin(dim=1)
    else:
        logits = probabilities.clamp(min=LEAST_PROBABILITY).log()
        margins = -logits.topk(2).values.diff()
    typical = margins.median().clamp(min=LEAST_PROBABILITY)
    logits = logits * math.sqrt(len(logits)) / (SOFTNESS * typical)
    return logits.sigmoid() if multilabel else logits.softmax(dim=1)
