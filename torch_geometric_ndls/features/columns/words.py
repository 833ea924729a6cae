"""Weights and projects the mostly empty columns of a table, as a bag of words."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array, vstack
from sklearn.utils.sparsefuncs_fast import inplace_csr_row_normalize_l2
from torch import Tensor
from torch.nn.functional import embedding_bag

from ...graph.lazy import Matrix, SparseRows, row_blocks
from ...storage.encoding import stored
from .projection import OVERSAMPLING, leading_directions, sample_rows
from .reader import take_rows
from .robust import RobustScaling

# This many columns that are mostly 0 make a bag of words.
LEAST_WORDS = 64
# The rows from which directions are found.
_SAMPLE_ROWS = 8192
# Rows that were normalised have totals that differ by less than this share.
_ROUNDING = 1e-2


@stored('bag_of_words')
@dataclass(frozen=True, eq=False)
class BagOfWords:
    """Maps some columns to centred TF-IDF rows, and keeps each row's total.

    The directions keep their relative scales, since giving each a variance of 1 would
    blow noise up. Rows stay sparse up to the projection.

    Attributes:
        columns: Where the words are in the table.
        unit: Each word's usual count. Counts grow as a logarithm, in that unit.
        idf: Each word's weight, after which rows get length 1.
        mean: Is subtracted from those rows.
        gain: Gives the result a mean square of 1.
        basis: The leading directions, if the rows are projected.
        total: Scales the row's sum, which rows of length 1 have lost.
    """

    columns: Tensor
    unit: Tensor
    idf: Tensor
    mean: Tensor
    gain: float = 1.0
    basis: Tensor | None = None
    total: RobustScaling | None = None

    @classmethod
    def fit(
        cls, x: Matrix, components: int | None, seed: int, keep_total: bool = True
    ) -> Self | None:
        """Finds the words among the columns of a table, if it has enough of them."""
        if (is_sparse := find_sparse_columns(x)) is None:
            return None
        count, log_sum, not_ones = np.zeros((3, x.shape[1]))
        for block in sparse_blocks(x, torch.arange(len(x))):
            count += np.bincount(block.indices, minlength=len(count))
            log_sum += np.bincount(block.indices, np.log(abs(block.data)), len(count))
            not_ones += np.bincount(block.indices, block.data != 1, len(count))
        is_common_word = (not_ones == 0) & (count < len(x))
        columns = torch.from_numpy(is_common_word | is_sparse.numpy()).nonzero()[:, 0]
        counts = torch.from_numpy(count)[columns]
        unit = (torch.from_numpy(log_sum)[columns] / counts.clamp(min=1)).exp().float()
        idf = (len(x) / counts).log().add(1).where(counts > 0, 0).float()
        words = cls(columns, unit, idf, torch.zeros(()))

        rows = sample_rows(len(x), _SAMPLE_ROWS, seed)
        sample = vstack(list(sparse_blocks(x, rows)), 'csr')[:, columns.numpy()]
        width = min(len(columns), components or len(columns))
        total = _fit_total(sample, width) if keep_total else None
        sample = words._weigh(sample)
        mean = torch.from_numpy(sample.mean(axis=0)).float()
        basis = None
        variance = float((sample.data**2).sum() / len(rows) - mean @ mean) / len(mean)
        if components is not None and len(columns) > components:
            basis, variance = _principal_directions(sample, components, seed)
        gain = variance**-0.5 if variance > 0 else 1.0
        return replace(words, mean=mean, gain=gain, basis=basis, total=total)

    def labels(self, names: list[str]) -> list[str]:
        """The names of the result's columns, from those of the table."""
        if self.basis is None:
            words = [names[i] for i in self.columns.tolist()]
        else:
            words = [f'topic{i}' for i in range(self.basis.size(1))]
        return words if self.total is None else [*words, 'total']

    @property
    def width(self) -> int:
        words = len(self.columns) if self.basis is None else self.basis.size(1)
        return words + (self.total is not None)

    def __call__(self, x: Tensor | csr_array) -> Tensor:
        """Maps rows of the whole table. A missing word counts as absent."""
        counts = as_sparse(x)
        if len(self.columns) < counts.shape[1]:
            counts = counts[:, self.columns.numpy()]
        rows = self._weigh(counts)
        if self.basis is None:
            out = torch.from_numpy(rows.toarray()).sub_(self.mean)
        else:
            arrays = rows.indices, rows.indptr[:-1], rows.data
            words, starts, weights = map(torch.from_numpy, arrays)
            # Twice as fast as SciPy's product.
            out = embedding_bag(
                words,
                self.basis,
                starts,
                mode='sum',
                per_sample_weights=weights,
            )
            out -= self.mean @ self.basis
        out *= self.gain
        if self.total is None:
            return out
        return torch.cat([out, self.total(_totals(counts))], dim=1)

    def _weigh(self, counts: csr_array) -> csr_array:
        unit, idf = (
            each.numpy().take(counts.indices) for each in (self.unit, self.idf)
        )
        values = np.copysign(np.log1p(abs(counts.data) / unit) * idf, counts.data)
        rows = csr_array(
            (values, counts.indices, counts.indptr), counts.shape, np.float32
        )
        inplace_csr_row_normalize_l2(rows)
        return rows


