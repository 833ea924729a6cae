"""The walk on compiled kernels, for large graphs on the CPU."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels import walk as kernels
from ..kernels.memory import CACHE_LINE, CPU
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency
from .sparse import ROW_COST, Array
from .walk import WIDTHS, Step, Sums, Tiling, Walk

Kernel = Callable[..., None]
Chunk = tuple[int, int]  # A range of rows.

MAX_ROW_BYTES = 2 * CACHE_LINE  # Wider tiles take more memory and are no faster.
# Threads that share a tile pass rows between their caches, which small steps feel.
STEP_BYTES_PER_THREAD = 2**25
# Bytes that a chunk of rows reads: enough to repay sharing, few enough to wait for.
MIN_CHUNK_BYTES, MAX_CHUNK_BYTES = 2**22, 2**26
CHUNKS_PER_THREAD = 8  # Then a thread that lags holds up the others only briefly.


class CompiledWalk(Walk):
    """Fuses a step with its sums, skips finished rows, and shares rows among threads.

    A column's result does not depend on the threads, the tiles or other columns.
    """

    def __init__(self, adjacency: Adjacency, dtype: torch.dtype) -> None:
        super().__init__(adjacency, dtype, CPU)
        inverse_degree = self.floats(1 / adjacency.degree).numpy()
        weight = adjacency.weight
        self._matrix = (
            (adjacency.ptr, adjacency.index, inverse_degree),
            None if weight is None else weight.astype(inverse_degree.dtype, copy=False),
        )
        self._zero = inverse_degree.dtype.type(0)
        self._chunks = cache(partial(_chunks, adjacency, dtype.itemsize))

    def last_steps(self, need: Array) -> Array:
        return self.adjacency.last_steps(need)

    def plan_tiles(self, num_columns: int, num_tiles: int, budget: int) -> Tiling:
        itemsize, num_threads = self.dtype.itemsize, torch.get_num_threads()
        fitting = budget // (num_tiles * self.adjacency.num_nodes * itemsize)
        widest = min(2 * num_columns - 1, MAX_ROW_BYTES // itemsize, fitting)
        width = max(w for w in WIDTHS if w <= max(widest, WIDTHS[0]))
        step_bytes = _step_bytes(self.adjacency, width * itemsize)
        wanted = math.ceil(num_threads * STEP_BYTES_PER_THREAD / step_bytes)
        possible = min(math.ceil(num_columns / width), fitting // width)
        per_tile = math.ceil(num_threads / max(min(wanted, possible), 1))
        return Tiling(width, num_threads // per_tile, per_tile)

    def gather(
        self,
        source: Tensor,
        rows: Tensor,
        factor: Tensor,
        columns: Tensor,
        out: Tensor,
        pool: ThreadPool,
    ) -> Tensor:
        arrays = map(Tensor.numpy, (source, rows, factor, columns, out))
        arguments: tuple[Any, ...] = *arrays, (self._zero,) * out.size(1)
        kernel = partial(kernels.gather, *arguments)
        chunks = pairwise(len(out) * part // pool.size for part in range(pool.size + 1))
        return self._peaks(kernel, chunks, out.size(1), pool)

    def advance(
        self, source: Tensor, target: Tensor, step: Step, pool: ThreadPool
    ) -> None:
        kernel = self._bind(kernels.advance, source, target, step, None)
        pool.map(lambda rows: kernel(*rows), self._chunks(source.size(1), pool.size))

    def advance_and_add(
        self, source: Tensor, target: Tensor, step: Step, sums: Sums, pool: ThreadPool
    ) -> Tensor:
        arrays = tuple(map(Tensor.numpy, sums))
        kernel = self._bind(kernels.advance_and_add, source, target, step, arrays)
        width = source.size(1)
        return self._peaks(kernel, self._chunks(width, pool.size), width, pool)

    def advance_and_measure(
        self, source: Tensor, target: Tensor, step: Step, pool: ThreadPool
    ) -> Array:
        squares = np.zeros(source.size(0), self._zero.dtype)
        kernel = self._bind(kernels.advance, source, target, step, squares)
        pool.map(lambda rows: kernel(*rows), self._chunks(source.size(1), pool.size))
        return squares

    def _bind(
        self, kernel: Kernel, source: Tensor, target: Tensor, step: Step, extra: object
    ) -> Kernel:
        """The kernel of one step, which still takes a range of rows."""
        tiles = source.numpy(), target.numpy()
        lanes = (self._zero,) * source.size(1)
        return partial(kernel, *self._matrix, *tiles, *step, extra, lanes)

    def _peaks(
        self, kernel: Kernel, chunks: Iterable[Chunk], width: int, pool: ThreadPool
    ) -> Tensor:
        """Runs a kernel on each range of rows, and joins the peaks that it finds."""
        peaks = {rows: np.empty(width, self._zero.dtype) for rows in chunks}
        pool.map(lambda rows: kernel(*rows, peaks[rows]), peaks)
        return torch.from_numpy(reduce(np.maximum, peaks.values()))


def _step_bytes(adjacency: Adjacency, row_bytes: int) -> int:
    """The memory traffic of one step, if nothing were cached."""
    cost = adjacency.num_entries + ROW_COST * adjacency.num_nodes
    return cost * max(row_bytes, CACHE_LINE)


def _chunks(
    adjacency: Adjacency, itemsize: int, width: int, num_threads: int
) -> list[Chunk]:
    """Splits one step into ranges of rows with similar costs."""
    size = _step_bytes(adjacency, width * itemsize)
    count = min(size // MIN_CHUNK_BYTES, CHUNKS_PER_THREAD * (num_threads - 1))
    count = max(count, size // MAX_CHUNK_BYTES + 1)
    costs = adjacency.ptr + ROW_COST * np.arange(len(adjacency.ptr))
    return list(pairwise(costs.searchsorted(np.arange(count + 1) * costs[-1] // count)))
