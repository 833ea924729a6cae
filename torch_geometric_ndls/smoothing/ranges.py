"""The range of each column, from which it is centred and scaled."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..graph.features import float_dtype
from ..kernels.memory import SPAN_BYTES
from ..kernels.threads import ThreadPool
from .sparse import Array

MIN_BLOCK_ROWS = 64  # With fewer, the blocks' ranges would rival the matrix in size.
# NumPy is quick only on long rows, so several short ones are read as one.
LONG_ROW, FOLDED_ROWS = 512, 32


@dataclass(frozen=True, eq=False)
class Ranges:
    """The least and greatest value of each column, as float64."""

    low: Array
    high: Array

    @classmethod
    def scan(cls, x: Tensor, name: str) -> Self:
        """Reads a matrix with rows and columns once, and checks that it is finite."""
        with ThreadPool() as pool:
            ends = np.concatenate(pool.map(_extremes, row_blocks(x)), dtype=float)
        check_no_nan(ends, name)
        return cls(ends.min(axis=0), ends.max(axis=0))

    def __getitem__(self, columns: slice) -> 'Ranges':
        return Ranges(self.low[columns], self.high[columns])

    def maps(self, is_mean: bool, dtype: torch.dtype) -> Array:
        """The ``columns`` of :meth:`Walk.gather`: into a tile, out of it, and none.

        A power of two brings each column near 1, far from overflow. If results are
        means, a column is first shifted to touch 0, so that a large offset costs no
        digits, and they stay within its range. Otherwise they keep its sign.
        """
        centre = np.clip(0, self.low, self.high) * is_mean
        _, exponent = np.frexp(np.maximum(self.high - centre, centre - self.low))
        limit = -math.log2(torch.finfo(dtype).tiny) - 1
        scale = 2.0 ** -exponent.clip(-limit, limit)
        low = self.low if is_mean else np.where(self.low < 0, -np.inf, 0)
        high = self.high if is_mean else np.where(self.high > 0, np.inf, 0)
        zero = np.zeros_like(scale)
        return np.array(
            [
                [centre, scale, zero, zero - np.inf, zero + np.inf],
                [zero, 1 / scale, centre, low, high],
                [zero, zero + 1, zero, zero - np.inf, zero + np.inf],
            ]
        )


def check_no_nan(values: Array, name: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            f'{name} holds NaN or infinite values. Fill in missing values, or use '
            f'NDLSClassifier or NeighborhoodFeatures, which allow them'
        )


def row_blocks(x: Tensor) -> tuple[Tensor, ...]:
    """Splits a matrix on the CPU, so that a pass needs no large temporaries."""
    rows = MIN_BLOCK_ROWS * (SPAN_BYTES // (MIN_BLOCK_ROWS * x.size(1)) + 1)
    return tuple(x.split(rows)) if x.is_cpu and len(x) > rows else (x,)


def _extremes(block: Tensor) -> Array:
    """On the CPU, NumPy is ten times faster at this than torch."""
    block = block.detach()
    block = block.to(torch.promote_types(float_dtype(block), torch.float32))
    if not block.is_cpu:
        return torch.stack(block.aminmax(dim=0)).numpy(force=True)
    fold = math.gcd(len(block), FOLDED_ROWS if block.size(1) < LONG_ROW else 1)
    values = block.numpy().reshape(len(block) // fold, -1)
    low = values.min(axis=0).reshape(fold, -1).min(axis=0)
    return np.array([low, values.max(axis=0).reshape(fold, -1).max(axis=0)])
