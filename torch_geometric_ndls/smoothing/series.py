r"""The mean of hops :math:`0..K`, as a polynomial in the walk for each ``K``.

Each function takes ascending hop counts. It returns a row of coefficients for each,
which sums to 1 and has a column per step.
"""

import math

import numpy as np

from .sparse import Array


def power_series(hop_counts: Array) -> Array:
    """The definition itself: ``K`` steps, and stable on every graph."""
    counts = hop_counts[:, None]
    return np.asarray((np.arange(counts.max() + 1) <= counts) / (counts + 1))


def chebyshev_series(hop_counts: Array, cut: float) -> Array:
    r"""In Chebyshev polynomials, of which it takes about :math:`4.3 \sqrt{K}`.

    The coefficient of :math:`T_j` in :math:`\lambda^k` is the chance that a walk of
    ``k`` coin tosses ends ``j`` from its start. Each series loses a tail of at most
    ``cut``, whatever the other hop counts are.
    """
    greatest = int(hop_counts[-1])
    reach = min(greatest, math.ceil(math.sqrt(100 * greatest)))  # Beyond: < 1e-21.
    chance, total = np.zeros((2, 2 * reach + 1))
    chance[reach] = 1
    wanted = set(hop_counts.tolist())
    rows = []
    for hop in range(greatest + 1):
        total += chance
        if hop in wanted:
            rows.append(total[reach:] / (hop + 1))
        chance = np.convolve(chance, (0.5, 0, 0.5))[1:-1]

    coefficients = np.stack(rows)
    coefficients[:, 1:] *= 2
    tails = coefficients[:, ::-1].cumsum(axis=1)[:, ::-1]
    coefficients[tails <= cut] = 0
    coefficients /= coefficients.cumsum(axis=1)[:, -1:]
    return coefficients[:, coefficients.any(axis=0)]
