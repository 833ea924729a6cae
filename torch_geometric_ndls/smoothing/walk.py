r"""Steps of the random walk on a tile, over which smoothing and the LSI are written.

A *tile* holds a few columns for every row of the adjacency. With :math:`P` the walk,
:math:`D^{-1} \tilde{A}`, a step multiplies a tile by :math:`P`.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag, hardshrink

from ..kernels.memory import BLOCK, CPU, allocate_tensor
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency
from .sparse import Array, SparseProduct

WIDTHS = (4, 8, 16, 32, 64)  # Of tiles on the CPU. A kernel is compiled for each.
# On the CPU, narrower rows miss torch's vector code, and wider tiles miss the cache.
TORCH_WIDTHS = (16, 32, 64)
MIN_HALVED_ROWS = 128  # Fewer rows do not repay another call of torch.
FREE_MEMORY_SHARE = 0.8  # Of a GPU. The rest is left for the allocator's gaps.
TINY = {torch.float32: 1e-30, torch.float64: 1e-300}  # Near denormals, which are slow.
# The terms that a process sums by the library before it turns to the kernels. They take
# about half a second, which is between the times to load and to compile those.
MAX_LIBRARY_TERMS = 2**31

_library_terms: Counter[torch.dtype] = Counter()


class Recurrence(NamedTuple):
    """Each row's series, as the arrays with which a walk sums them.

    A step has its two predecessors at hand, so the sums are touched only at every
    third step, which is 2, 5, 8 and so on, and at the last.

    Attributes:
        choice: For each output and row, the number of its series.
        terms: For each step and series, the coefficients of the last three steps
            that are not yet added.
        own: For each output and row, a further coefficient of step 0.
        gain: What each row's values are multiplied by in the end.
        chebyshev: Whether the steps are Chebyshev polynomials of :math:`P`, or powers.
    """

    choice: Tensor
    terms: Tensor
    own: Tensor
    gain: Tensor
    chebyshev: bool


class Tiling(NamedTuple):
    """The columns of a tile, the tiles that run at once, and the threads of each."""

    width: int
    tiles_at_once: int = 1
    threads_per_tile: int = 1


class Walk:
    """The random walk on one graph, in one floating-point type on one device.

    Here a step is a library's sparse product, which compiles nothing and runs on
    torch's own threads. ``CompiledWalk`` does the same faster, on those of ``pool``.
    """

    def __init__(
        self, adjacency: Adjacency, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.adjacency = adjacency
        self.dtype = dtype
        self.device = device
        self._inverse_degree = self.floats(1 / adjacency.degree)

    def multiply(self, tile: Tensor, as_kernel: bool = True) -> Tensor:
        """The product of :math:`P` with a tile, on the CPU rounded as a kernel's."""
        _library_terms[self.dtype] += len(self._sum.index) * tile.size(1)
        round_terms = as_kernel and tile.is_cpu and self.adjacency.weight is not None
        return self._sum(tile, round_terms).mul_(self._inverse_degree[:, None])

    @cached_property
    def _sum(self) -> SparseProduct:
        """The product with the adjacency, whose self loop ends each row."""
        ptr, weight = self.adjacency.ptr, self.adjacency.weight
        rows = np.arange(len(ptr))
        index = np.insert(self.adjacency.index, ptr[1:], rows[:-1])
        weight = (
            np.ones(len(index)) if weight is None else np.insert(weight, ptr[1:], 1)
        )
        return SparseProduct(ptr + rows, index, self.floats(weight))

    def floats(self, array: Array) -> Tensor:
        """An array in the walk's type, on its device."""
        return torch.from_numpy(array).to(self.dtype).contiguous().to(self.device)

    def indices(self, array: Array) -> Tensor:
        """An array as int32, on the walk's device."""
        return torch.from_numpy(array.astype(np.int32, copy=False)).to(self.device)

    def new_tiles(self, count: int, width: int) -> Tensor:
        """Uninitialised tiles."""
        shape = count, self.adjacency.num_nodes, width
        return allocate_tensor(shape, self.dtype, self.device)

    def plan_tiles(self, num_columns: int, num_tiles: int, budget: int) -> Tiling:
        """The fastest tiling for ``num_tiles`` buffers each, in ``budget`` bytes."""
        width = num_columns
        if self.device.type == 'cpu' and self.dtype == torch.float64:
            width = min(width, TORCH_WIDTHS[-1])  # SciPy's product needs no padding.
        elif self.device.type == 'cpu':
            width = next((w for w in TORCH_WIDTHS if w >= width), TORCH_WIDTHS[-1])
        elif self.device.type == 'cuda':
            free, _ = torch.cuda.mem_get_info(self.device)
            free += torch.cuda.memory_reserved(self.device)  # torch reuses its cache.
            free -= torch.cuda.memory_allocated(self.device)
            budget = int(FREE_MEMORY_SHARE * free)
        column_bytes = self.adjacency.num_nodes * self.dtype.itemsize
        # The temporaries are a term for each sum, and three products.
        fitting = budget // ((2 * num_tiles + 1) * column_bytes)
        return Tiling(max(min(width, fitting), 1))

    def gather(
        self,
        source: Tensor,
        rows: Tensor,
        factor: Tensor,
        columns: Tensor,
        out: Tensor,
        pool: ThreadPool,
    ) -> Tensor:
        """Moves values into or out of a tile, and returns each column's peak.

        ``out`` becomes ``(source[rows] - before) * scale * factor + after``, clamped
        to ``low`` and ``high``. ``factor`` has a value for each row, and ``columns``
        holds the other five, in that order, for each column.
        """
        before, scale, after, low, high = columns
        values = source.index_select(0, rows).sub_(before).mul_(scale)
        values.mul_(factor[:, None]).add_(after).clamp_(low, high)
        out.copy_(values)
        return _column_peaks(values)

    def advance(self, source: Tensor, target: Tensor, pool: ThreadPool) -> Array:
        """Writes ``P source`` to ``target``; returns each new row's squared norm."""
        target.copy_(hardshrink(self.multiply(source), TINY[self.dtype]))
        squares = target * target
        while half := squares.size(1) // 2:  # The order in which the kernel sums.
            squares[:, :half] += squares[:, -half:]
            squares = squares[:, :-half]
        return squares[:, 0].numpy(force=True)

    def sum_series(
        self, tiles: Tensor, recurrence: Recurrence, pool: ThreadPool
    ) -> Tensor:
        """Sums the series of ``tiles[0]`` into ``tiles[2:]``, one for each output.

        Returns:
            Each column's greatest magnitude on the way, times the gain.
        """
        choice, terms, own, gain, chebyshev = recurrence
        source, target = tiles[:2]
        totals = torch.mul(source, own[..., None], out=tiles[2:])
        peaks = []
        for step in range(1, len(terms)):
            pool.check_running()
            value = product = self.multiply(source)
            if chebyshev and step > 1:
                value = target.neg().add_(product, alpha=2)
            if step % 3 == 2 or step == len(terms) - 1:
                value = hardshrink(value, TINY[self.dtype])
                shares = embedding(choice, terms[step]).split(1, dim=2)
                for tile, share in zip((target, source, value), shares, strict=True):
                    totals += tile * share  # addcmul may or may not round the product.
                peaks.append(_column_peaks(product.mul_(gain[:, None])))
            source, target = value, source
        return torch.stack(peaks).amax(dim=0)


