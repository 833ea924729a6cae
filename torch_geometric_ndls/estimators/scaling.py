"""Maps features of any scale to ones that a network trains well on."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from ..utils.seeding import seeded
from .rows import Rows

SCALINGS = ('rows', 'columns', None)
OVERSAMPLING = 32  # Spare directions make a randomised SVD's leading ones accurate.


@dataclass(frozen=True, eq=False)
class Scaling:
    """A fitted map of rows. Its steps, all but centring optional, are in this order.

    Attributes:
        weights: Multiply the columns, after which rows get length 1.
        mean: Is subtracted.
        factor: Multiplies the columns.
        basis: Is projected on.
    """

    weights: Tensor | None
    mean: Tensor
    factor: Tensor | None = None
    basis: Tensor | None = None

    @classmethod
    def fit(cls, x: Rows, kind: str) -> Self:
        """Centres ``x``, with ``'rows'`` of length 1 or ``'columns'`` of variance 1."""
        mean, variance = x.moments()
        factor = variance.rsqrt().where(variance > 0, 0)
        if kind == 'columns':
            return cls(None, mean, factor)
        weights = factor.sqrt()  # Like IDF, this lets rare words count for more.
        units = replace(x, transform=partial(_to_unit, weights=weights))
        return cls(weights, units.moments()[0])

    @classmethod
    def fit_overall(cls, x: Rows) -> Self:
        """Centres ``x`` and gives its rows a mean squared length of 1."""
        mean, variance = x.moments()
        return cls(None, mean, variance.sum().rsqrt().nan_to_num(posinf=1))

    def onto_components(self, smoothed: Tensor, count: int, seed: int) -> Self:
        """Adds a projection on the leading directions of some smoothed, scaled rows.

        Those are the directions in which neighbours agree, and finding them takes no
        label. Stretching each by the root of its singular value lets a model with
        weight decay lean on them.
        """
        with seeded(seed):
            rank = min(count + OVERSAMPLING, *smoothed.shape)
            _, values, vectors = torch.svd_lowrank(smoothed, rank, niter=3)
        return replace(self, basis=(vectors * values.sqrt())[:, :count].contiguous())

    def __call__(self, x: Tensor) -> Tensor:
        x = x if self.weights is None else _to_unit(x, self.weights)
        x = x - self.mean.to(x)
        x = (x if self.factor is None else x.mul_(self.factor.to(x))).float()
        return x if self.basis is None else x @ self.basis


def _to_unit(x: Tensor, weights: Tensor) -> Tensor:
    x = x * weights.to(x)
    return x.div_(x.norm(dim=1, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny))
