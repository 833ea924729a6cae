"""The statistics that bring features of any unit to a common scale."""

import torch
from torch import Tensor


def column_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and scale.

    The scale is the deviation, but at least that of the median column, so that rare
    words and near-constant columns are not blown up.
    """
    if len(x) == 0:
        return x.new_zeros(x.size(1)), x.new_ones(x.size(1))
    deviation, mean = torch.std_mean(x, dim=0, correction=0)
    varying = deviation[deviation > 0]
    return mean, deviation.clamp(min=float(varying.median()) if len(varying) else 1.0)
