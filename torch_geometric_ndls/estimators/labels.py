"""NDLS-L, and the search for its settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..graph.old_labels import UNSEEN_CLASS, Labels
from .metrics import evaluate, indicators
from .nodes import Nodes
from .search import Choices, Search, Settings, Trial


@dataclass(frozen=True)
class LabelStage:
    """Smooths the probabilities of all nodes into new probabilities."""

    eps: float | None
    max_hops: int
    multilabel: bool

    def __call__(self, nodes: Nodes, probabilities: Tensor) -> Tensor:
        if self.eps is None:
            return probabilities
        hops = [nodes.hops(self.eps, self.max_hops)]
        return _smooth(nodes, probabilities, hops, self.multilabel)[0]


def with_known(probabilities: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    """Returns the probabilities with some rows replaced by their labels."""
    if targets.dim() == 1:
        rows, targets = rows[targets != UNSEEN_CLASS], targets[targets != UNSEEN_CLASS]
    return probabilities.index_copy(0, rows, indicators(targets, probabilities.size(1)))


def choose_label_stage(
    nodes: Nodes, probabilities: Tensor, labels: Labels, choices: Choices
) -> Trial[LabelStage]:
    """The best way to smooth the probabilities of all nodes."""

    def attempt(candidates: list[Settings]) -> Iterator[Trial[LabelStage]]:
        depths = [(each['label_eps'], each['label_hops']) for each in candidates]
        hops = [nodes.hops(*depth) for depth in depths]
        results = _smooth(nodes, probabilities, hops, labels.multilabel, labels.val)
        for settings, depth, result in zip(candidates, depths, results, strict=True):
            score = evaluate(result, labels.val_targets)
            yield Trial(settings, score, LabelStage(*depth, labels.multilabel))

    search = Search(choices, attempt)
    search.sweep('label_eps')
    if search.settings['label_eps'] is not None:
        search.sweep('label_hops')
    return search.best


def _smooth(
    nodes: Nodes,
    probabilities: Tensor,
    hops: Sequence[Tensor],
    multilabel: bool,
    rows: Tensor | None = None,
) -> list[Tensor]:
    if not any(counts.any() for counts in hops):
        return [probabilities if rows is None else probabilities[rows]] * len(hops)
    if multilabel:
        return [out.clamp_(0, 1) for out in nodes.average(probabilities, hops, rows)]
    results = nodes.smoother.smooth_many(probabilities, hops, rows=rows)
    return [out.div_(out.sum(dim=1, keepdim=True)) for out in results]
