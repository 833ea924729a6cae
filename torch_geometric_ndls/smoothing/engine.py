"""Smooths a matrix on any device: every hop on one tile of columns, then the next."""

from collections.abc import Sequence
from functools import cached_property
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import CACHE_LINE
from ..kernels.threads import ThreadPool
from .ranges import Ranges
from .request import Request, check_no_overflow
from .series import make_recurrence
from .sparse import Array
from .walk import make_walk

# When rounding is too coarse. docs/rounding.md gives the reason for each limit.
MAX_DEGREE_RATIO = 1e7
NOISE_ALLOWANCE, FADING_HOPS = 6, 10

CACHE_BYTES = 2**24  # Buffers that stay in the last cache of most CPUs.
OUTPUT_SHARE = 0.5  # Without a limit, all else takes this share of a wide output.
SERIAL_COPY = 2**15  # torch copies fewer entries than this on the calling thread.


class Engine:
    """Smooths matrices of one type for one request.

    The first pass takes the fast way, which is mostly a Chebyshev series in float32.
    Columns whose rounding may pass the bound take a second, by powers in float64.

    Args:
        request: The graph, the hops and the settings.
        dtype: The type of the input.
        device: Where to compute.
        budget: The bytes for tiles. By default a share of the output's.
    """

    def __init__(
        self,
        request: Request,
        dtype: torch.dtype,
        device: torch.device,
        budget: int | None = None,
    ) -> None:
        self.request = request
        self.device = device
        self.budget = budget
        degree = request.adjacency.degree
        ratio = degree.max() / degree.min(where=degree > 1, initial=np.inf)
        chebyshev = bool(ratio <= MAX_DEGREE_RATIO)
        self.fast = _Pass(request, request.arithmetic(dtype), device, chebyshev)

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the request's hops to ``outs``."""
        peaks = np.zeros((len(outs), x.size(1)))
        pending = np.ones(peaks.shape, bool)
        self.fast.run(x, ranges, outs, pending, peaks, self.budget)
        if pending.any():
            self.precise.run(x, ranges, outs, pending, peaks, self.budget)
        check_no_overflow(peaks.max(), outs[0].dtype, name)
        self.request.keep_input(x, outs)

    @cached_property
    def precise(self) -> '_Pass':
        return _Pass(self.request, torch.float64, self.device, chebyshev=False)


