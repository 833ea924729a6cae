"""The one map from a table of any units to columns that a model trains well on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...graph.lazy import BLOCK_ENTRIES, Matrix, SparseRows
from ...storage.encoding import stored
from .projection import leading_directions, sample_rows
from .reader import RowReader, take_rows
from .robust import RobustScaling
from .words import BagOfWords

# The directions that a bag of words keeps.
COMPONENTS = 128
# Medians come from a sample of about this many entries, and of so many rows.
_SAMPLE_ENTRIES = 2**22
_SAMPLE_ROWS = 4096, 16_384


@stored('scaling')
@dataclass(frozen=True, eq=False)
class Scaling:
    """A fitted map of single rows. Its steps are optional, and in this order.

    The first step treats each column by its kind. It returns the scaled tabular
    columns, then the bag of words, then flags for missing values.

    Attributes:
        tabular: The columns that are no words.
        robust: Scales those.
        words: Weights and projects the others.
        flagged: One of each set of columns that miss the same rows.
        fill: Stands in for missing values.
        weights: Multiply the columns, after which rows get length 1.
        mean: Is subtracted.
        factor: Multiplies the columns.
        basis: Is projected on.
        rooted: Marks shares, whose roots are taken first so that small ones count.
    """

    tabular: Tensor | None = None
    robust: RobustScaling | None = None
    words: BagOfWords | None = None
    flagged: Tensor | None = None
    fill: Tensor | None = None
    weights: Tensor | None = None
    mean: Tensor | None = None
    factor: Tensor | None = None
    basis: Tensor | None = None
    rooted: Tensor | None = None

    @classmethod
    def by_kind(
        cls,
        x: Matrix,
        components: int | None = COMPONENTS,
        seed: int = 0,
        keep_total: bool = True,
    ) -> Self:
        """Makes centred float32 columns with a deviation near 1.

        Args:
            x: The table.
            components: The most directions that a bag of words keeps, or ``None``.
            seed: Picks the sample of rows.
            keep_total: Whether a bag of words gets a column for each row's total.
        """
        words = BagOfWords.fit(x, components, seed, keep_total)
        is_tabular = torch.ones(x.shape[1], dtype=torch.bool)
        if words is not None:
            is_tabular[words.columns] = False
        tabular = is_tabular.nonzero()[:, 0]
        spread, flagged = _scan(x, tabular)
        limit = int(np.clip(_SAMPLE_ENTRIES // max(len(tabular), 1), *_SAMPLE_ROWS))
        blocks = _blocks(x, sample_rows(len(x), limit, seed))
        sample = torch.cat([_columns(block, tabular) for block in blocks])
        return cls(tabular, RobustScaling.fit(sample, spread), words, flagged)

    @classmethod
    def unit_rows(cls, x: RowReader) -> Self:
        """Gives rows length 1 and centres them. As in IDF, rare words weigh more."""
        mean, variance = x.moments()
        units = cls(fill=mean, weights=variance.pow(-0.25).where(variance > 0, 0))
        return replace(units, mean=x.map(units).moments()[0])

    @classmethod
    def fit_overall(cls, x: RowReader) -> Self:
        """Centres ``x`` and gives its rows a mean squared length of 1."""
        mean, variance = x.moments()
        return cls(mean=mean, factor=variance.sum().rsqrt().nan_to_num(posinf=1))

    @property
    def is_centred(self) -> bool:
        return self.robust is not None or self.mean is not None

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

    def width(self, given: int = 0) -> int:
        """The number of columns that come out, where ``given`` go in."""
        if self.basis is not None:
            return self.basis.size(1)
        if self.tabular is None or self.flagged is None:
            return given
        words = 0 if self.words is None else self.words.width
        return len(self.tabular) + words + len(self.flagged)

    def without_total(self, columns: Tensor) -> Tensor:
        """Those of the result's columns that are not the total of its words.

        The length of a text is no topic, and its outliers would rule a similarity.
        """
        if self.tabular is None or self.words is None or self.words.total is None:
            return columns
        return columns[columns != len(self.tabular) + self.words.width - 1]

    def labels(self, names: list[str]) -> list[str]:
        """The names of the columns that come out, from those that go in."""
        if self.basis is not None:
            return [f'component{i}' for i in range(self.basis.size(1))]
        if self.tabular is None or self.flagged is None:
            return names
        words = [] if self.words is None else self.words.labels(names)
        flags = [f'missing({names[i]})' for i in self.flagged.tolist()]
        return [names[i] for i in self.tabular.tolist()] + words + flags

    def transform(self, x: Matrix, keep_missing: bool = False) -> Tensor:
        """Maps a whole table to float32, a block of rows at a time."""
        out = torch.empty(len(x), self.width(x.shape[1]), dtype=torch.float32)
        start = 0
        for block in _blocks(x, torch.arange(len(x))):
            out[start : start + block.shape[0]] = self(block, keep_missing)
            start += block.shape[0]
        return out

    def __call__(self, x: Tensor | csr_array, keep_missing: bool = False) -> Tensor:
        """Maps rows. Missing values can stay NaN where no step mixes the columns."""
        keep_missing &= self.weights is None and self.basis is None
        x = self._by_kind(x, keep_missing)
        if self.rooted is not None:
            x = x.abs().sqrt_().where(self.rooted, x)
        if self.fill is not None and not keep_missing and x.sum().isnan():
            x = x.where(~x.isnan(), self.fill.to(x))
        if self.weights is not None:
            x = x * self.weights.to(x)
            x /= x.norm(dim=1, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
        if self.mean is not None:
            x = x - self.mean.to(x)
            x = (x if self.factor is None else x.mul_(self.factor.to(x))).float()
        return x if self.basis is None else x.float() @ self.basis

    def _by_kind(self, x: Tensor | csr_array, keep_missing: bool) -> Tensor:
        if self.robust is None or self.tabular is None or self.flagged is None:
            return x if isinstance(x, Tensor) else torch.from_numpy(x.toarray())
        scaled = self.robust(_columns(x, self.tabular))
        parts = [scaled if keep_missing else scaled.nan_to_num_()]
        if self.words is not None:
            parts.append(self.words(x))
        if len(self.flagged):
            parts.append(_columns(x, self.flagged).isnan())
        return torch.cat(parts, dim=1) if len(parts) > 1 else scaled


def _blocks(x: Matrix, rows: Tensor) -> Iterator[Tensor | csr_array]:
    """Some rows, in parts that take little memory. Sparse ones stay sparse."""
    if isinstance(x, SparseRows):
        return (x.take(part).matrix for part in rows.split(_SAMPLE_ROWS[0]))
    parts = rows.split(BLOCK_ENTRIES // max(x.shape[1], 1) + 1)
    return (take_rows(x, part) for part in parts)


def _columns(x: Tensor | csr_array, columns: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        return torch.from_numpy(x[:, columns.numpy()].toarray())
    return x if len(columns) == x.size(1) else x[:, columns]


def _scan(x: Matrix, tabular: Tensor) -> tuple[Tensor, Tensor]:
    """What a sample could miss: the tabular columns' ranges, and those to flag."""
    low = torch.full((len(tabular),), torch.inf, dtype=torch.double)
    high = -low
    missing = torch.zeros(x.shape[1], dtype=torch.long)
    pattern = torch.zeros_like(missing)  # A hash of the rows that each column misses.
    generator = torch.Generator().manual_seed(0)
    for block in _blocks(x, torch.arange(len(x))) if len(x) else ():
        values = _columns(block, tabular)
        if np.isnan(float(block.sum())):
            cells = (
                block.isnan().numpy() if isinstance(block, Tensor) else block != block
            )
            row, column = (torch.from_numpy(part).long() for part in cells.nonzero())
            keys = torch.randint(2**40, (block.shape[0],), generator=generator)
            missing += column.bincount(minlength=len(missing))
            pattern.index_add_(0, column, keys[row])
        low = low.minimum(values.nan_to_num(torch.inf).amin(dim=0))
        high = high.maximum(values.nan_to_num(-torch.inf).amax(dim=0))
    gapped = ((missing > 0) & (missing < len(x))).nonzero()[:, 0]
    first = np.unique(pattern[gapped].numpy(), return_index=True)[1]
    flagged = gapped[np.sort(first)]
    # Words are too many to flag one by one.
    is_word = ~torch.isin(flagged, tabular)
    return (high - low).clamp(min=0), flagged[~is_word | (is_word.cumsum(0) == 1)]
