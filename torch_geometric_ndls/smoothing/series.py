r"""Each node's mean of hops, as a polynomial in the walk.

A *series* is a row of coefficients, which sums to 1 and has a column per step. That of
``K`` hops averages the powers from ``first`` to ``K``, and that of 0 hops is 1.
"""

import math

import numpy as np
import torch

from .request import Request
from .sparse import Array
from .walk import Recurrence, Walk

# The tail that each Chebyshev series loses; see docs/rounding.md.
CUT = {torch.float32: 5e-7, torch.float64: 1e-13}


def make_recurrence(request: Request, walk: Walk, chebyshev: bool) -> Recurrence:
    """One series for each distinct number of hops, on the walk's device."""
    hops = request.by_row(request.hops)
    occurs = np.bincount(hops.ravel()) > 0
    counts = np.flatnonzero(occurs)
    if chebyshev:
        series = chebyshev_series(counts, CUT[walk.dtype], request.first_hop)
    else:
        series = power_series(counts, request.first_hop)

    num_steps = max(series.shape[1] - 1, 2)
    padded = np.pad(series, ((0, 0), (2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)
    is_pending = np.arange(num_steps + 1)[:, None] % 3 >= (2, 1, 0)
    terms = windows[:, : num_steps + 1] * is_pending
    # The sums are multiplied by the correction and by 1 - alpha in the end.
    own = request.alpha / (1 - request.alpha) / request.correction
    return Recurrence(
        walk.indices((occurs.cumsum(dtype=np.int32) - 1).take(hops)),
        walk.floats(terms.transpose(1, 0, 2)),
        walk.floats(request.by_row(own)),
        walk.floats(request.gain()),
        chebyshev,
    )


def power_series(hop_counts: Array, first: int = 0) -> Array:
    """The definition itself: ``K`` steps, and stable on every graph."""
    counts = hop_counts[..., None]
    steps = np.arange(int(counts.max()) + 1)
    is_taken = (np.minimum(first, counts) <= steps) & (steps <= counts)
    return np.asarray(is_taken / is_taken.sum(axis=-1, keepdims=True))


def chebyshev_series(hop_counts: Array, cut: float, first: int = 0) -> Array:
    r"""In Chebyshev polynomials, of which it takes about :math:`4.3 \sqrt{K}`.

    The coefficient of :math:`T_j` in :math:`\lambda^k` is the chance that a walk of
    ``k`` coin tosses ends ``j`` from its start. Each series loses a tail of at most
    ``cut``, whatever the other hop counts are. They must ascend.
    """
    greatest = int(hop_counts[-1])
    reach = min(greatest, math.ceil(math.sqrt(100 * greatest)))  # Beyond: < 1e-21.
    chance, total = np.zeros((2, 2 * reach + 1))
    chance[reach] = 1
    wanted = set(hop_counts.tolist())
    rows = []
    for hop in range(greatest + 1):
        total = chance if hop <= first else total + chance
        if hop in wanted:
            rows.append(total[reach:] / total.sum())
        chance = np.convolve(chance, (0.5, 0, 0.5))[1:-1]

    coefficients = np.stack(rows)
    coefficients[:, 1:] *= 2
    tails = coefficients[:, ::-1].cumsum(axis=1)[:, ::-1]
    coefficients[tails <= cut] = 0
    coefficients /= coefficients.cumsum(axis=1)[:, -1:]
    return coefficients[:, coefficients.any(axis=0)]
