"""NDLS on a fine-tuned model's predictions, as a last step."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from ..smoothing import Smoother
from ..tasks import Task
from .inference import predict_dense

EPS = 0.01
MAX_HOPS = (2, 4, 8)
ALPHAS = (0.0, 0.5, 0.75)
KNOWN_WEIGHTS = (1.0, 4.0)
# Smoothing holds the scores of all nodes: at most 1 GB of them.
MAX_SCORES = 2**28


class LabelSmoothing(NamedTuple):
    """The :class:`NDLSLabels` step that validation chose.

    Attributes:
        known_weight: How many predictions a known answer counts for.
    """

    eps: float
    max_hops: int
    alpha: float
    known_weight: float


def choose_smoothing(encoder: Module, task: Task) -> LabelSmoothing | None:
    """The setting that gains most on the validation rows, if any gains."""
    val = task.split.val
    if task.smoothed_type is None or len(val) == 0:
        return None
    if task.num_rows * len(task.classes) > MAX_SCORES:
        return None
    scores, is_known = _sources(encoder, task, val[:0])
    smoother, columns = _smoother(task), torch.arange(len(task.classes))
    hops = smoother.hops(EPS, max(MAX_HOPS))
    depths = [hops.clamp(max=max_hops) for max_hops in MAX_HOPS]

    def measure(proba: Tensor) -> float:
        return task.measure(proba, columns, val)[task.monitor]

    options: dict[LabelSmoothing | None, float] = {None: measure(scores[val])}
    for weight in KNOWN_WEIGHTS if is_known.any() else KNOWN_WEIGHTS[:1]:
        weighted = scores * torch.where(is_known, weight, 1.0)[:, None]
        smoothed = smoother.smooth_many(weighted, depths, rows=val)
        for (max_hops, proba), alpha in product(
            zip(MAX_HOPS, smoothed, strict=True), ALPHAS
        ):
            option = LabelSmoothing(EPS, max_hops, alpha, weight)
            options[option] = measure(proba.lerp(scores[val], alpha))
    return max(options, key=options.__getitem__)


def predict_smoothed(
    encoder: Module, task: Task, rows: Tensor, smoothing: LabelSmoothing, known: Tensor
) -> Tensor:
    """The smoothed probabilities of ``rows``; ``known`` rows spread their labels."""
    if (count := task.num_rows * len(task.classes)) > MAX_SCORES:
        raise ValueError(
            f'Label smoothing would hold {4 * count / 2**30:.1f} GB of scores on this '
            f'graph: set `tuned.smoothing = None`'
        )
    scores, is_known = _sources(encoder, task, known)
    scores[is_known] *= smoothing.known_weight
    smoother = _smoother(task)
    hops = smoother.hops(smoothing.eps, smoothing.max_hops)
    proba = smoother.smooth(scores, hops, smoothing.alpha, rows=rows).clamp_(min=0)
    # A visible row's edges were a source, and would come back to it.
    visible = task.is_visible(rows)
    proba[visible] = predict_dense(encoder, task, rows[visible])
    if task.multilabel:
        return proba.clamp_(max=1)
    return proba.div_(proba.sum(dim=1, keepdim=True))


def _sources(encoder: Module, task: Task, known: Tensor) -> tuple[Tensor, Tensor]:
    """All nodes' predictions, with the answers of the nodes that it also marks."""
    rows = torch.arange(task.num_rows)
    is_known = task.is_visible(rows).index_fill(0, known, True)
    scores = torch.empty(len(rows), len(task.classes))
    if is_known.any():
        scores[is_known] = task.answer_probabilities(rows[is_known])
    scores[~is_known] = predict_dense(encoder, task, rows[~is_known])
    return scores, is_known


def _smoother(task: Task) -> Smoother:
    return Smoother.from_data(
        task.graph, task.smoothed_type, edge_types=task.smoothed_relations()
    )
