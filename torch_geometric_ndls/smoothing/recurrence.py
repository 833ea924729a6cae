"""Turns a request's hops into the series that a walk sums."""

import numpy as np
import torch

from .request import Request
from .series import chebyshev_series, power_series
from .walk import Recurrence, Walk

# The tail that each Chebyshev series loses; see docs/rounding.md.
CUT = {torch.float32: 5e-7, torch.float64: 1e-13}


def make_recurrence(request: Request, walk: Walk, chebyshev: bool) -> Recurrence:
    """One series for each distinct number of hops, on the walk's device."""
    hops = request.hops_by_row()
    occurs = np.bincount(hops.ravel()) > 0
    choice = (occurs.cumsum(dtype=np.int32) - 1).take(hops)
    if chebyshev:
        coefficients = chebyshev_series(np.flatnonzero(occurs), CUT[walk.dtype])
    else:
        coefficients = power_series(np.flatnonzero(occurs))
    degrees = np.count_nonzero(coefficients, axis=1).astype(np.int32) - 1

    num_steps = max(coefficients.shape[1] - 1, 2)
    padded = np.pad(coefficients, ((0, 0), (2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)
    is_pending = np.arange(num_steps + 1)[:, None] % 3 >= (2, 1, 0)
    terms = windows[:, : num_steps + 1] * is_pending
    return Recurrence(
        walk.indices(choice),
        walk.floats(terms.transpose(1, 0, 2)),
        walk.last_steps(degrees.take(choice).max(axis=0)),
        walk.floats(request.gain()),
        chebyshev,
    )