def find_sparse_columns(x: Matrix) -> Tensor | None:
    """Marks the columns that are mostly 0, if they are enough for a bag of words."""
    if x.shape[1] < LEAST_WORDS:
        return None
    if isinstance(x, SparseRows):
        count = torch.from_numpy(x.matrix.indices).bincount(minlength=x.shape[1])
    else:
        blocks = (take_rows(x, rows).bool().sum(dim=0) for rows in row_blocks(x))
        count = sum(blocks, torch.zeros(x.shape[1], dtype=torch.long))
    is_sparse = 2 * count < len(x)
    return is_sparse if (is_sparse & (count > 0)).sum() >= LEAST_WORDS else None


def as_sparse(x: Tensor | csr_array) -> csr_array:
    """Rows as a new sparse matrix, which lists neither zeros nor NaN."""
    if isinstance(x, Tensor):
        dense = x.numpy()
        places = np.flatnonzero(dense != 0)
        row_starts = np.arange(len(x) + 1) * x.size(1)
        starts = np.searchsorted(places, row_starts)
        columns = places - row_starts[:-1].repeat(np.diff(starts))
        rows = csr_array((dense.take(places), columns, starts), dense.shape)
    else:
        rows = x.copy()
        rows.sum_duplicates()
    torch.from_numpy(rows.data).nan_to_num_()
    rows.eliminate_zeros()
    return rows


def sparse_blocks(x: Matrix, rows: Tensor) -> Iterator[csr_array]:
    """Some rows as sparse matrices, a part at a time."""
    if isinstance(x, SparseRows):
        yield as_sparse(x.take(rows).matrix)
    else:
        for part in rows.split(len(row_blocks(x)[0])):
            yield as_sparse(take_rows(x, part))


def _totals(counts: csr_array) -> Tensor:
    return torch.from_numpy(counts.sum(axis=1, dtype=np.float64))[:, None]


def _fit_total(counts: csr_array, width: int) -> RobustScaling:
    """Among words that are there or not, the total is one column like any other.

    The more the rows' typical amounts differ, the more of the table is in their totals.
    Where they differ by a factor of e, it weighs as much as the other columns together.
    """
    total = RobustScaling.fit(_totals(counts), precision=_ROUNDING)
    sizes = np.diff(counts.indptr)
    amounts = abs(counts).sum(axis=1)[sizes > 0] / sizes[sizes > 0]
    spread = float(np.log(amounts).std()) if len(amounts) else 0
    weight = max(min(spread, 1) * width**0.5, 1)
    return replace(total, factor=total.factor * weight)


def _principal_directions(
    rows: csr_array, count: int, seed: int
) -> tuple[Tensor, float]:
    """The directions of greatest variance, and their mean variance.

    Centring would make the rows dense, so it waits until they are in a small space.
    """
    space = leading_directions(rows, count + OVERSAMPLING, seed)[1]
    places = torch.from_numpy(rows @ space.numpy())
    variance, rotation = torch.linalg.eigh(places.double().T.cov(correction=0))
    basis = space @ rotation[:, -count:].flip(1).float()
    return basis, float(variance[-count:].mean())
