r"""The mean of hops :math:`0..K`, as a polynomial in the walk for each ``K``."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from .adjacency import Array


@dataclass(frozen=True, eq=False)
class Series:
    """One polynomial per distinct hop count.

    Attributes:
        coefficients: A row per hop count, which sums to 1, and a column per step.
        chebyshev: Whether step ``k`` is the Chebyshev polynomial or the power.
    """

    coefficients: Array
    chebyshev: bool

    @classmethod
    def of_powers(cls, hop_counts: Array) -> Self:
        """The definition itself: ``K`` steps, and stable on every graph."""
        counts = hop_counts[:, None]
        return cls((np.arange(counts.max() + 1) <= counts) / (counts + 1), False)

    @classmethod
    def of_chebyshev(cls, hop_counts: Array, cut: float) -> Self:
        r"""About :math:`4.3 \sqrt{K}` steps, for ascending ``hop_counts``.

        The coefficient of :math:`T_j` in :math:`\lambda^k` is the chance that a walk
        of ``k`` coin tosses ends ``j`` from its start. Each series loses a tail of at
        most ``cut``, whatever the other hop counts are.
        """
        greatest = int(hop_counts[-1])
        reach = min(greatest, math.ceil(math.sqrt(100 * greatest)))  # Beyond: < 1e-21.
        chance, total = np.zeros((2, 2 * reach + 1))
        chance[reach] = 1
        rows, wanted = [], set(hop_counts.tolist())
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
        return cls(coefficients[:, coefficients.any(axis=0)], True)

    @property
    def degrees(self) -> Array:
        """The last step that each polynomial needs."""
        return np.asarray(np.count_nonzero(self.coefficients, axis=1) - 1)

    def terms(self) -> Array:
        """For each step and polynomial, the coefficients of the last three steps.

        Sums are updated at steps 2, 5, 8 and so on. Steps that such an update has
        already added get 0.
        """
        padded = np.pad(self.coefficients, ((0, 0), (2, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, 3, axis=1)
        is_pending = np.arange(windows.shape[1])[:, None] % 3 >= (2, 1, 0)
        return np.asarray(windows * is_pending).transpose(1, 0, 2)