class _Pass:
    """One way to compute a request, in one type and by one kind of series."""

    def __init__(
        self,
        request: Request,
        dtype: torch.dtype,
        device: torch.device,
        chebyshev: bool,
    ) -> None:
        self.request = request
        self.walk = walk = make_walk(request.adjacency, dtype, device)
        self.recurrence = make_recurrence(request, walk, chebyshev)
        # Rows of other node types read the first input row, times 0.
        nodes = np.zeros(request.adjacency.num_nodes, np.int32)
        nodes[request.row_of] = np.arange(len(request.row_of))
        factor = np.zeros(len(nodes))
        factor[request.row_of] = request.input_factor()
        self.inputs = walk.indices(nodes), walk.floats(factor)
        self.output_rows = walk.indices(request.row_of[request.nodes])
        self.output_factors = walk.floats((1 - request.alpha) * request.output_factor())

    def run(
        self,
        x: Tensor,
        ranges: Ranges,
        outs: Sequence[Tensor],
        pending: Array,
        peaks: Array,
        budget: int | None,
    ) -> None:
        """Computes the ``pending`` columns of each output.

        It writes their ``peaks``, and clears ``pending`` where the rounding is sound.
        """
        num_tiles = 2 + len(outs)
        budget = self._default_budget(outs) if budget is None else budget
        tiling = self.walk.plan_tiles(x.size(1), num_tiles, budget)
        idle: SimpleQueue[Tensor] = SimpleQueue()
        for _ in range(tiling.tiles_at_once):
            idle.put(self.walk.new_tiles(num_tiles, tiling.width))
        maps = ranges.maps(self.request.is_mean, self.walk.dtype)
        padded = np.pad(maps, ((0, 0), (0, 0), (0, -x.size(1) % tiling.width)))
        by_tile = padded.reshape(*maps.shape[:2], -1, tiling.width).transpose(
            2, 0, 1, 3
        )
        columns = self.walk.floats(by_tile)
        mode = torch.is_inference_mode_enabled()  # It does not reach other threads.

        def smooth_tile(first: int) -> None:
            part = slice(first, first + tiling.width)
            if not pending[:, part].any():
                return
            tiles = idle.get()
            pool = ThreadPool(tiling.threads_per_tile, parent)
            with pool, torch.inference_mode(mode):
                tile = _Tile(
                    self, x[:, part], columns[first // tiling.width], tiles, pool
                )
                targets = [out[:, part] for out in outs]
                tile.smooth(targets, maps[0, 1, part], pending[:, part], peaks[:, part])
            idle.put(tiles)

        with ThreadPool(tiling.tiles_at_once) as parent:
            parent.map(smooth_tile, range(0, x.size(1), tiling.width))

    def _default_budget(self, outs: Sequence[Tensor]) -> int:
        """Rows of one cache line are a must, and of two are worth a second output."""
        out_bytes = sum(out.nbytes for out in outs)
        share = int(OUTPUT_SHARE * out_bytes) - self.request.fixed_bytes
        one_line = (2 + len(outs)) * self.request.adjacency.num_nodes * CACHE_LINE
        return max(share, CACHE_BYTES, one_line, min(2 * one_line, out_bytes))


class _Tile:
    """Some columns of the input, on their way through a set of buffers."""

    def __init__(
        self, owner: _Pass, x: Tensor, maps: Tensor, tiles: Tensor, pool: ThreadPool
    ) -> None:
        self.owner = owner
        self.x = x
        self.tiles = tiles
        self.pool = pool
        self.inward, self.outward, self.unchanged = maps.unbind()

    def smooth(
        self, outs: Sequence[Tensor], scale: Array, pending: Array, peaks: Array
    ) -> None:
        """Does :meth:`_Pass.run` for these columns, which ``scale`` brings near 1."""
        owner = self.owner
        request = owner.request
        self._load()
        growth = self._read(
            owner.walk.sum_series(self.tiles, owner.recurrence, self.pool)
        )
        for i, out in enumerate(outs):
            np.copyto(peaks[i], self._store(i, out, pending[i]), where=pending[i])

        limit = request.max_growth(peaks * scale)
        is_sound = growth <= limit
        allowance = NOISE_ALLOWANCE ** (1 - request.r)
        may_be_noise = ~is_sound & (growth <= np.minimum(allowance * limit, 1))
        if may_be_noise.any():
            is_sound |= may_be_noise & (self._remainder() <= limit)
        pending &= ~is_sound

    def _load(self) -> None:
        x = self.x
        if not self._fits(x):
            x = self.tiles[1, : len(x)].zero_()
            _copy(self.x, x[:, : self.x.size(1)])
        self.owner.walk.gather(
            x, *self.owner.inputs, self.inward, self.tiles[0], self.pool
        )

    def _store(self, output: int, out: Tensor, wanted: Array) -> Array:
        """Writes the ``wanted`` columns of one output; returns each column's peak."""
        is_direct = wanted.all() and self._fits(out)
        target = out if is_direct else self.tiles[1, : len(out)]
        rows = self.owner.output_rows, self.owner.output_factors[output]
        sums = self.tiles[2 + output]
        peaks = self.owner.walk.gather(sums, *rows, self.outward, target, self.pool)
        if not is_direct:
            runs = [slice(column, column + 1) for column in np.flatnonzero(wanted)]
            for run in [slice(len(wanted))] if wanted.all() else runs:
                _copy(target[:, run], out[:, run])
        return self._read(peaks)

    def _remainder(self) -> Array:
        """Each column's greatest magnitude after a few plain hops."""
        walk = self.owner.walk
        source, target = self.tiles[:2]
        self._load()
        for _ in range(FADING_HOPS):
            walk.advance(source, target, self.pool)
            source, target = target, source
        rows = walk.indices(np.arange(len(source))), self.owner.recurrence.gain
        return self._read(walk.gather(source, *rows, self.unchanged, target, self.pool))

    def _fits(self, values: Tensor) -> bool:
        """Whether the walk can read or write these values where they are."""
        tiles = self.tiles
        is_alike = values.dtype == tiles.dtype and values.device == tiles.device
        return is_alike and values.size(1) == tiles.size(2) and values.stride(1) == 1

    def _read(self, peaks: Tensor) -> Array:
        return peaks.numpy(force=True)[: self.x.size(1)]


def _copy(source: Tensor, target: Tensor) -> None:
    """On the CPU in pieces, lest each of our threads start a team of torch's."""
    is_local = source.is_cpu and target.is_cpu
    rows = SERIAL_COPY // source.size(1) if is_local else len(source)
    for piece, place in zip(source.split(rows), target.split(rows), strict=True):
        place.copy_(piece)
