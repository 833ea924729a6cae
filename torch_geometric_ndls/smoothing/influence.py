"""Finds after how many hops each node's influence is close to its limit."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..kernels import influence as kernels
from ..kernels.adjacency import label_components, rank_in_components
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency, Array
from .memory import allocate, check_fits
from .tiling import WIDTHS

# Nodes times the nodes of the largest component: a few minutes at 200 hops.
MAX_EXACT_ENTRIES = 50_000**2
MIN_FLOAT32_EPS = 1e-3
BYTES_PER_NODE = 80  # The vectors beside the probes and the results.


class Influence:
    r"""Propagates probe columns, less their limit, and follows the rows' norms.

    For probes :math:`Z` with :math:`\mathbb{E}[Z Z^\top] = I`, the expected squared
    norm of a row of :math:`(\hat{A}^k - \hat{A}^\infty) Z` is its squared distance
    from the limit. Components never mix, so all of them share the same columns.
    """

    def __init__(
        self, adjacency: Adjacency, r: float, num_probes: int | None, seed: int
    ) -> None:
        num_nodes = adjacency.num_nodes
        label = np.arange(num_nodes, dtype=np.int32)
        label_components(adjacency.ptr, adjacency.index, label)
        self.rank, sizes = np.zeros((2, num_nodes), np.int32)
        rank_in_components(adjacency.row_of, label, self.rank, sizes)
        self.size = sizes[label]
        ends = sizes.cumsum()
        self.bounds = np.concatenate([[0], ends[sizes > 0]])
        self.order = np.empty(num_nodes, np.int32)
        self.order[ends[label] - self.size + self.rank] = np.arange(num_nodes)

        largest = int(sizes.max())
        self.adjacency, self.r, self.seed = adjacency, r, seed % 2**63
        self.num_probes = num_probes or largest
        self.width = min(w for w in WIDTHS if w >= min(num_probes or 64, WIDTHS[-1]))
        self.firsts = range(0, min(self.num_probes, largest), self.width)
        if (
            num_probes is None
            and largest > 64
            and num_nodes * largest > MAX_EXACT_ENTRIES
        ):
            raise ValueError(
                f'exact=True would propagate {num_nodes:,} x {largest:,} values, and '
                f'the limit is {MAX_EXACT_ENTRIES:,}; use exact=False, with more '
                f'num_probes for a closer estimate'
            )

    def hops(
        self, eps: Sequence[float], max_hops: int, memory_limit: int | None
    ) -> Array:
        """For each ``eps`` and node, the first hop at which the distance is less."""
        adjacency, num_nodes = self.adjacency, self.adjacency.num_nodes
        is_single = min(eps) >= MIN_FLOAT32_EPS and adjacency.fits_float32
        dtype = np.float32 if is_single else np.float64
        # Walk all tiles in step and stop early, or one by one into a table of hops.
        tile_bytes = 2 * self.width * np.dtype(dtype).itemsize
        in_step_bytes, table_bytes = len(self.firsts) * tile_bytes, 8 * max_hops
        in_step = in_step_bytes <= tile_bytes + table_bytes
        per_node = min(in_step_bytes, tile_bytes + table_bytes) + 16 * len(eps)
        needed = adjacency.nbytes + num_nodes * (per_node + BYTES_PER_NODE)
        check_fits(needed, memory_limit, 'Finding the hops', 'use fewer num_probes')

        hops = np.zeros((len(eps), num_nodes), np.int64)
        is_far = np.ones(hops.shape, bool)
        thresholds = (np.array(eps)[:, None] / adjacency.degree**self.r) ** 2
        with ThreadPool() as pool:
            distances = self._in_step if in_step else self._by_tile
            for squares in distances(max_hops, dtype, pool):
                is_far &= squares >= thresholds
                if not is_far.any():
                    break
                hops += is_far
        return hops[:, adjacency.row_of]

    def _in_step(self, count: int, dtype: type, pool: ThreadPool) -> Iterator[Array]:
        squares = np.empty(self.adjacency.num_nodes)
        walks = [self._walk(first, dtype, squares, pool) for first in self.firsts]
        for _ in range(count):
            squares.fill(0)
            for walk in walks:
                next(walk)
            yield squares

    def _by_tile(self, count: int, dtype: type, pool: ThreadPool) -> Iterator[Array]:
        table = np.zeros((count, self.adjacency.num_nodes))
        squares = np.empty(self.adjacency.num_nodes)
        for first in self.firsts:
            walk = self._walk(first, dtype, squares, pool)
            for row in table:
                squares.fill(0)
                next(walk)
                row += squares
        return iter(table)

    def _walk(
        self, first: int, dtype: type, squares: Array, pool: ThreadPool
    ) -> Iterator[None]:
        """Adds one tile's squared norms to ``squares``, for one more hop each time."""
        adjacency = self.adjacency
        source, target = allocate((2, adjacency.num_nodes, self.width), dtype)
        chunks = adjacency.chunks(source[0].nbytes, pool.size)
        probes = (self.rank, self.size, adjacency.degree**-self.r, self.num_probes)
        pool.starmap(
            partial(kernels.write_probes, *probes, first, self.seed, source), chunks
        )
        limit = np.empty(self.width)
        kernels.subtract_limit(self.order, self.bounds, adjacency.degree, source, limit)

        step = partial(kernels.walk_and_measure, *adjacency.operands(dtype))
        lanes = (dtype(0),) * self.width
        while True:
            pool.starmap(partial(step, source, target, squares, lanes), chunks)
            source, target = target, source
            yield
