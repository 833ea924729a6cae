"""The compiled engine: every hop on one tile of columns, then the next tile."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from queue import SimpleQueue
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ..kernels import smoothing as kernels
from ..kernels.memory import CACHE_LINE, allocate
from ..kernels.threads import ThreadPool
from .adjacency import Array, spans
from .ranges import Ranges
from .recurrence import Recurrence
from .request import FADING_HOPS, NOISE_ALLOWANCE, Request, check_no_overflow
from .tiling import plan_tiles

R = TypeVar('R')

# Past this ratio of degrees, growth could come from beyond the series' reach.
MAX_DEGREE_RATIO = 1e7
# torch copies fewer entries than this on the calling thread.
SERIAL_COPY = 2**15


class CpuEngine:
    """Smooths matrices of one type for one request.

    A column's result does not depend on the threads, the tiles or other columns.
    """

    def __init__(
        self, request: Request, dtype: torch.dtype, budget: int | None = None
    ) -> None:
        degree = request.adjacency.degree
        ratio = degree.max() / degree.min(where=degree > 1, initial=np.inf)
        self.request, self.budget = request, budget
        chebyshev = ratio <= MAX_DEGREE_RATIO
        self.first_try = Recurrence(request, request.arithmetic(dtype), chebyshev)

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the request's hops to ``outs``."""
        peaks = np.zeros((len(outs), x.size(1)))
        unsound = np.ones(peaks.shape, bool)
        self._try(self.first_try, x, ranges, outs, unsound, peaks)
        if unsound.any():
            powers = Recurrence(self.request, np.float64, chebyshev=False)
            self._try(powers, x, ranges, outs, unsound, peaks)
        check_no_overflow(peaks.max(), outs[0].dtype, name)

    @cached_property
    def _plain_hops(self) -> Recurrence:
        """A few hops of every row."""
        row_of = self.request.adjacency.row_of
        hops = np.full((1, len(row_of)), FADING_HOPS, np.int16)
        request = replace(
            self.request, row_of=row_of, nodes=row_of, hops=hops, correction=None
        )
        return Recurrence(request, self.first_try.dtype, chebyshev=False)

    def _try(
        self,
        recurrence: Recurrence,
        x: Tensor,
        ranges: Ranges,
        outs: Sequence[Tensor],
        unsound: Array,
        peaks: Array,
    ) -> None:
        """Computes the ``unsound`` columns, and updates that table and ``peaks``."""
        tiling = plan_tiles(self.request, outs[0], recurrence.dtype, self.budget)
        idle: SimpleQueue[Array] = SimpleQueue()
        shape = (2 + len(outs), self.request.adjacency.num_nodes, tiling.width)
        for _ in range(tiling.tiles_at_once):
            idle.put(allocate(shape, recurrence.dtype))

        def smooth_tile(first: int) -> None:
            columns = slice(first, first + tiling.width)
            wanted = unsound[:, columns]
            if not wanted.any():
                return
            buffers = idle.get()
            with ThreadPool(tiling.threads_per_tile, tile_pool) as pool:
                tile = _Tile(recurrence, x[:, columns], ranges[columns], buffers, pool)
                growth = tile.propagate(tiling.chunks)
                for i, out in enumerate(outs):
                    stored = tile.store(i, out[:, columns], wanted[i])
                    np.copyto(peaks[i, columns], stored, where=wanted[i])
                limit = self.request.max_growth(peaks[:, columns] * tile.scale)
                allowance = NOISE_ALLOWANCE ** (1 - self.request.r)
                is_sound = growth <= limit
                may_be_noise = ~is_sound & (growth <= np.minimum(allowance * limit, 1))
                if recurrence is self.first_try and may_be_noise.any():
                    remainder = tile.remainder(self._plain_hops, tiling.chunks)
                    is_sound |= may_be_noise & (remainder <= limit)
            idle.put(buffers)
            wanted &= ~is_sound

        with ThreadPool(tiling.tiles_at_once) as tile_pool:
            tile_pool.map(smooth_tile, range(0, x.size(1), tiling.width))


