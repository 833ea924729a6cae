"""The range of each column, from which it is centred and scaled."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..kernels.threads import ThreadPool
from .adjacency import Array

ENTRIES_PER_SCAN = 2**20


@dataclass(frozen=True, eq=False)
class Ranges:
    """The least and greatest value of each column, as float64."""

    low: Array
    high: Array

    @classmethod
    def scan(cls, x: Tensor, name: str) -> Self:
        """Reads a matrix with rows and columns once, and checks that it is finite."""
        if x.is_cpu and x.dtype == torch.float32 and x.is_contiguous():
            with ThreadPool() as pool:
                ranges = pool.map(_compiled_range, [b.numpy() for b in row_blocks(x)])
            ends = np.concatenate(ranges, dtype=float)
        else:
            ends = torch.cat([*map(_torch_range, row_blocks(x))]).cpu().double().numpy()
        if not np.isfinite(ends).all():
            raise ValueError(
                f'{name} holds NaN or infinite values. Fill in missing values, or use '
                f'NDLSClassifier or NeighborhoodFeatures, which allow them'
            )
        return cls(ends.min(axis=0), ends.max(axis=0))

    def __getitem__(self, columns: slice) -> 'Ranges':
        return Ranges(self.low[columns], self.high[columns])

    def centre(self, r: float) -> Array:
        """What to subtract from each column, so that a large offset costs no digits.

        It is the point of the range nearest to 0, which makes no value larger. Only
        at ``r = 0`` do constants pass through unchanged.
        """
        return np.asarray(np.clip(0, self.low, self.high) * (r == 0))

    def scale(self, r: float, dtype: type) -> Array:
        """A power of two that brings each centred column near 1, far from overflow."""
        centre = self.centre(r)
        _, exponent = np.frexp(np.maximum(self.high - centre, centre - self.low))
        limit = -np.finfo(dtype).minexp - 1
        return np.asarray(2.0 ** -exponent.clip(-limit, limit))

    def bounds(self, r: float) -> tuple[Array, Array]:
        """What the result cannot pass, so that rounding never flips a sign."""
        if r == 0:
            return self.low, self.high
        return np.where(self.low < 0, -np.inf, 0), np.where(self.high > 0, np.inf, 0)


def row_blocks(x: Tensor) -> tuple[Tensor, ...]:
    """Splits a matrix, so that a pass over it needs no large temporaries."""
    x, rows = x.detach(), max(ENTRIES_PER_SCAN // x.size(1), 64)
    return tuple(x.split(rows)) if len(x) > rows else (x,)


def _torch_range(block: Tensor) -> Tensor:
    block = block if block.is_floating_point() else block.double()
    return torch.stack([block.amin(dim=0), block.amax(dim=0)])


def _compiled_range(block: Array) -> Array:
    """Faster than torch, whose threads would also spin on while the kernels start."""
    from ..kernels.smoothing import widen_ranges

    ends = block[:1].repeat(2, axis=0)
    widen_ranges(block, ends[0], ends[1])
    return ends
