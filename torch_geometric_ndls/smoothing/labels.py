"""NDLS-L: smooths a model's predictions, with known labels as further sources."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..utils.metrics import UNSEEN_CLASS, Kind, indicators
from .smoother import Smoother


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


@dataclass(frozen=True, eq=False)
class LabelSmoother:
    """Takes weighted means of the predictions of all nodes of one type.

    Attributes:
        smoother: The operator of that type.
        kind: The kind of labels, which says what a valid prediction is.
        hops: Gives the LSI for an ``eps`` and a cap, where the caller has them
            already. By default the smoother finds them.
    """

    smoother: Smoother
    kind: Kind
    hops: Callable[[float, int], Tensor] | None = None

    def smooth(
        self,
        setting: LabelSmoothing,
        predictions: Tensor,
        known: Known | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        """The smoothed predictions of ``rows``, by default of all nodes."""
        return next(self.smooth_many([setting], predictions, known, rows))[1]

    def smooth_many(
        self,
        settings: Sequence[LabelSmoothing],
        predictions: Tensor,
        known: Known | None = None,
        rows: Tensor | None = None,
    ) -> Iterator[tuple[LabelSmoothing, Tensor]]:
        """Yields each setting's result. Depths and ``alpha`` share a propagation."""
        hops, wanted = self._find_hops(settings), slice(None) if rows is None else rows
        informed = predictions if known is None else write_known(predictions, known)
        for source in dict.fromkeys((s.known_weight, s.residuals) for s in settings):
            group = [s for s in settings if (s.known_weight, s.residuals) == source]
            known_weight, residuals = source
            weights = predictions.new_ones(len(predictions), 1)
            values = informed - predictions if residuals else informed
            if known is not None and known_weight != 1:
                weights[known.rows] = known_weight
                values = values * weights

            depths = list(dict.fromkeys((s.eps, s.max_hops) for s in group))
            sums, totals = (
                self.smoother.smooth_many(x, [hops[d] for d in depths], rows=rows)
                for x in (values, weights)
            )
            for setting in group:
                at, alpha = depths.index((setting.eps, setting.max_hops)), setting.alpha
                out = sums[at].lerp(values[wanted], alpha)
                out /= totals[at].lerp(weights[wanted], alpha)
                if residuals:
                    out += predictions[wanted]
                yield setting, self._make_valid(out)

    def _find_hops(
        self, settings: Sequence[LabelSmoothing]
    ) -> dict[tuple[float, int], Tensor]:
        depths = {(setting.eps, setting.max_hops) for setting in settings}
        if self.hops is not None:
            return {depth: self.hops(*depth) for depth in depths}
        all_eps = sorted({eps for eps, _ in depths})
        found = self.smoother.hops_many(all_eps, max(cap for _, cap in depths))
        return {
            (eps, cap): found[all_eps.index(eps)].clamp(max=cap) for eps, cap in depths
        }

    def _make_valid(self, out: Tensor) -> Tensor:
        if self.kind == 'regression':
            return out
        out.clamp_(0, 1)
        if self.kind == 'multiclass':
            out /= out.sum(dim=1, keepdim=True).clamp_(min=torch.finfo(out.dtype).tiny)
        return out
