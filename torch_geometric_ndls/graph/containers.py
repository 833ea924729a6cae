"""Brings tables and columns from any library into a few forms, by position."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

# What pandas infers for cells that are all numbers or missing.
_WHOLE = {'integer', 'boolean'}
_NUMBERS = _WHOLE | {'floating', 'mixed-integer-float', 'decimal', 'empty'}
# The greatest integer up to which float64 holds them all.
EXACT_IN_DOUBLE = 2**53


def read_container(value: Any) -> Any:
    """A table as a ``DataFrame``, and an array or a column of numbers as a tensor.

    A column of anything else becomes a ``Series``. Both have a plain index. All other
    values stay as they are, lists and arrays of strings among them.
    """
    if isinstance(value, Tensor | str | int | float | pd.MultiIndex):
        return value
    value = _as_pandas(value)
    if isinstance(value, pd.DataFrame):
        return value.reset_index(drop=True)
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        value = pd.Series(value).reset_index(drop=True)
        return _as_numbers(value, value)
    if np.ma.is_masked(value):
        value = np.where(
            value.mask, np.nan if value.dtype.kind in 'biuf' else None, value
        )
    if hasattr(value, '__array__'):
        value = np.asarray(value)
        if value.dtype.kind in 'biuf':
            return read_array(value)
        if value.dtype.names:  # A structured array is a table.
            return pd.DataFrame({name: list(value[name]) for name in value.dtype.names})
    if isinstance(value, list | tuple | range) or getattr(value, 'ndim', 0) == 1:
        return _as_numbers(pd.Series(value), value)
    return value


def holds_numbers(column: pd.Series) -> bool:
    """Whether every cell is a number or missing."""
    if column.dtype.kind in 'biuf':
        return True
    return pd.api.types.infer_dtype(column) in _NUMBERS or bool(column.isna().all())


def read_array(array: NDArray[Any]) -> Tensor:
    """An array of numbers as a tensor, copied only if torch cannot share it."""
    dtype = array.dtype.newbyteorder('=')
    if dtype.kind == 'u' and dtype.itemsize > 1:  # torch computes little with those.
        dtype = np.dtype('i8' if array.max(initial=0) < 2**63 else 'f8')
    return torch.from_numpy(np.require(array, dtype, ['C', 'W']))


def row_attrs(attrs: Mapping[str, Any], num_rows: int) -> list[str]:
    """The attributes of a store that hold one entry for each of its nodes or edges.

    An ``edge_label`` belongs to the pairs in ``edge_label_index``, whatever its length.
    """
    return [
        key
        for key, value in attrs.items()
        if count_entries(value) == num_rows
        and key != 'edge_index'
        and getattr(attrs.get(f'{key}_index'), 'shape', ())[:-1] != (2,)
    ]


def count_entries(value: Any) -> int | None:
    """The number of rows of an attribute, if it has rows."""
    if isinstance(value, list | tuple):
        return len(value)
    shape: Any = getattr(value, 'shape', ())
    return int(shape[0]) if len(shape) else None


def take(value: Any, rows: Tensor) -> Any:
    """The rows with these numbers, of an attribute in any form that has rows."""
    if isinstance(value, list | tuple):
        return [value[row] for row in rows.tolist()]
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.iloc[rows.numpy()].reset_index(drop=True)
    if scipy.sparse.issparse(value):
        return value.tocsr()[rows.numpy()]
    if isinstance(value, np.ndarray):
        return value[rows.numpy()]
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided
        value = value if is_dense else value.to_sparse_coo()
        return value.index_select(0, rows.to(value.device))
    return value.take(rows)


def _as_numbers(column: pd.Series, otherwise: Any) -> Any:
    """A tensor, with NaN for missing cells, unless that would lose anything."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if not holds_numbers(column):
        return otherwise
    is_whole = pd.api.types.infer_dtype(column) in _WHOLE
    if column.dtype.kind == 'f':  # Its width tells how far its values were rounded.
        dtype: Any = getattr(
            column.dtype, 'numpy_dtype', getattr(column.dtype, 'subtype', column.dtype)
        )
        return read_array(column.to_numpy(dtype, na_value=np.nan))
    if is_whole and not column.hasnans:
        array = column.infer_objects().to_numpy()
        return otherwise if array.dtype == object else read_array(array)
    array = column.to_numpy(np.float64, na_value=np.nan)
    loses_digits = is_whole and (np.abs(array) > EXACT_IN_DOUBLE).any()
    return otherwise if loses_digits else read_array(array)


def _as_pandas(value: Any) -> Any:
    """A table or column of polars or Arrow as one of pandas. Others stay."""
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray | list | tuple):
        return value
    wrapped = nw.from_native(
        value, eager_only=True, allow_series=True, pass_through=True
    )
    if isinstance(wrapped, nw.DataFrame):
        # Arrow keeps the unnamed index of a DataFrame as a column.
        columns = (
            c for c in wrapped.iter_columns() if not c.name.startswith('__index_level_')
        )
        return pd.DataFrame({column.name: _pandas_column(column) for column in columns})
    if isinstance(wrapped, nw.Series):
        return _pandas_column(wrapped)
    return value.to_pandas() if hasattr(value, 'to_pandas') else value


def _pandas_column(column: 'nw.Series[Any]') -> pd.Series:
    """Through NumPy, since polars' own conversion needs pyarrow."""
    has_zone = getattr(column.dtype, 'time_zone', None) is not None
    if column.dtype.is_integer() and column.null_count():  # NumPy would give floats.
        return pd.Series(pd.array(column.to_list()))
    array = column.to_numpy()
    series = pd.Series(array if array.ndim == 1 else list(array))
    return series.dt.tz_localize('UTC') if has_zone else series
