"""Sums each node's series on a tile, step by step, with any walk."""

import numpy as np
import torch
from torch import Tensor

from ..kernels.threads import ThreadPool
from .request import Request
from .series import chebyshev_series, power_series
from .walk import Step, Sums, Walk

# The tail that each Chebyshev series loses; see docs/rounding.md.
CUT = {torch.float32: 5e-7, torch.float64: 1e-13}


class Recurrence:
    """A request's series, and the arrays with which a walk evaluates them.

    A step has its two predecessors at hand, so the sums are touched only at every
    third step, which is 2, 5, 8 and so on, and at the last.
    """

    def __init__(self, request: Request, walk: Walk, chebyshev: bool) -> None:
        self.walk = walk
        self.chebyshev = chebyshev
        hops = request.hops_by_row()
        occurs = np.bincount(hops.ravel()) > 0
        series = (occurs.cumsum(dtype=np.int32) - 1)[hops]
        if chebyshev:
            coefficients = chebyshev_series(np.flatnonzero(occurs), CUT[walk.dtype])
        else:
            coefficients = power_series(np.flatnonzero(occurs))
        degrees = np.count_nonzero(coefficients, axis=1).astype(np.int32) - 1
        self.last_steps = walk.last_steps(degrees[series].max(axis=0))

        # For each step, the coefficients of the last three that are not yet added.
        num_steps = max(coefficients.shape[1] - 1, 2)
        padded = np.pad(coefficients, ((0, 0), (2, 2)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)
        is_pending = np.arange(num_steps + 1)[:, None] % 3 >= (2, 1, 0)
        terms = windows[:, : num_steps + 1] * is_pending
        self.terms = walk.floats(terms.transpose(1, 0, 2))
        self.series = walk.indices(series)
        self.gain = walk.floats(request.gain())

    def run(self, tiles: Tensor, pool: ThreadPool) -> Tensor:
        """Sums the series of ``tiles[0]`` into ``tiles[2:]``, one for each output.

        Returns:
            Each column's greatest magnitude on the way.
        """
        source, target = tiles[:2]
        num_steps = len(self.terms) - 1
        peaks = []
        for number in range(1, num_steps + 1):
            pool.check_running()
            step = Step(number, self.last_steps, self.chebyshev and number > 1)
            if number % 3 == 2 or number == num_steps:
                sums = Sums(tiles[2:], self.series, self.terms[number], self.gain)
                peaks.append(
                    self.walk.advance_and_add(source, target, step, sums, pool)
                )
            else:
                self.walk.advance(source, target, step, pool)
            source, target = target, source
        return torch.stack(peaks).amax(dim=0)
