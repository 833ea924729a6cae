"""Brings tabular columns of any unit to a common scale, whatever their outliers."""

from typing import Self

import torch
from torch import Tensor

from .projection import Fitted

# Scaled values grow linearly up to about KNEE, then as a logarithm up to BOUND.
KNEE, BOUND = 4.0, 12.0
MAD_TO_DEVIATION = 1.4826
# How far the last step may stretch or shrink a column, so that neither a rare flag is
# blown up nor the other values of a column with a sentinel are squashed.
_FACTORS = 0.5, 3.0
# From this width on, columns are taken for an embedding, whose relative scales have a
# meaning. They are kept, up to this factor from the typical one.
_EMBEDDING_WIDTH, _EMBEDDING_SPREAD = 64, 2.0


class RobustScaling(Fitted):
    """Centres columns and gives them a deviation near 1. NaN stays NaN.

    The centre and the unit are medians, in which a value that ``n`` rows share counts
    as ``sqrt(n)`` rows. So neither outliers nor a sentinel in most rows move them. A
    column that was constant in :meth:`fit` comes out as 0.
    """

    median: Tensor
    gain: Tensor
    mean: Tensor
    factor: Tensor

    def __init__(self) -> None:
        super().__init__('median', 'gain', 'mean', 'factor')

    def fit(self, x: Tensor, spread: Tensor | None = None) -> Self:
        """Fits to some rows. ``spread`` is the unit where only other rows vary."""
        columns = x.T.double().contiguous()
        ordered = columns.nan_to_num(torch.inf).sort(dim=1).values
        ties = torch.searchsorted(ordered, ordered, right=True)
        ties -= torch.searchsorted(ordered, ordered)
        weights = ties.rsqrt() * ordered.isfinite()
        median = _weighted_median(ordered, weights)

        distance, order = (ordered - median[:, None]).abs().sort(dim=1)
        unit = _weighted_median(distance, weights.gather(1, order) * (distance > 0))
        unit = unit if spread is None else unit.where(unit > 0, spread)
        gain = (MAD_TO_DEVIATION * unit).reciprocal().where(unit > 0, 0)
        self.median, self.gain = median, gain

        bounded = self._bound(x)
        self.mean = bounded.nanmean(dim=0).nan_to_num()
        deviation = (bounded - self.mean).square().nanmean(dim=0).sqrt().nan_to_num()
        self.factor = deviation.reciprocal().clamp(*_FACTORS)
        if (unit > 0).sum() >= _EMBEDDING_WIDTH:
            relative = (unit / unit[unit > 0].median()).float()
            self.factor *= relative.clamp(1 / _EMBEDDING_SPREAD, _EMBEDDING_SPREAD)
        return self

    def forward(self, x: Tensor) -> Tensor:
        """The scaled rows, as float32."""
        return self._bound(x).sub_(self.mean).mul_(self.factor)

    def _bound(self, x: Tensor) -> Tensor:
        # In the input's precision, since the median may dwarf the spread.
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        z = (x - self.median.to(x)).mul_(self.gain.to(x) / KNEE).float()
        size = z.abs().clamp_(max=1e6)
        asinh = size.square().add_(1).sqrt_().add_(size).log_()  # torch's is slow.
        return asinh.mul_(KNEE).clamp_(max=BOUND).copysign_(z)


def _weighted_median(ordered: Tensor, weights: Tensor) -> Tensor:
    """Of each sorted row, or 0 where it has no weight."""
    if ordered.size(1) == 0:
        return ordered.new_zeros(len(ordered))
    below = weights.cumsum(dim=1)
    middle = torch.searchsorted(below, below[:, -1:] / 2)
    return ordered.gather(1, middle)[:, 0].where(below[:, -1] > 0, 0)
