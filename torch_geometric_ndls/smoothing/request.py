"""A checked request to smooth, in the form that all engines take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import spans
from .adjacency import Adjacency, checksum
from .ranges import row_blocks
from .sparse import Array

# When float32 is not enough. docs/rounding.md gives the reason for each limit.
MAX_FLOAT32_HOPS, MAX_FLOAT32_R = 256, 0.5
STAR_SHARE, STAR_DEGREE = 1 / 16, 64
MAX_GROWTH = 24  # The ratio of the values on the way to the result.
# Where only some rows are computed, this many hops' worth of the input stands in for
# the greatest result. Otherwise sparse columns would be redone for nothing.
ASSUMED_HOPS = 16
BYTES_PER_NODE = 112  # The vectors beside the tiles, and temporaries that make them.


@dataclass(frozen=True, eq=False)
class Request:
    """All that smoothing needs but the values.

    Attributes:
        adjacency: The whole graph.
        row_of: The adjacency's row for each row of the input. Others hold zeros.
        nodes: The distinct input rows whose results are wanted.
        hops: For each output, a hop count per entry of ``nodes``.
        r: The exponent of the normalisation.
        alpha: The share of the input in the result, below 1.
        normalize: Whether each row of the operator is scaled to sum to 1.
        first_hop: The first hop of each mean.
        correction: A factor of each mean, in the shape of ``hops``.
    """

    adjacency: Adjacency
    row_of: Array
    nodes: Array
    hops: Array
    r: float
    alpha: float
    normalize: bool
    first_hop: int
    correction: Array

    @property
    def is_mean(self) -> bool:
        """Whether each result is a weighted mean, so that constants pass unchanged."""
        return self.r == 0 or self.normalize

    @property
    def fixed_bytes(self) -> int:
        """The memory that smoothing needs beside its input, output and tiles."""
        return self.adjacency.nbytes + BYTES_PER_NODE * self.adjacency.num_nodes

    def by_row(self, values: Array) -> Array:
        """Moves values in the shape of ``hops`` to the adjacency's rows, with zeros."""
        out = np.zeros((len(values), self.adjacency.num_nodes), values.dtype)
        out[:, self.row_of[self.nodes]] = values
        return out

    def arithmetic(self, dtype: torch.dtype) -> torch.dtype:
        """The type in which to smooth input of type ``dtype``."""
        degree = self.adjacency.degree
        is_star = degree.max() > max(STAR_SHARE * degree.sum(), STAR_DEGREE)
        is_single = (
            dtype != torch.float64
            and self.adjacency.fits_float32
            and self.hops.max() <= MAX_FLOAT32_HOPS
            and self.correction.max() <= MAX_FLOAT32_HOPS + 1
            and self.r <= (0 if is_star else MAX_FLOAT32_R)
        )
        return torch.float32 if is_single else torch.float64

    def max_growth(self, peaks: Array) -> Array:
        """How large values on the way may be, for each output and column.

        ``peaks`` are the results' greatest magnitudes, for input scaled to about 1.
        """
        if len(self.nodes) < len(self.row_of):
            greatest = self.hops.max(axis=1, keepdims=True)
            peaks = np.maximum(peaks, ASSUMED_HOPS / (greatest + 1.0))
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
            'normalize': self.normalize,
            'first_hop': self.first_hop,
        }

    def input_factor(self) -> Array:
        r"""What each input row is multiplied by before it takes the random walk.

        With :math:`P` the walk, :math:`\hat{A}^k = D^r P^k D^{-r}`, so only the first
        and last step depend on ``r``.
        """
        return np.asarray(self.adjacency.degree[self.row_of] ** -self.r)

    def output_factor(self) -> Array:
        """What each mean of hops is multiplied by, in the shape of ``hops``."""
        return np.asarray(self.correction / self.input_factor()[self.nodes])

    def gain(self) -> Array:
        """By how much the result magnifies each row of a tile, and its rounding."""
        gain: Array = self.adjacency.degree**self.r * self.correction.min()
        gain[self.row_of[self.nodes]] = self.output_factor().max(axis=0)
        return gain

    def input_share(self) -> Array:
        """The share of the input in each result. A node without hops keeps it all."""
        return np.where(self.hops > 0, self.alpha, 1.0)

    def keep_input(self, x: Tensor, outs: Sequence[Tensor]) -> None:
        """Gives nodes without hops their input back, free of rounding."""
        for out, hops in zip(outs, self.hops, strict=True):
            kept = np.flatnonzero(hops == 0)
            for span in spans(len(kept), x.size(1) if x.is_cpu else 1):
                out[kept[span]] = x[self.nodes[kept[span]]].to(out.dtype)


def check_no_overflow(greatest: float, dtype: torch.dtype, name: str) -> None:
    if not greatest <= torch.finfo(dtype).max:
        raise ValueError(
            f'Smoothing {name} overflows {dtype}; scale it down, or use a wider type'
        )
