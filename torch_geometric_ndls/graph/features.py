"""Reads node features, in whichever form a store holds them."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.typing import SparseTensor

from .lazy import LazyRows


def read_features(
    x: object, num_nodes: int, name: str, *, missing: bool = False
) -> Tensor:
    """Returns ``x`` as a dense floating-point matrix, copying only if it must.

    Sparse input becomes dense, a vector becomes one column, and integers and
    booleans become float32.

    Args:
        x: A dense or sparse tensor, an array, a SciPy sparse matrix or a DataFrame.
        num_nodes: The number of rows it must have.
        name: What error messages call it, such as ``"data.x"``.
        missing: Whether NaN is allowed, as a missing value.

    Raises:
        ValueError: If it is not one finite row of real numbers per node.
    """
    matrix = read_matrix(x, num_nodes, name)
    if not matrix.is_floating_point():
        return matrix.float()
    check_finite(matrix, name, missing=missing)
    return matrix


def read_matrix(x: object, num_nodes: int, name: str) -> Tensor:
    """The part of :func:`read_features` that neither reads nor casts the values."""
    if isinstance(x, scipy.sparse.spmatrix | scipy.sparse.sparray):
        x = scipy.sparse.coo_array(x).toarray()
    if isinstance(x, LazyRows):
        x = x[:]
    if hasattr(x, 'to_frame'):
        x = x.to_frame()
    if hasattr(x, 'columns'):
        if others := _other_columns(x):
            raise ValueError(f'{name} has columns that hold no numbers: {others}')
        x = read_frame(x)
    if isinstance(x, np.ndarray) and x.dtype.kind in 'biuf':
        x = read_array(x)
    if not isinstance(x, Tensor | SparseTensor):
        raise ValueError(f'{name} must be a tensor of numbers (got {type(x).__name__})')

    dense: Tensor = x.to_dense()
    if dense.is_complex():
        raise ValueError(f'{name} must hold real numbers (got {dense.dtype})')
    if dense.dim() not in (1, 2):
        raise ValueError(
            f'{name} must have shape [num_nodes, num_features] '
            f'(got {list(dense.shape)})'
        )
    if dense.size(0) != num_nodes:
        raise ValueError(
            f'{name} has {dense.size(0)} rows, but there are {num_nodes} nodes'
        )
    return dense.unsqueeze(1) if dense.dim() == 1 else dense


def read_array(array: NDArray[Any]) -> Tensor:
    """An array of numbers as a tensor, copied unless it is contiguous and writable."""
    return torch.from_numpy(np.require(array, requirements=['C', 'W']))


def read_column(values: object, name: str) -> Tensor:
    """Numbers in any container as a CPU tensor, with ``[N, 1]`` as ``[N]``."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        if array.dtype.kind not in 'biuf':
            raise ValueError(f'{name} must hold numbers (got {array.dtype})')
        values = read_array(array)
    values = values.detach().cpu()
    return values[:, 0] if values.shape[1:] == (1,) else values


def is_numeric_frame(value: object) -> bool:
    """Whether this is a pandas ``DataFrame`` of numbers."""
    return hasattr(value, 'columns') and not _other_columns(value)


def read_frame(frame: Any) -> Tensor:
    """A numeric ``DataFrame`` as floats, with NaN for any kind of missing value."""
    is_single = all(dtype == np.float32 for dtype in frame.dtypes)
    dtype = np.float32 if is_single else np.float64
    return read_array(frame.to_numpy(dtype, na_value=np.nan))


def _other_columns(frame: Any) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in 'biuf']


def view_array(array: NDArray[Any]) -> Tensor:
    """A tensor on an array's memory, which may be read-only: never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', 'The given NumPy array is not writable')
        return torch.from_numpy(array)


def count_rows(x: object, name: str) -> int:
    """The number of rows of features in any form."""
    shape: Any = x.sizes() if isinstance(x, SparseTensor) else getattr(x, 'shape', ())
    if len(shape) == 0:
        raise ValueError(f'{name} must be a tensor with one row per node')
    return int(shape[0])


def is_finite(values: Tensor) -> bool:
    """Whether no entry is NaN or infinite, found without a mask of the same size."""
    if values.numel() == 0:
        return True
    values = values.detach()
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
