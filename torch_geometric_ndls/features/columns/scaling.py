"""Maps features of any scale to ones that a model on rows trains well on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ...graph.lazy import Matrix
from .inputs import LEAST_WORDS, InputStage
from .projection import leading_directions
from .reader import RowReader

SCALINGS = ('rows', 'columns', None)


@dataclass(frozen=True, eq=False)
class RowScaling:
    """A fitted map of single rows. Its steps are optional, and in this order.

    Attributes:
        stage: Scales each column by its kind, and flags missing values.
        fill: Stands in for missing values.
        weights: Multiply the columns, after which rows get length 1.
        mean: Is subtracted.
        factor: Multiplies the columns.
        basis: Is projected on.
    """

    stage: InputStage | None = None
    fill: Tensor | None = None
    weights: Tensor | None = None
    mean: Tensor | None = None
    factor: Tensor | None = None
    basis: Tensor | None = None

    @classmethod
    def fit(cls, x: Matrix, kind: str | None, seed: int) -> Self:
        """One of ``SCALINGS``."""
        rows = RowReader.of(x)
        if kind == 'columns' and not _is_bag_of_shares(rows):
            return cls(InputStage().fit(x, None, seed))
        mean, variance = rows.moments()
        if kind == 'columns':
            return cls(None, mean, None, mean, variance.rsqrt().where(variance > 0, 0))
        if kind is None:
            return cls(fill=mean)
        # Like IDF, this lets rare words count for more.
        units = cls(fill=mean, weights=variance.pow(-0.25).where(variance > 0, 0))
        return replace(units, mean=rows.map(units).moments()[0])

    @classmethod
    def fit_overall(cls, x: RowReader) -> Self:
        """Centres ``x`` and gives its rows a mean squared length of 1."""
        mean, variance = x.moments()
        return cls(mean=mean, factor=variance.sum().rsqrt().nan_to_num(posinf=1))

    @property
    def is_centred(self) -> bool:
        return self.stage is not None or self.mean is not None

    def onto_components(
        self, sample: Tensor, count: int, seed: int, stretch: bool = False
    ) -> Self:
        """Adds a projection on the leading directions of some scaled rows.

        Of smoothed rows, those are the directions in which neighbours agree. To
        ``stretch`` each by the root of its singular value lets a model with weight
        decay lean on them.
        """
        values, basis = leading_directions(sample.float().numpy(), count, seed)
        return replace(self, basis=basis * values.sqrt() if stretch else basis)

    def __call__(self, x: Tensor, keep_missing: bool = False) -> Tensor:
        """Maps rows. Missing values can stay NaN where no step mixes the columns."""
        keep_missing &= self.weights is None and self.basis is None
        if self.stage is not None:
            x = self.stage(x, keep_missing)
        if self.fill is not None and not keep_missing and x.sum().isnan():
            x = x.where(~x.isnan(), self.fill.to(x))
        if self.weights is not None:
            x = x * self.weights.to(x)
            x /= x.norm(dim=1, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
        if self.mean is not None:
            x = x - self.mean.to(x)
            x = (x if self.factor is None else x.mul_(self.factor.to(x))).float()
        return x if self.basis is None else x.float() @ self.basis


def _is_bag_of_shares(rows: RowReader) -> bool:
    """Whether the columns are many, and from 0 to 1, so that none has an outlier."""
    is_bounded = (batch.min() >= 0 and batch.max() <= 1 for batch in rows.batches())
    return rows.width > 2 * LEAST_WORDS and all(is_bounded)