def make_walk(adjacency: Adjacency, dtype: torch.dtype, device: torch.device) -> Walk:
    """The walk that suits a graph: compiled if it is large and on the CPU.

    A small graph turns to the kernels once the process has done enough work to repay
    them, since they give the same bits. The exception is a row of over 64 blocks.

    The CPU stands in for a device without a sparse product in this type. MPS has none
    in float64, and in older releases of torch none at all.
    """
    rows = torch.zeros(1, 1, dtype=torch.long, device=device)
    try:
        embedding_bag(rows, torch.zeros(1, 1, dtype=dtype, device=device))
    except (TypeError, NotImplementedError):
        device = CPU
    is_repaid = _library_terms[dtype] > MAX_LIBRARY_TERMS
    turns = is_repaid and np.diff(adjacency.ptr).max() < BLOCK**2
    if device.type != 'cpu' or (adjacency.is_small and not turns):
        return Walk(adjacency, dtype, device)

    from .compiled_walk import CompiledWalk  # Small graphs need no kernel.

    return CompiledWalk(adjacency, dtype)


def _column_peaks(values: Tensor) -> Tensor:
    """Overwrites ``values``. On the CPU, halving them is far faster than ``amax``."""
    values.abs_()
    while values.is_cpu and (half := (values.size(0) + 1) // 2) > MIN_HALVED_ROWS:
        values = torch.maximum(values[:half], values[-half:])
    return values.amax(dim=0)
