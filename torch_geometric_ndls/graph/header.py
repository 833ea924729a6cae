"""What a model remembers of one table, in order to read others like it."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from ..storage.encoding import stored
from .cells import (
    DATE_PARTS,
    encode_categories,
    encode_dates,
    find_categories,
    holds_dates,
)
from .containers import EXACT_IN_DOUBLE, read_container
from .features import check_finite, check_shape, float_dtype, read_matrix, read_sparse
from .lazy import ComputedRows, LazyRows, Matrix, SparseRows, as_lazy

# Sparse features with more entries than this, 256 MB of floats, are not made dense.
MAX_DENSE_ENTRIES = 2**26
# At this many deviations from 0, float32 still has 4,096 steps in a deviation.
_MOST_DEVIATIONS = 2**11
_HUGE = EXACT_IN_DOUBLE // 2


@stored('header')
@dataclass(frozen=True)
class Header:
    """The columns of a table such as ``x`` or ``edge_attr``.

    Attributes:
        width: Their number once they are read: first the columns of numbers, then
            those made of dates, and then those made of categories.
        names: Their names in the table, if it had any.
        origins: By position, what is subtracted from the columns of integers that are
            close together, but too large for float64 to tell apart.
        dates: The names of the columns of dates.
        categories: For each other column of text, and each empty one, the
            categories that get a column.
        is_timed: Whether dates count from their row's time, and not from 1970.
        is_single: Whether it is read as float32, which halves what categories take.
    """

    width: int
    names: list[str] | None = None
    origins: dict[int, int] = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    is_timed: bool = False
    is_single: bool = False

    @classmethod
    def of(cls, table: Any) -> Self:
        table = _as_table(table)
        if not isinstance(table, pd.DataFrame):
            shape = (
                table.sizes() if isinstance(table, SparseTensor) else np.shape(table)
            )
            return cls(math.prod(shape[1:]), origins=_find_origins(table))
        header = cls(0, [*map(str, table)])
        for name, column in table.items():
            if len(column) and column.isna().all():
                # Nothing is learned from it, whatever later tables put in it.
                header.categories[str(name)] = []
            elif holds_dates(column):
                header.dates.append(str(name))
            elif (categories := find_categories(column)) is not None:
                header.categories[str(name)] = categories
        numbers = header._numbers(table)
        return replace(
            header,
            width=len(header.labels('')),
            origins=_find_origins(numbers),
            is_single=any(header.categories.values()) and _is_near_zero(numbers),
        )

    def labels(self, attr: str) -> list[str]:
        """The names of the columns as read, or ``x0``, ``x1`` for the attribute x."""
        if self.names is None:
            return [f'{attr}{i}' for i in range(self.width)]
        return [
            *(name for name in self.names if name not in self._encoded),
            *(f'{name}.{part}' for name in self.dates for part in DATE_PARTS),
            *(f'{name}={c}' for name, each in self.categories.items() for c in each),
        ]

    def read(
        self, table: Any, num_rows: int, name: str, time: Tensor | None = None
    ) -> Matrix:
        """A table as floats on the CPU, in the remembered order of columns.

        NaN is a missing value. Files, stores and large sparse matrices are not loaded.
        Reading the result again changes nothing. ``time`` is that of the rows.

        Raises:
            ValueError: If it has other columns, or other cells than it had at first.
        """
        table = self.in_order(_as_table(table), name)
        if self._encoded and isinstance(table, pd.DataFrame):
            table = self._encode(table, name, time)
        sparse = read_sparse(table)
        x: Matrix
        if sparse is not None and math.prod(sparse.shape) > MAX_DENSE_ENTRIES:
            sparse.data = _as_floats(torch.from_numpy(sparse.data), name).numpy()
            x = SparseRows(sparse)
        elif isinstance(table, SparseRows | ComputedRows):
            x = table
        elif isinstance(table, LazyRows):
            x = ComputedRows(table, partial(self._read_rows, name=name))
        else:
            x = self._read_rows(table, name, num_rows)
        check_shape(x.shape, num_rows, name)
        if x.shape[1] != self.width:
            raise ValueError(
                f'{name} has {x.shape[1]} features, but the model was fitted on '
                f'{self.width}'
            )
        return x

    @property
    def _encoded(self) -> list[str]:
        return [*self.dates, *self.categories]

    def _numbers(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.rename(columns=str).drop(columns=self._encoded)

    def _encode(self, table: pd.DataFrame, name: str, time: Tensor | None) -> Tensor:
        if self.is_timed and time is None:
            raise ValueError(
                f"The dates in {name} count from their row's time, which is missing"
            )
        table = table.rename(columns=str)
        origin = time if self.is_timed else None
        dates = (encode_dates(table[c], origin, f'{name}[{c!r}]') for c in self.dates)
        numbers = torch.cat([self._read_rows(self._numbers(table), name), *dates], 1)
        marks = (
            encode_categories(table[c], v) for c, v in self.categories.items() if v
        )
        return torch.cat(
            [numbers.float() if self.is_single else numbers, *marks], dim=1
        )

    def in_order(self, table: Any, name: str) -> Any:
        """A table with named columns in the remembered order. Others stay."""
        if self.names is None or not isinstance(table, pd.DataFrame):
            return table
        given = pd.Index([*map(str, table)])
        if list(given) == self.names:
            return table
        if given.has_duplicates or sorted(given) != sorted(self.names):
            raise ValueError(
                f'{name} has other columns than the model was fitted on: it lacks '
                f'{sorted(set(self.names) - set(given))} and adds '
                f'{sorted(set(given) - set(self.names))}, or repeats a name'
            )
        return table.iloc[:, given.get_indexer(self.names)]

    def _read_rows(self, table: Any, name: str, num_rows: int | None = None) -> Tensor:
        num_rows = len(table) if num_rows is None else num_rows
        x = _as_floats(read_matrix(table, num_rows, name).detach().cpu(), name)
        if not self.origins or x.size(1) <= max(self.origins):
            return x
        x = x.to(torch.float64, copy=True)
        for position, origin in self.origins.items():
            is_huge = x[:, position].abs() > _HUGE  # What was read before is not.
            exact = _column(table, position)[is_huge.numpy()].astype(object) - origin
            x[is_huge, position] = torch.tensor(exact.to_numpy(np.float64))
        return x


def _as_table(value: Any) -> Any:
    return as_lazy(value) or read_container(value)


def _as_floats(x: Tensor, name: str) -> Tensor:
    if x.is_floating_point():
        check_finite(x, name, missing=True)
        return x
    return x.to(float_dtype(x))


def _is_near_zero(numbers: pd.DataFrame) -> bool:
    """Whether float32 keeps the differences within each column."""
    numbers = numbers.select_dtypes('number', exclude='timedelta').astype(float)
    return not (numbers.mean().abs() > _MOST_DEVIATIONS * numbers.std()).any()


def _column(table: Any, position: int) -> pd.Series:
    if isinstance(table, Tensor):
        table = table.reshape(len(table), -1)[:, position].numpy(force=True)
        position = 0
    return pd.Series(pd.DataFrame(table).iloc[:, position])


def _find_origins(table: Any) -> dict[int, int]:
    if isinstance(table, pd.DataFrame):
        positions = [i for i, dtype in enumerate(table.dtypes) if dtype.kind in 'iu']
    elif isinstance(table, Tensor) and table.dtype == torch.long and table.numel():
        is_dense = table.layout == torch.strided
        is_huge = table.reshape(len(table), -1)[0].abs() > _HUGE if is_dense else None
        positions = [] if is_huge is None else is_huge.nonzero()[:, 0].tolist()
    else:
        return {}
    origins = {}
    for position in positions:
        values = _column(table, position).dropna()
        low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        if min(abs(low), abs(high)) > EXACT_IN_DOUBLE and high - low < _HUGE:
            origins[position] = low
    return origins
