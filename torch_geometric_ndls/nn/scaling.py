"""The statistics that bring features of any unit to a common scale."""

import torch
from torch import Tensor


def column_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and scale, which is its deviation.

    Of the columns that are mostly 0, the rarer half is scaled as if it were as common
    as their median, so that rare words are not blown up.
    """
    if len(x) == 0:
        return x.new_zeros(x.size(1)), x.new_ones(x.size(1))
    scale, mean = torch.std_mean(x, dim=0, correction=0)
    count = x.count_nonzero(dim=0)
    varies = x.amax(dim=0) > x.amin(dim=0)
    unseen = 1.0
    if (sparse := varies & (count < len(x) / 2)).any():
        scale *= (count[sparse].median() / count).clamp(min=1).sqrt()
        unseen = float(scale[sparse].median())
    return mean, scale.where(varies, mean.abs().where(mean != 0, unseen))
