"""The random columns from which the LSI is estimated."""

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import allocate_tensor, spans
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency
from .sparse import Array, SparseProduct, group_by
from .walk import WIDTHS

# Nodes times the nodes of the largest component: a few minutes at 200 hops.
MAX_EXACT_ENTRIES = 50_000**2
# For each byte, a sign per bit.
SIGNS = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 1.0, -1.0)


class Probes:
    r"""Columns :math:`Z` with :math:`\mathbb{E}[Z Z^\top] = I`, less their limit.

    The expected squared norm of a row of :math:`(\hat{A}^k - \hat{A}^\infty) Z` is its
    squared distance from the limit. Components never mix, so all share the columns. One
    of at most ``count`` nodes gets the identity. A larger one gets signs that depend
    only on the seed, the column and the node's rank in it.

    Args:
        adjacency: The graph.
        r: The exponent of the normalisation.
        count: The number of columns, or :obj:`None` for as many as are exact.
        seed: Picks the signs.

    Attributes:
        width: The columns of a tile.
        firsts: The first column of each tile.
    """

    def __init__(
        self, adjacency: Adjacency, r: float, count: int | None, seed: int
    ) -> None:
        self.adjacency = adjacency
        self.r = r
        self.seed = np.array([int(seed) % 2**63], np.uint64)
        num_nodes = adjacency.num_nodes
        is_first = adjacency.components == np.arange(num_nodes)
        self.component = (is_first.cumsum(dtype=np.int32) - 1)[adjacency.components]
        groups = self.component.take(adjacency.row_of)
        self.ptr, self.order = group_by(
            groups, adjacency.row_of, int(is_first.sum()), adjacency.is_small
        )
        self.sizes = np.diff(self.ptr)
        self.rank = np.empty(num_nodes, np.int32)
        self.rank[self.order] = np.arange(num_nodes) - self.ptr[:-1].repeat(self.sizes)

        largest = int(self.sizes.max())
        self.count = count or largest
        needed = min(self.count, largest)
        self.width = min(w for w in WIDTHS if w >= min(needed, WIDTHS[-1]))
        self.firsts = range(0, needed, self.width)
        is_too_large = len(self.firsts) > 1 and num_nodes * largest > MAX_EXACT_ENTRIES
        if count is None and is_too_large:
            raise ValueError(
                f'exact=True would propagate {num_nodes:,} x {largest:,} values, and '
                f'the limit is {MAX_EXACT_ENTRIES:,}; use exact=False, with more '
                f'num_probes for a closer estimate'
            )

    def tile(self, first: int, dtype: torch.dtype, pool: ThreadPool) -> Tensor:
        """The columns from ``first`` on, times :math:`D^{-r}`, on the CPU."""
        degree = self.adjacency.degree
        tile = allocate_tensor((len(degree), self.width), dtype)
        values = tile.numpy()
        parts = spans(len(values), values[0].nbytes)
        pool.map(lambda rows: self._write(first, rows, values[rows]), parts)

        # The walk's limit is each component's mean, weighted by degree.
        share = degree / np.bincount(self.component, degree)[self.component]
        weight = torch.from_numpy(share[self.order]).to(dtype)
        limit = SparseProduct(self.ptr, self.order, weight)(tile).numpy()

        def subtract_limit(rows: slice) -> None:
            values[rows] -= limit.take(self.component[rows], axis=0)

        pool.map(subtract_limit, parts)
        return tile

    def _write(self, first: int, rows: slice, out: Array) -> None:
        rank = self.rank[rows]
        factor = self.adjacency.degree[rows] ** -self.r
        is_exact = self.sizes.take(self.component[rows]) <= self.count
        hashes = _mix(_mix(_mix(self.seed) + np.uint64(first)) + rank.astype(np.uint64))
        octets = hashes.astype('<u8', copy=False).view(np.uint8).reshape(-1, 8)
        signs = SIGNS[:, : self.width].astype(out.dtype)
        signs = signs.take(octets[:, : max(self.width // 8, 1)], axis=0)
        size = (~is_exact * factor / self.count**0.5).astype(out.dtype)
        np.einsum('ij,i->ij', signs.reshape(out.shape), size, out=out)
        out[:, self.count - first :] = 0
        ones = np.flatnonzero(is_exact & (first <= rank) & (rank < first + self.width))
        out[ones, rank[ones] - first] = factor[ones]


def _mix(state: Array) -> Array:
    """The SplitMix64 hash."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))
