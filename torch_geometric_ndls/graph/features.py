"""Reads node features, in whichever form a store holds them."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.typing import SparseTensor


def read_features(x: object, num_nodes: int, name: str) -> Tensor:
    """Returns ``x`` as a dense floating-point matrix, copying only if it must.

    Sparse input becomes dense, a vector becomes one column, and integers and
    booleans become float32.

    Args:
        x: A dense or sparse tensor, a NumPy array or a SciPy sparse matrix.
        num_nodes: The number of rows it must have.
        name: What error messages call it, such as ``"data.x"``.

    Raises:
        ValueError: If it is not one finite row of real numbers per node.
    """
    matrix = read_matrix(x, num_nodes, name)
    if not matrix.is_floating_point():
        return matrix.float()
    check_finite(matrix, name)
    return matrix


def read_matrix(x: object, num_nodes: int, name: str) -> Tensor:
    """The part of :func:`read_features` that neither reads nor casts the values."""
    if isinstance(x, scipy.sparse.spmatrix | scipy.sparse.sparray):
        x = scipy.sparse.coo_array(x).toarray()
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


def check_finite(values: Tensor, name: str) -> None:
    """Raises a :class:`ValueError` if an entry is NaN or infinite."""
    if not is_finite(values):
        raise ValueError(f'{name} holds NaN or infinite values')


def is_integer(values: Tensor) -> bool:
    """Whether a tensor has an integer type other than bool."""
    return not (
        values.is_floating_point() or values.is_complex() or values.dtype == torch.bool
    )