class _Tile:
    """Some columns of the input, on their way through a set of buffers."""

    def __init__(
        self,
        recurrence: Recurrence,
        x: Tensor,
        ranges: Ranges,
        buffers: Array,
        pool: ThreadPool,
    ) -> None:
        self.recurrence, self.request, self.x = recurrence, recurrence.request, x
        self.buffers, self.pool, self.count = buffers, pool, x.size(1)
        r, dtype, width = self.request.r, recurrence.dtype, buffers.shape[2]
        self.lanes, self.scale = (dtype(0),) * width, ranges.scale(r, dtype)
        self.columns: Array = np.zeros((5, width), dtype)
        settings = (ranges.centre(r), self.scale, 1 / self.scale, *ranges.bounds(r))
        self.columns[:, : self.count] = settings

    def propagate(self, chunks: Array) -> Array:
        """Fills the sums; returns each column's greatest magnitude on the way."""
        self._load()
        return self.recurrence.run(self.buffers, chunks, self.pool)[: self.count]

    def remainder(self, plain_hops: Recurrence, chunks: Array) -> Array:
        """Each column's greatest magnitude after the first few hops."""
        self._load()
        plain_hops.run(self.buffers[:3], chunks, self.pool)  # Ends in the first buffer.
        return plain_hops.run(self.buffers[:3], chunks, self.pool)[: self.count]

    def store(self, output: int, out: Tensor, wanted: Array) -> Array:
        """Writes the ``wanted`` columns of one output; returns each column's peak."""
        request, is_direct = self.request, wanted.all() and self._fits(out)
        target = out.numpy() if is_direct else self.buffers[1, : len(out)]
        arrays = (self.buffers[2 + output], self.columns, request.nodes, request.row_of)
        mix = (
            self.recurrence.output_factor[output],
            request.alpha,
            self._input(spare=0),
        )

        def store(start: int, stop: int) -> Array:
            peak = np.zeros_like(self.columns[:1])
            kernels.store_tile(*arrays, *mix, target, peak, self.lanes, start, stop)
            return peak[0, : self.count]

        peaks = self._over_rows(len(out), store)
        if not is_direct:
            runs = [slice(column, column + 1) for column in np.flatnonzero(wanted)]
            for run in [slice(self.count)] if wanted.all() else runs:
                self._copy(torch.from_numpy(target[:, run]), out[:, run])
        return np.asarray(np.max(peaks, axis=0))

    def _load(self) -> None:
        start, request = self.buffers[0], self.request
        if len(request.row_of) < len(start):
            start.fill(0)
        arrays = (self.columns, request.row_of, self.recurrence.input_factor, start)
        load = partial(kernels.load_tile, self._input(spare=1), *arrays, self.lanes)
        self._over_rows(len(self.x), load)

    def _input(self, spare: int) -> Array:
        """The input as the kernels can read it, in a spare buffer if need be."""
        if self._fits(self.x):
            return self.x.numpy()
        staged: Array = self.buffers[spare, : len(self.x)]
        if self.count < len(self.lanes):
            staged.fill(0)
        self._copy(self.x, torch.from_numpy(staged[:, : self.count]))
        return staged

    def _fits(self, values: Tensor) -> bool:
        dtype = torch.from_numpy(self.columns).dtype
        is_full = self.count == len(self.lanes)
        return is_full and values.dtype == dtype and values.stride(1) == 1

    def _copy(self, source: Tensor, target: Tensor) -> None:
        @torch.inference_mode()  # The caller's mode does not reach other threads.
        def copy(first: int, stop: int) -> None:
            step = SERIAL_COPY // self.count
            for start in range(first, stop, step):
                rows = slice(start, min(start + step, stop))
                target[rows].copy_(source[rows])

        self._over_rows(len(source), copy)

    def _over_rows(self, size: int, work: Callable[[int, int], R]) -> list[R]:
        row_bytes = 2 * max(self.columns[0].nbytes, CACHE_LINE)
        return self.pool.starmap(work, spans(size, row_bytes))
