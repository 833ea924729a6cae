r"""Steps of the random walk on a tile, over which smoothing and the LSI are written.

A *tile* holds a few columns for every row of the adjacency. With :math:`P` the walk,
:math:`D^{-1} \tilde{A}`, a step multiplies a tile by :math:`P`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from ..kernels.memory import CPU, allocate_tensor
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency
from .sparse import Array, SparseProduct, is_small

WIDTHS = (4, 8, 16, 32, 64)  # Of tiles on the CPU. A kernel is compiled for each.
# On the CPU, narrower rows miss torch's vector code, and wider tiles miss the cache.
TORCH_WIDTHS = (16, 32, 64)
MIN_HALVED_ROWS = 128  # Fewer rows do not repay another call of torch.
FREE_MEMORY_SHARE = 0.8  # Of a GPU. The rest is left for the allocator's gaps.


class Step(NamedTuple):
    """One step, from a ``source`` tile into a ``target`` tile.

    Attributes:
        number: Its number, from 1 on.
        last: The last step that each row must take. Later values may be anything
            finite.
        chebyshev: Whether ``target`` becomes ``2 P source - target``, which is the
            next Chebyshev polynomial, or ``P source``, the next power.
    """

    number: int
    last: Array
    chebyshev: bool = False


class Sums(NamedTuple):
    """Running sums of series, to which a step adds itself and the two before it.

    Attributes:
        totals: A tile for each output. Step 2 overwrites them.
        series: For each output and row, the number of its series.
        terms: For each series, the coefficients of the three steps.
        gain: What each row's values are multiplied by in the end.
    """

    totals: Tensor
    series: Tensor
    terms: Tensor
    gain: Tensor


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

    @cached_property
    def multiply(self) -> SparseProduct:
        """The product of :math:`P` with a tile."""
        adjacency = self.adjacency
        rows = np.arange(adjacency.num_nodes + 1)
        ptr = adjacency.ptr + rows
        index = np.insert(adjacency.index, adjacency.ptr[1:], rows[:-1])
        share = np.repeat(1 / adjacency.degree, np.diff(ptr))
        if adjacency.weight is not None:
            share *= np.insert(adjacency.weight, adjacency.ptr[1:], 1)
        return SparseProduct(ptr, index, self.floats(share))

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

    def last_steps(self, need: Array) -> Array:
        """What :attr:`Step.last` is, if each row's result needs this many steps."""
        return need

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

    def advance(
        self, source: Tensor, target: Tensor, step: Step, pool: ThreadPool
    ) -> None:
        """Takes a step."""
        _recur(target, self.multiply(source), step)

    def advance_and_add(
        self, source: Tensor, target: Tensor, step: Step, sums: Sums, pool: ThreadPool
    ) -> Tensor:
        """Also adds to sums, and returns each column's peak of ``gain P source``."""
        if step.number == 2:
            sums.totals.zero_()
        product = self.multiply(source)
        # addcmul could round an entry differently with the threads and the width.
        terms = embedding(sums.series, sums.terms).split(1, dim=2)
        sums.totals.add_(target * terms[0]).add_(source * terms[1])
        sums.totals.add_(_recur(target, product, step) * terms[2])
        return _column_peaks(product.mul_(sums.gain[:, None]))

    def advance_and_measure(
        self, source: Tensor, target: Tensor, step: Step, pool: ThreadPool
    ) -> Array:
        """Takes a plain step, and returns the squared norm of each new row."""
        self.advance(source, target, step, pool)
        return squared_norms(target)


def make_walk(adjacency: Adjacency, dtype: torch.dtype, device: torch.device) -> Walk:
    """The walk that suits a graph: compiled if it is large and on the CPU.

    The CPU stands in for a device without a sparse product in this type. MPS has none
    in float64, and in older releases of torch none at all.
    """
    rows = torch.zeros(1, 1, dtype=torch.long, device=device)
    try:
        embedding_bag(rows, torch.zeros(1, 1, dtype=dtype, device=device))
    except (TypeError, NotImplementedError):
        device = CPU
    if device.type != 'cpu' or is_small(adjacency.num_nodes + adjacency.num_entries):
        return Walk(adjacency, dtype, device)

    from .compiled_walk import CompiledWalk  # Small graphs need no kernel.

    return CompiledWalk(adjacency, dtype)


def squared_norms(tile: Tensor) -> Array:
    """That of each row."""
    norms: Tensor = torch.linalg.vector_norm(tile, dim=1)
    return norms.square_().numpy(force=True)


def _column_peaks(values: Tensor) -> Tensor:
    """Overwrites ``values``. On the CPU, halving them is far faster than ``amax``."""
    values.abs_()
    while values.is_cpu and (half := (values.size(0) + 1) // 2) > MIN_HALVED_ROWS:
        values = torch.maximum(values[:half], values[-half:])
    return values.amax(dim=0)


def _recur(target: Tensor, product: Tensor, step: Step) -> Tensor:
    return target.lerp_(product, 2) if step.chebyshev else target.copy_(product)
