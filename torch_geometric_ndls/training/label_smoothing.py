"""NDLS on a fine-tuned model's predictions, as a last step."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from ..smoothing import Smoother
from ..tasks import Task
from .inference import predict_dense

EPS = 0.01
MAX_HOPS = (2, 4, 8, 16)
ALPHAS = (0.0, 0.5)
# Smoothing holds the scores of all nodes: at most 1 GB of them.
MAX_SCORES = 2**28


class LabelSmoothing(NamedTuple):
    """The arguments of the :class:`NDLSLabels` step that validation chose."""

    eps: float
    max_hops: int
    alpha: float


def choose_smoothing(encoder: Module, task: Task) -> LabelSmoothing | None:
    """The setting that gains most on the validation rows, if any gains."""
    val = task.split.val
    if task.smoothed_type is None or len(val) == 0:
        return None
    if task.num_rows(task.graph) * len(task.classes) > MAX_SCORES:
        return None
    scores, smoother = _sources(encoder, task, val[:0]), _smoother(task)
    hops = smoother.hops(EPS, max(MAX_HOPS))
    smoothed = smoother.smooth_many(
        scores, [hops.clamp(max=k) for k in MAX_HOPS], rows=val
    )

    options: dict[LabelSmoothing | None, Tensor] = {None: scores[val]}
    for max_hops, proba in zip(MAX_HOPS, smoothed, strict=True):
        for alpha in ALPHAS:
            options[LabelSmoothing(EPS, max_hops, alpha)] = proba.lerp(
                scores[val], alpha
            )
    columns = torch.arange(len(task.classes))
    return max(
        options, key=lambda key: task.measure(options[key], columns, val)[task.monitor]
    )


def predict_smoothed(
    encoder: Module, task: Task, rows: Tensor, smoothing: LabelSmoothing, known: Tensor
) -> Tensor:
    """The smoothed probabilities of ``rows``; ``known`` rows spread their labels."""
    smoother = _smoother(task)
    hops = smoother.hops(smoothing.eps, smoothing.max_hops)
    proba = smoother.smooth(
        _sources(encoder, task, known), hops, smoothing.alpha, rows=rows
    )
    # A visible row's edges were a source, and would come back to it.
    visible = task.is_visible(rows)
    proba[visible] = predict_dense(encoder, task, rows[visible])
    if task.multilabel:
        return proba.clamp_(0, 1)
    return proba.div_(proba.sum(dim=1, keepdim=True))


def _sources(encoder: Module, task: Task, known: Tensor) -> Tensor:
    """All nodes' predictions, with the answers in place of those that are known."""
    rows = torch.arange(task.num_rows(task.graph))
    given = task.is_visible(rows).index_fill(0, known, True)
    scores = torch.empty(len(rows), len(task.classes))
    if given.any():
        scores[given] = task.answer_probabilities(rows[given])
    scores[~given] = predict_dense(encoder, task, rows[~given])
    return scores


def _smoother(task: Task) -> Smoother:
    return Smoother.from_data(
        task.graph, task.smoothed_type, edge_types=task.smoothed_relations()
    )
