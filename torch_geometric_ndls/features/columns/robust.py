"""Brings tabular columns of any unit to a common scale, whatever their outliers."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...storage.encoding import stored

# Scaled values grow linearly up to about KNEE and as a logarithm up to BOUND. Beyond
# it they grow as the logarithm of that, so that no outlier swamps a mean.
KNEE = 4.0
BOUND = 12.0
MAD_TO_DEVIATION = 1.4826
# How far the last step may stretch or shrink a column, so that neither a rare flag is
# blown up nor the other values of a column with a sentinel are squashed.
_FACTORS = 0.5, 3.0
# From this width on, columns are taken for an embedding, whose relative scales have a
# meaning. They are kept, up to this factor from the typical one.
_EMBEDDING_WIDTH = 64
_EMBEDDING_SPREAD = 2.0
# The most gaps between clusters that are narrowed, and what each keeps, as a share of
# the range that the clusters cover.
_MAX_GAPS = 8
_GAP_SHARE = 0.25
# The share of the rows at either end of a column that are too few to be a cluster.
_TAIL_SHARE = 0.01


@stored('robust_scaling')
@dataclass(frozen=True, eq=False)
class RobustScaling:
    """Centres columns and gives them a deviation near 1. NaN stays NaN.

    The centre and the unit are medians, in which a value that ``n`` rows share counts
    as ``sqrt(n)`` rows. So neither outliers nor a sentinel in most rows move them. Each
    column's map is strictly rising, unless the column was constant: that becomes 0.

    Attributes:
        median: Is subtracted first.
        gain: Multiplies the result, before large values are compressed.
        mean: Is subtracted after that.
        factor: Multiplies the result.
        gaps: For columns with distant clusters, the ends of the gaps between them over
            the nearer places that those ends are moved to before all else.
        tail: The weight of what lies beyond ``BOUND``.
    """

    median: Tensor
    gain: Tensor
    mean: Tensor
    factor: Tensor
    gaps: dict[int, Tensor] = field(default_factory=dict)
    tail: float = 1.0

    @classmethod
    def fit(cls, x: Tensor, spread: Tensor | None = None, precision: float = 0) -> Self:
        """Fits to some rows.

        Args:
            x: The rows.
            spread: The unit of columns in which only other rows vary.
            precision: Differences below this share of a column's greatest value are
                rounding errors, and are not scaled up.
        """
        columns = x.T.double().contiguous()
        ordered = columns.nan_to_num(torch.inf).sort(dim=1).values
        gaps = {} if precision else _find_gaps(ordered)
        ordered = _narrow_gaps(ordered.T, gaps).T.contiguous()
        ties = torch.searchsorted(ordered, ordered, right=True)
        ties -= torch.searchsorted(ordered, ordered)
        weights = ties.rsqrt() * ordered.isfinite()
        median = _weighted_median(ordered, weights)
        distance, order = (ordered - median[:, None]).abs().sort(dim=1)
        unit = _weighted_median(distance, weights.gather(1, order) * (distance > 0))
        if spread is not None:
            unit = unit.where(unit > 0, spread)
        if precision:
            unit = unit.maximum(precision * median.abs())
        gain = (MAD_TO_DEVIATION * unit).reciprocal().where(unit > 0, 0)

        bounded = cls(median, gain, torch.zeros(()), torch.ones(()), gaps)(x)
        mean = bounded.nanmean(dim=0).nan_to_num()
        deviation = (bounded - mean).square().nanmean(dim=0).sqrt().nan_to_num()
        factor = deviation.reciprocal().clamp(*_FACTORS)
        if (unit > 0).sum() >= _EMBEDDING_WIDTH:
            relative = (unit / unit[unit > 0].median()).float()
            factor *= relative.clamp(1 / _EMBEDDING_SPREAD, _EMBEDDING_SPREAD)
        return cls(median, gain, mean, factor, gaps)

    def with_columns(self, columns: Tensor, other: 'RobustScaling') -> Self:
        """A copy that scales these columns as ``other`` scales its own."""
        changed = {
            name: getattr(self, name).index_copy(0, columns, getattr(other, name))
            for name in ('median', 'gain', 'mean', 'factor')
        }
        gaps = {int(columns[place]): gap for place, gap in other.gaps.items()}
        return replace(self, gaps=self.gaps | gaps, **changed)

    def __call__(self, x: Tensor) -> Tensor:
        """The scaled rows, as float32."""
        # In the input's precision, since the median may dwarf the spread.
        x = _narrow_gaps(x.to(torch.promote_types(x.dtype, torch.float32)), self.gaps)
        z = (x - self.median.to(x)).mul_(self.gain.to(x) / KNEE).float()
        size = z.abs().clamp_(max=torch.finfo(z.dtype).max / 4)
        # This is asinh, at which torch is several times slower.
        out = size.hypot(size.new_ones(())).add_(size).log_().mul_(KNEE)
        if (is_far := out > BOUND).any():
            out[is_far] = BOUND + self.tail * (out[is_far] - BOUND).log1p()
        return out.copysign_(z).sub_(self.mean).mul_(self.factor)


def _find_gaps(ordered: Tensor) -> dict[int, Tensor]:
    """The gaps that are wider than all the close values of their column together."""
    if ordered.size(1) <= 2 * _MAX_GAPS:
        return {}
    count = ordered.isfinite().sum(dim=1, keepdim=True)
    place = torch.arange(1, ordered.size(1))
    is_inner = (place > _TAIL_SHARE * count) & (place < (1 - _TAIL_SHARE) * count)
    steps = ordered.diff(dim=1).where(is_inner, 0)
    widest = steps.topk(_MAX_GAPS, dim=1)
    close = steps.scatter(1, widest.indices, 0).sum(dim=1, keepdim=True)
    # A few distinct values are no clusters.
    has_many = steps.count_nonzero(dim=1)[:, None] > 2 * _MAX_GAPS
    is_gap = (widest.values > close) & has_many
    gaps = {}
    for column in is_gap.any(dim=1).nonzero()[:, 0].tolist():
        starts = widest.indices[column, is_gap[column]].sort().values
        ends = ordered[column, torch.stack([starts, starts + 1], dim=1).flatten()]
        lengths = ends.diff()
        lengths[::2] = _GAP_SHARE * steps[column].index_fill(0, starts, 0).sum()
        places = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        gaps[column] = torch.stack([ends, places])
    return gaps


def _narrow_gaps(x: Tensor, gaps: dict[int, Tensor]) -> Tensor:
    x = x.clone() if gaps else x
    for column, (ends, places) in gaps.items():
        values = x[:, column].double()
        inside = values.clamp(ends[0], ends[-1])
        moved = np.interp(inside.numpy(), ends.numpy(), places.numpy())
        x[:, column] = values - inside + torch.from_numpy(moved)
    return x


def _weighted_median(ordered: Tensor, weights: Tensor) -> Tensor:
    """Of each sorted row, or 0 where it has no weight."""
    if ordered.size(1) == 0:
        return ordered.new_zeros(len(ordered))
    below = weights.cumsum(dim=1)
    middle = torch.searchsorted(below, below[:, -1:] / 2)
    return ordered.gather(1, middle)[:, 0].where(below[:, -1] > 0, 0)
