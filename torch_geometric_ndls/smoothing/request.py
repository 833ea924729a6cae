"""A checked request to smooth, in the form that all engines take."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .adjacency import Adjacency, Array, checksum
from .ranges import row_blocks

# When float32 is not enough. docs/rounding.md gives the reason for each limit.
MAX_FLOAT32_HOPS, MAX_FLOAT32_R = 256, 0.5
STAR_SHARE, STAR_DEGREE = 1 / 16, 64
MAX_GROWTH = 24  # The ratio of the values on the way to the result.
NOISE_ALLOWANCE, FADING_HOPS = 6, 8
# Where only some rows are computed, this many hops' worth of the input stands in for
# the greatest result. Otherwise sparse columns would be redone for nothing.
ASSUMED_HOPS = 16


@dataclass(frozen=True, eq=False)
class Request:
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
        blocks = (block.cpu().flatten().contiguous() for block in row_blocks(x))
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
            return np.ones(len(self.row_of))
        return np.asarray(self.adjacency.degree[self.row_of] ** -self.r)

    def output_factor(self) -> Array:
        """What each result is multiplied by, or 0 where the input is kept."""
        factor: Array = self.hops > 0
        if self.r != 0:
            factor = factor / self.input_factor()[self.nodes]
        return factor if self.correction is None else factor * self.correction


def output_dtype(x: Tensor) -> torch.dtype:
    """Floating-point types are kept, and the others give float32."""
    return x.dtype if x.is_floating_point() else torch.float32


def check_no_overflow(greatest: float, dtype: torch.dtype, name: str) -> None:
    if not greatest <= torch.finfo(dtype).max:
        raise ValueError(
            f'Smoothing {name} overflows {dtype}; scale it down, or use a wider type'
        )
