"""The walk on compiled kernels, for much work on the CPU."""

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..kernels import walk as kernels
from ..kernels.memory import CACHE_LINE, CPU
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency
from .sparse import ROW_COST, Array
from .walk import WIDTHS, Recurrence, Tiling, Walk

Kernel = Callable[..., None]
Chunk = tuple[int, int]  # A range of rows.

MAX_ROW_BYTES = 2 * CACHE_LINE  # Wider tiles take more memory and are no faster.
# Threads that share a tile pass rows between their caches, which small steps feel.
STEP_BYTES_PER_THREAD = 2**25
# Bytes that a chunk of rows reads: enough to repay sharing, few enough to wait for.
MIN_CHUNK_BYTES, MAX_CHUNK_BYTES = 2**22, 2**26
CHUNKS_PER_THREAD = 8  # Then a thread that lags holds up the others only briefly.
STEPS_PER_CALL = 64  # Of a single chunk. Ctrl-C is still felt within a second.


class CompiledWalk(Walk):
    """Fuses a step with its sums, and shares rows among threads.

    A column's result does not depend on the threads, the tiles or other columns.
    """

    def __init__(self, adjacency: Adjacency, dtype: torch.dtype) -> None:
        super().__init__(adjacency, dtype, CPU)
        inverse_degree = self._inverse_degree.numpy()
        weight = adjacency.weight
        self._matrix = (
            (adjacency.ptr, adjacency.index, inverse_degree),
            None if weight is None else weight.astype(inverse_degree.dtype, copy=False),
        )
        self._zero = inverse_degree.dtype.type(0)
        self._chunks = cache(partial(_chunks, adjacency, dtype.itemsize))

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
        kernel = self._bind(kernels.gather, out, source, rows, factor, columns, out)
        bounds = [len(out) * part // pool.size for part in range(pool.size + 1)]
        peaks = np.empty((pool.size, out.size(1)), self._zero.dtype)
        pool.map(lambda i: kernel(*bounds[i : i + 2], peaks[i]), range(pool.size))
        return torch.from_numpy(peaks.max(axis=0))

    def advance(self, source: Tensor, target: Tensor, pool: ThreadPool) -> Array:
        squares = np.zeros(source.size(0), self._zero.dtype)
        arguments = *self._matrix, source, target, squares
        kernel = self._bind(kernels.advance, source, *arguments)
        pool.map(lambda rows: kernel(*rows), self._chunks(source.size(1), pool.size))
        return squares

    def sum_series(
        self, tiles: Tensor, recurrence: Recurrence, pool: ThreadPool
    ) -> Tensor:
        arguments = *self._matrix, tiles, *recurrence
        kernel = self._bind(kernels.sum_series, tiles, *arguments)
        chunks = self._chunks(tiles.size(2), pool.size)
        peaks = np.zeros((len(chunks), tiles.size(2)), self._zero.dtype)
        end = len(recurrence.terms)
        # Several chunks read each other's rows, so all must finish a step together.
        firsts = range(1, end, STEPS_PER_CALL if len(chunks) == 1 else 1)
        for steps in pairwise([*firsts, end]):
            pool.check_running()
            calls = [(steps, *rows, peaks[i]) for i, rows in enumerate(chunks)]
            pool.map(lambda call: kernel(*call), calls)
        return torch.from_numpy(peaks.max(axis=0))

    def _bind(self, kernel: Kernel, tile: Tensor, *arguments: object) -> Kernel:
        """A kernel as wide as ``tile``, with its arguments up to ``lanes``."""
        arrays = [a.numpy() if isinstance(a, Tensor) else a for a in arguments]
        return partial(kernel, *arrays, (self._zero,) * tile.size(-1))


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
    if count == 1:
        return [(0, adjacency.num_nodes)]
    costs = adjacency.ptr + ROW_COST * np.arange(len(adjacency.ptr))
    return list(pairwise(costs.searchsorted(np.arange(count + 1) * costs[-1] // count)))
