"""Buffers for the kernels, and the limit on their size."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

CPU = torch.device('cpu')
CACHE_LINE = 64
# The most terms in a running sum, in kernels and libraries alike; see docs/rounding.md.
BLOCK = 64
TINY_BYTES = 2**14  # Aligning a smaller array costs more than it saves.
# Enough to repay a call from Python, and little enough for temporaries to stay cached.
SPAN_BYTES = 2**19


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array that, unless it is tiny, starts on a cache line.

    NumPy asks Linux for huge pages, which makes random access and the first touch
    much cheaper. torch does not.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= TINY_BYTES:
        return np.empty(shape, dtype)
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def allocate_tensor(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device = CPU
) -> Tensor:
    """:func:`allocate` for a tensor of any type."""
    if math.prod(shape) * dtype.itemsize <= TINY_BYTES or device.type != 'cpu':
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(allocate(shape, f'i{dtype.itemsize}')).view(dtype)


def spans(num_rows: int, row_bytes: int) -> list[slice]:
    """Splits a pass over many rows into pieces that need no large temporaries."""
    size = SPAN_BYTES // max(row_bytes, 1) + 1
    return [slice(start, start + size) for start in range(0, num_rows, size)]


def check_fits(needed: int, memory_limit: int | None, work: str, remedy: str) -> None:
    """Refuses ``work`` that needs more bytes than the limit."""
    if memory_limit is not None and needed > memory_limit:
        raise ValueError(
            f'{work} needs {needed:,} bytes, but memory_limit is {memory_limit:,}; '
            f'{remedy}'
        )
