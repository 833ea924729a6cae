"""A checked request to smooth, in the form that both engines take."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..graph.features import check_finite
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency, Array, checksum

ENTRIES_PER_SCAN = 2**20
MAX_FLOAT32_HOPS = 256  # Rounding errors add up in step with the hops.
# A hub collects the errors of its neighbours, the more so the greater r is. On a
# star, where it has a large share of all edges, they keep coming back.
MAX_FLOAT32_R, STAR_SHARE, STAR_DEGREE = 0.5, 1 / 16, 64
# Rounding errors scale with the values on the way, which can far exceed the result:
# Chebyshev steps swell where the walk drifts, as on deep trees, and values that swing
# between two sides cancel. A column past this ratio is redone by powers in float64.
MAX_GROWTH = 24
# Noise neither swells past the input nor lasts for `SWING_HOPS`, and may be this many
# times larger still at r = 0. A greater r magnifies its errors.
NOISE_ALLOWANCE, SWING_HOPS = 6, 8
# Where only some rows are computed, this many hops' worth of the input stands in for
# the greatest result. Otherwise sparse columns would be redone for nothing.
ASSUMED_HOPS = 16


@dataclass(frozen=True, eq=False)
class Task:
    """All that smoothing needs but the values.

    Attributes:
        adjacency: The whole graph.
        row_of: The adjacency's row for each row of the input. Others hold zeros.
        nodes: The distinct input rows whose results are wanted.
        hops: For each output, a hop count per entry of ``nodes``.
        r: The exponent of the normalisation.
        alpha: The share of the input in the result.
        correction: A factor in the shape of ``hops``, or :obj:`None` for 1.
    """

    adjacency: Adjacency
    row_of: Array
    nodes: Array
    hops: Array
    r: float
    alpha: float
    correction: Array | None = None

    def arithmetic(self, dtype: torch.dtype) -> type:
        """The type in which to smooth input of type ``dtype``."""
        degree = self.adjacency.degree
        is_star = degree.max() > max(STAR_SHARE * degree.sum(), STAR_DEGREE)
        is_single = (
            dtype != torch.float64
            and self.adjacency.fits_float32
            and self.hops.max() <= MAX_FLOAT32_HOPS
            and self.r <= (0 if is_star else MAX_FLOAT32_R)
        )
        return np.float32 if is_single else np.float64

    def max_growth(self, peaks: Array) -> Array:
        """How large values on the way may be, for each output and column.

        ``peaks`` are the results' greatest magnitudes, for input scaled to about 1.
        """
        if len(self.nodes) < len(self.row_of):
            greatest = self.hops.max(axis=1, keepdims=True)
            peaks = np.maximum(peaks, ASSUMED_HOPS / (greatest + 1.0))
        if self.correction is not None:
            peaks = peaks / self.correction.max(axis=1, keepdims=True)
        return MAX_GROWTH * peaks

    def describe(self, x: Tensor) -> dict[str, object]:
        """What decides the result for ``x``, in brief, to tell two runs apart."""
        blocks = (block.cpu().flatten().contiguous() for block in _blocks(x))
        values = checksum(block.view(torch.uint8).numpy() for block in blocks)
        return {
            'features': f'{x.dtype} {list(x.shape)} {values}',
            'graph': self.adjacency.checksum(),
            'hops': checksum([self.row_of, self.nodes, self.hops]),
            'r': self.r,
            'alpha': self.alpha,
        }

    def input_factor(self) -> Array:
        r"""What each input row is multiplied by before it takes the random walk.

        With :math:`P` the walk, :math:`\hat{A}^k = D^r P^k D^{-r}`, so only the first
        and last step depend on ``r``.
        """
        if self.r == 0:
            return np.broadcast_to(1.0, len(self.row_of))
        return np.asarray(self.adjacency.degree[self.row_of] ** -self.r)

    def output_factor(self) -> Array:
        """What each result is multiplied by, or 0 where the input is kept."""
        factor: Array = self.hops > 0
        if self.r != 0:
            factor = factor / self.input_factor()[self.nodes]
        return factor if self.correction is None else factor * self.correction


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
                ranges = pool.map(_compiled_range, [b.numpy() for b in _blocks(x)])
            both = torch.from_numpy(np.concatenate(ranges))
        else:
            both = torch.cat([_torch_range(block) for block in _blocks(x)])
        ends = _torch_range(both)
        check_finite(ends, name)
        return cls(*ends.cpu().double().numpy())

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


def _blocks(x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.detach().split(max(ENTRIES_PER_SCAN // x.size(1), 64)))


def _torch_range(block: Tensor) -> Tensor:
    block = block if block.is_floating_point() else block.double()
    return torch.stack([block.amin(dim=0), block.amax(dim=0)])


def _compiled_range(block: Array) -> Array:
    """Faster than torch, whose threads would also spin on while the kernels start."""
    from ..kernels.smoothing import widen_ranges

    ends = block[[0, 0]]
    widen_ranges(block, *ends)
    return ends


def output_dtype(x: Tensor) -> torch.dtype:
    """Floating-point types are kept, and the others give float32."""
    return x.dtype if x.is_floating_point() else torch.float32


def check_no_overflow(greatest: float, dtype: torch.dtype, name: str) -> None:
    if not greatest <= torch.finfo(dtype).max:
        raise ValueError(
            f'Smoothing {name} overflows {dtype}; scale it down, or use a wider type'
        )
