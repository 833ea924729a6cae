"""Reads a table of numbers, in whichever form a store holds it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.typing import SparseTensor

from .containers import count_entries, holds_numbers, read_array, read_container
from .lazy import LazyRows

# The greatest integer up to which float32 holds them all.
_EXACT_IN_SINGLE = 2**24


def read_matrix(x: Any, num_rows: int, name: str) -> Tensor:
    """Returns a table as a dense matrix on its device, copying only if it must.

    A vector is one column. The values are not checked. A tensor or an array keeps its
    type, and a table with columns becomes float64 unless they all are float32.

    Args:
        x: A dense or sparse tensor or array, or a table of pandas, polars or Arrow.
        num_rows: The number of rows it must have.
        name: What error messages call it, such as ``"data.x"``.

    Raises:
        ValueError: If it is not one row of real numbers per node or edge.
    """
    if scipy.sparse.issparse(x):
        x = x.toarray()
    x = x[:] if isinstance(x, LazyRows) else read_container(x)
    if not isinstance(x, Tensor | SparseTensor):
        x = _read_frame(x, name)
    dense: Tensor = x.to_dense()
    if dense.is_complex():
        raise ValueError(f'{name} must hold real numbers (got {dense.dtype})')
    check_shape(dense.shape, num_rows, name)
    return dense.unsqueeze(1) if dense.dim() == 1 else dense


def float_dtype(x: Tensor) -> torch.dtype:
    """A float's own type; else float32, or float64 if that would round some value."""
    if x.is_floating_point():
        return x.dtype
    if x.numel() == 0:
        return torch.float32
    values = x.numpy(force=True)  # torch has no extremes of wide unsigned integers.
    greatest = max(int(values.max()), -int(values.min()))
    return torch.float32 if greatest <= _EXACT_IN_SINGLE else torch.float64


def read_sparse(x: Any) -> scipy.sparse.csr_array | None:
    """A sparse matrix of SciPy, torch or pandas as CSR, and ``None`` for the rest."""
    if isinstance(x, SparseTensor):
        x = x.to_torch_sparse_coo_tensor()
    if isinstance(x, Tensor) and x.layout != torch.strided:
        coo = x.detach().cpu().to_sparse_coo().coalesce()
        if coo.sparse_dim() == 2:
            values = coo.values().to(torch.promote_types(x.dtype, torch.float32))
            x = scipy.sparse.coo_array((values.numpy(), coo.indices().numpy()), x.shape)
    dtypes = x.dtypes if isinstance(x, pd.DataFrame) else ()
    if {getattr(dtype, 'fill_value', None) for dtype in dtypes} == {0}:
        x = x.sparse.to_coo()
    is_matrix = scipy.sparse.issparse(x) and x.ndim == 2
    return scipy.sparse.csr_array(x) if is_matrix else None


def read_column(values: object, name: str) -> Tensor:
    """Numbers in any container as a CPU tensor, with ``[N, 1]`` as ``[N]``."""
    values = read_container(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = read_container(values.iloc[:, 0])
    if not isinstance(values, Tensor):
        values = _read_frame(values, name)
    values = values.detach().cpu()
    return values[:, 0] if values.shape[1:] == (1,) else values


def check_shape(shape: tuple[int, ...], num_rows: int, name: str) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f'{name} must have shape [num_rows, num_features] (got {list(shape)})'
        )
    if shape[0] != num_rows:
        raise ValueError(f'{name} has {shape[0]} rows, but there must be {num_rows}')


def count_rows(x: object, name: str) -> int:
    """The number of rows of features in any form."""
    if isinstance(x, SparseTensor):
        return int(x.size(0))
    if (count := count_entries(x)) is None:
        count = count_entries(read_container(x))
    if count is None:
        raise ValueError(f'{name} must be a tensor with one row per node')
    return count


def view_array(array: NDArray[Any]) -> Tensor:
    """A tensor on an array's memory, which may be read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'The given NumPy array is not writable')
        return torch.from_numpy(array)


def is_finite(values: Tensor) -> bool:
    """Whether no entry is NaN or infinite, found without a mask of the same size."""
    values = values.detach()
    if not values.is_floating_point() or values.sum().isfinite():
        return True
    # The sum of finite values may have overflowed.
    return bool(values.amin().isfinite() and values.amax().isfinite())


def check_finite(values: Tensor, name: str, *, missing: bool = False) -> None:
    """Refuses infinite entries, and NaN unless values may be ``missing``."""
    if is_finite(values):
        return
    if not missing:
        raise ValueError(f'{name} holds NaN or infinite values')
    if values.isinf().any():
        raise ValueError(f'{name} holds infinite values; use NaN for missing ones')


def is_integer(values: Tensor) -> bool:
    """Whether a tensor has an integer type other than bool."""
    return not (
        values.is_floating_point() or values.is_complex() or values.dtype == torch.bool
    )


def _read_frame(table: Any, name: str) -> Tensor:
    """Cells as floats, with NaN for any kind of missing value."""
    if not (pd.api.types.is_list_like(table) and count_entries(table) is not None):
        raise ValueError(
            f'{name} must be a tensor of numbers (got {type(table).__name__})'
        )
    if isinstance(table, list | tuple) and any(
        isinstance(row, Tensor) for row in table
    ):
        raise ValueError(
            f'{name} must be one tensor, not a list of them: use torch.stack'
        )
    frame = pd.DataFrame(table)
    others = [key for key, column in frame.items() if not holds_numbers(column)]
    if others:
        column = frame.loc[:, others[:1]].iloc[:, 0].dropna()
        is_odd = pd.to_numeric(column.astype(str), errors='coerce').isna()
        raise ValueError(
            f'{name} must hold numbers, but has columns that hold no numbers: '
            f'{others}, such as '
            f'{column.iloc[is_odd.argmax()]!r}. Convert numbers with '
            f"pandas.to_numeric, and mark categories with astype('category')"
        )
    is_single = all(dtype == np.float32 for dtype in frame.dtypes)
    dtype = np.float32 if is_single else np.float64
    if any(dtype.kind == 'O' for dtype in frame.dtypes):
        frame = frame.astype(object).where(frame.notna(), np.nan)
    return read_array(frame.to_numpy(dtype, na_value=np.nan))
