"""NDLS-L: smooths a model's predictions, with known labels as further sources."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..labels.kinds import KINDS
from ..labels.metrics import UNSEEN_CLASS, Kind, indicators
from ..storage.encoding import stored

# An eps and a cap on the hops.
Depth = tuple[float, int]

MAX_COLUMNS = 64
# Label smoothing holds the scores of all nodes: at most 1 GB of them.
MAX_SCORES = 2**28


class Spreader(Protocol):
    """A graph on which predictions are smoothed, ``max_columns`` at a time."""

    max_columns: int

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        """Some rows of ``x`` at each depth. ``key`` tells the calls apart."""


@stored('label_smoothing')
class LabelSmoothing(NamedTuple):
    """The settings of the label smoothing that validation chose.

    Attributes:
        eps: The distance to the over-smoothed limit.
        max_hops: The most hops that a node takes.
        alpha: The share of a node's own prediction that is mixed back in.
        known_weight: How many predictions a known label counts for.
        residuals: Whether the errors on known rows are spread and added, in place of
            the predictions themselves.
    """

    eps: float
    max_hops: int
    alpha: float = 0.0
    known_weight: float = 1.0
    residuals: bool = False


class Known(NamedTuple):
    """Distinct rows whose labels may be spread, and their targets."""

    rows: Tensor
    targets: Tensor


def write_known(predictions: Tensor, known: Known) -> Tensor:
    """The predictions with known labels in their place. NaN entries stay predicted."""
    rows, targets = (part.to(predictions.device) for part in known)
    if targets.dim() == 1:
        rows, targets = rows[targets != UNSEEN_CLASS], targets[targets != UNSEEN_CLASS]
    labels = indicators(targets, predictions.size(1)).to(predictions)
    labels = labels.where(~labels.isnan(), predictions[rows])
    return predictions.index_copy(0, rows, labels)


def smooth_predictions(
    graph: Spreader,
    kind: Kind,
    settings: Sequence[LabelSmoothing],
    predictions: Tensor,
    known: Known | None,
    rows: Tensor | None,
) -> list[Tensor]:
    """Each setting's result, in at least float32.

    Args:
        graph: The graph.
        kind: The kind of labels.
        settings: The settings.
        predictions: Those of all nodes.
        known: The labels to spread with them.
        rows: The nodes to return. By default all.
    """
    wanted, width = slice(None) if rows is None else rows, predictions.size(1)
    dtype = torch.promote_types(predictions.dtype, torch.float32)
    at = torch.empty(0, dtype=torch.long) if known is None else known.rows
    labels = predictions[at].to(dtype)
    if known is not None:
        labels = write_known(labels, Known(torch.arange(len(at)), known.targets))
    size = len(predictions if rows is None else rows)
    outs = {s: predictions.new_empty(size, width, dtype=dtype) for s in settings}

    for source in dict.fromkeys((s.known_weight, s.residuals) for s in settings):
        group = [s for s in outs if (s.known_weight, s.residuals) == source]
        depths = list(dict.fromkeys((s.eps, s.max_hops) for s in group))
        known_weight, residuals = source
        weights = predictions.new_ones(len(predictions), 1, dtype=dtype)
        weights[at] = known_weight
        totals = graph.smooth(weights, depths, rows, 'known weights')
        for start in range(0, width, graph.max_columns):
            part = slice(start, start + graph.max_columns)
            own = predictions[:, part]
            values = own.to(dtype, copy=True)
            values[at] = labels[:, part]
            values = values.sub_(own) if residuals else values
            values[at] *= known_weight
            sums = graph.smooth(values, depths, rows, ('predictions', start))
            for setting in group:
                depth = depths.index((setting.eps, setting.max_hops))
                out, total = sums[depth], totals[depth]
                if setting.alpha:
                    out = out.lerp(values[wanted], setting.alpha)
                    total = total.lerp(weights[wanted], setting.alpha)
                torch.div(out, total, out=outs[setting][:, part])
                if residuals:
                    outs[setting][:, part] += own[wanted]

    for out in outs.values():
        KINDS[kind].clip_(out)
    return [outs[setting] for setting in settings]
