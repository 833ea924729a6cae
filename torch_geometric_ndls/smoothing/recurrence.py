"""Runs one series on a tile: which rows take which step, and on which thread."""

from functools import partial

import numpy as np

from ..kernels import smoothing as kernels
from ..kernels.adjacency import spread_need
from ..kernels.threads import ThreadPool
from .adjacency import Array, spans
from .request import Request
from .series import Series

# The tail that each Chebyshev series loses, by the size of a float.
CUT = {4: 5e-7, 8: 1e-13}
# Rows further than this from the deepest nodes are rare in real graphs.
SPREAD_ROUNDS = 2


class Recurrence:
    """A request's series, and the arrays with which the kernel evaluates them."""

    def __init__(self, request: Request, dtype: type, chebyshev: bool) -> None:
        adjacency = request.adjacency
        occurs = np.bincount(request.hops.ravel(), minlength=1) > 0
        occurs[0] = True
        hop_counts = np.flatnonzero(occurs)
        if chebyshev:
            series = Series.of_chebyshev(hop_counts, CUT[np.dtype(dtype).itemsize])
        else:
            series = Series.of_powers(hop_counts)

        slot = np.zeros((len(request.hops), adjacency.num_nodes), np.int16)
        slot[:, request.row_of[request.nodes]] = (occurs.cumsum(dtype='i2') - 1)[
            request.hops
        ]
        degrees = series.degrees.astype(np.int16)
        self.num_steps = int(degrees.max())
        self.request, self.dtype, self.chebyshev = request, dtype, bool(chebyshev)
        self.input_factor: Array = request.input_factor().astype(dtype)
        self.output_factor: Array = request.output_factor().astype(dtype)
        need = self._last_steps(request, degrees[slot].max(axis=0))
        self._advance = partial(
            kernels.advance,
            *adjacency.operands(dtype),
            (adjacency.degree**request.r).astype(dtype),
            need,
            int(need.min()),
            slot,
            np.ascontiguousarray(series.terms(), dtype),
        )

    def run(self, tiles: Array, chunks: Array, pool: ThreadPool) -> Array:
        """Sums the series of ``tiles[0]``; returns each column's peak on the way."""
        lanes = (tiles.dtype.type(0),) * tiles.shape[2]
        peaks = np.zeros((len(chunks) - 1, 1, len(lanes)), tiles.dtype)

        def advance(first: int, stop: int, chunk: int) -> None:
            state = (self.chebyshev, tiles, peaks[chunk], lanes)
            self._advance(*state, (first, stop), chunks[chunk], chunks[chunk + 1])

        pool.run_steps(advance, self.num_steps, len(chunks) - 1)
        return np.asarray(peaks.max(axis=(0, 1)))

    def _last_steps(self, request: Request, need: Array) -> Array:
        """After which step each row can no longer reach an unfinished node."""
        adjacency = request.adjacency
        floor = self.num_steps - SPREAD_ROUNDS - 1
        if (need == self.num_steps).mean() > 0.5:
            return np.full_like(need, self.num_steps)
        with ThreadPool() as pool:
            rows = spans(len(need), adjacency.nbytes // len(need))
            for _ in range(SPREAD_ROUNDS):
                last, need = need, np.empty_like(need)
                spread = partial(
                    spread_need, adjacency.ptr, adjacency.index, last, need
                )
                pool.starmap(spread, rows)
        return np.maximum(need, floor)
