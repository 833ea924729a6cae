"""The compiled engine: every hop on one tile of columns, then the next tile."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor

from ..kernels import smoothing as kernels
from ..kernels.threads import ThreadPool
from .adjacency import Array
from .memory import allocate
from .recurrence import Recurrence
from .task import Ranges, Task, check_no_overflow
from .tiling import Tiling, plan_tiles

# Where the walk drifts, as on deep trees, Chebyshev steps grow and so do their
# errors. A column whose steps pass this many times its result is redone by powers.
MAX_GROWTH = 400
# Past this ratio of degrees, growth could come from beyond the series' reach.
MAX_DEGREE_RATIO = 1e7
# torch copies fewer entries than this on the calling thread.
SERIAL_COPY = 2**15


class CpuEngine:
    """Smooths matrices of one type for one task.

    A column's result does not depend on the threads, the tiles or other columns.
    """

    def __init__(
        self, task: Task, dtype: torch.dtype, budget: int | None = None
    ) -> None:
        degree = task.adjacency.degree
        ratio = degree.max() / degree.min(where=degree > 1, initial=np.inf)
        self.task, self.budget = task, budget
        self.dtype = task.arithmetic(dtype)
        self.input_factor = task.input_factor().astype(self.dtype)
        self.output_factor = task.output_factor().astype(self.dtype)
        self.first_try = Recurrence(task, self.dtype, ratio <= MAX_DEGREE_RATIO)

    @cached_property
    def second_try(self) -> Recurrence:
        return Recurrence(self.task, self.dtype, chebyshev=False)

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the task's hops to ``outs``."""
        tiling = plan_tiles(self.task, x.size(1), self.dtype, self.budget)
        idle: SimpleQueue[Array] = SimpleQueue()
        shape = (2 + len(outs), self.task.adjacency.num_nodes, tiling.width)
        for _ in range(tiling.tiles_at_once):
            idle.put(allocate(shape, self.dtype))

        def smooth_tile(first: int) -> None:
            columns, buffers = slice(first, first + tiling.width), idle.get()
            with ThreadPool(tiling.threads_per_tile) as pool:
                tile = _Tile(
                    self, x[:, columns], ranges[columns], buffers, tiling, pool
                )
                greatest = tile.smooth([out[:, columns] for out in outs])
            idle.put(buffers)
            check_no_overflow(greatest, outs[0].dtype, name)

        with ThreadPool(tiling.tiles_at_once) as pool:
            pool.map(smooth_tile, range(0, x.size(1), tiling.width))


class _Tile:
    """Some columns of the input, on their way through a set of buffers."""

    def __init__(
        self,
        engine: CpuEngine,
        x: Tensor,
        ranges: Ranges,
        buffers: Array,
        tiling: Tiling,
        pool: ThreadPool,
    ) -> None:
        self.engine, self.task, self.x = engine, engine.task, x
        self.buffers, self.chunks, self.pool = buffers, tiling.chunks, pool
        self.lanes = (engine.dtype(0),) * tiling.width
        r, self.count = self.task.r, x.size(1)
        self.scale = ranges.scale(r, engine.dtype)
        self.columns: Array = np.zeros((5, tiling.width), engine.dtype)
        settings = (ranges.centre(r), self.scale, 1 / self.scale, *ranges.bounds(r))
        self.columns[:, : self.count] = settings

    def smooth(self, outs: list[Tensor]) -> float:
        """Fills ``outs``, and returns their greatest magnitude."""
        engine, task = self.engine, self.task
        growth = self._propagate(engine.first_try)
        peaks = np.stack([self._store(i, out) for i, out in enumerate(outs)])
        if engine.first_try.chebyshev:
            if task.correction is not None:
                growth = growth * task.correction.max()
            # The results that were not asked for hold at least this much of the input.
            least = 1 / (engine.first_try.max_hops + 1)
            is_sound = growth <= MAX_GROWTH * np.maximum(peaks * self.scale, least)
            if not is_sound.all():
                self._propagate(engine.second_try)
                for i, out in enumerate(outs):
                    redone = self._store(i, out, np.flatnonzero(~is_sound[i]))
                    peaks[i] = np.where(is_sound[i], peaks[i], redone)
        return float(peaks.max())

    def _propagate(self, recurrence: Recurrence) -> Array:
        start, task = self.buffers[0], self.task
        if len(task.row_of) < len(start):
            start.fill(0)
        arrays = (self.columns, task.row_of, self.engine.input_factor, start)
        load = partial(kernels.load_tile, self._input(spare=1), *arrays, self.lanes)
        self._over_rows(len(self.x), lambda _, first, stop: load(first, stop))
        return recurrence.run(self.buffers, self.chunks, self.pool)[: self.count]

    def _store(self, output: int, out: Tensor, only: Array | None = None) -> Array:
        """Writes one output, or ``only`` some of its columns; returns their peaks."""
        task, is_direct = self.task, only is None and self._fits(out)
        target = out.numpy() if is_direct else self.buffers[1, : len(out)]
        peaks = np.zeros((len(self.chunks), 1, len(self.lanes)), self.engine.dtype)
        arrays = (self.buffers[2 + output], self.columns, task.nodes, task.row_of)
        store = partial(
            kernels.store_tile,
            *arrays,
            self.engine.output_factor[output],
            float(task.alpha),
            self._input(spare=0),
            target,
        )
        self._over_rows(len(out), lambda i, *rows: store(peaks[i], self.lanes, *rows))
        if only is not None:
            for column in only:
                out[:, column] = torch.from_numpy(target[:, column])
        elif not is_direct:
            self._copy(torch.from_numpy(target[:, : self.count]), out)
        return np.asarray(peaks.max(axis=(0, 1))[: self.count])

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
        def copy(_: int, first: int, stop: int) -> None:
            step = SERIAL_COPY // self.count
            for start in range(first, stop, step):
                rows = slice(start, min(start + step, stop))
                target[rows].copy_(source[rows])

        self._over_rows(len(source), copy)

    def _over_rows(self, size: int, work: Callable[[int, int, int], None]) -> None:
        count = len(self.chunks)
        self.pool.map(
            lambda i: work(i, size * i // count, size * (i + 1) // count), range(count)
        )
