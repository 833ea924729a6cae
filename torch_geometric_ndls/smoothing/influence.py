"""Finds after how many hops each node's influence is close to its limit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..kernels import influence as kernels
from ..kernels.adjacency import rank_in_components
from ..kernels.memory import allocate, check_fits
from ..kernels.threads import ThreadPool
from .adjacency import Adjacency, Array, spans
from .tiling import WIDTHS

# Nodes times the nodes of the largest component: a few minutes at 200 hops.
MAX_EXACT_ENTRIES = 50_000**2
MIN_FLOAT32_EPS = 1e-3
BYTES_PER_NODE = 64  # The vectors beside the probes and the results.
# A small graph takes several hops between two checks whether all nodes are done.
BYTES_PER_CHECK, MAX_HOPS_PER_CHECK = 2**29, 16


class Influence:
    r"""Propagates probe columns, less their limit, and follows the rows' norms.

    For probes :math:`Z` with :math:`\mathbb{E}[Z Z^\top] = I`, the expected squared
    norm of a row of :math:`(\hat{A}^k - \hat{A}^\infty) Z` is its squared distance
    from the limit. Components never mix, so all of them share the same columns.
    """

    def __init__(
        self, adjacency: Adjacency, r: float, num_probes: int | None, seed: int
    ) -> None:
        num_nodes, label = adjacency.num_nodes, adjacency.components()
        self.rank, sizes = np.zeros((2, num_nodes), np.int32)
        rank_in_components(adjacency.row_of, label, self.rank, sizes)
        self.size = sizes[label]
        ends = sizes.cumsum(dtype=np.int32)
        self.bounds = np.concatenate([[0], ends[sizes > 0]])
        self.order = np.empty(num_nodes, np.int32)
        self.order[ends[label] - self.size + self.rank] = np.arange(
            num_nodes, dtype=np.int32
        )

        largest = int(sizes.max())
        self.adjacency, self.r, self.seed = adjacency, r, int(seed) % 2**63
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
        row_bytes = self.width * np.dtype(dtype).itemsize
        block = BYTES_PER_CHECK // adjacency.step_bytes(row_bytes) + 1
        block = min(block, MAX_HOPS_PER_CHECK)
        # Walk all tiles in step and stop early, or one by one through all the hops.
        in_step_bytes = len(self.firsts) * 2 * row_bytes + 8 * block
        by_tile_bytes = 2 * row_bytes + 8 * max_hops
        per_node = min(in_step_bytes, by_tile_bytes) + 16 * len(eps) + BYTES_PER_NODE
        needed = adjacency.nbytes + adjacency.cast_bytes + num_nodes * per_node
        check_fits(needed, memory_limit, 'Finding the hops', 'use fewer num_probes')
        if by_tile_bytes < in_step_bytes:
            block = max_hops

        hops, norms = (
            np.zeros((len(eps), num_nodes), np.int32),
            np.zeros((block, num_nodes)),
        )
        settings = (np.array(eps, float), adjacency.degree ** (2 * self.r))
        step = partial(kernels.walk_and_measure, *adjacency.operands(dtype))
        lanes = (dtype(0),) * self.width
        kept: dict[int, Array] = {}

        def walk(first: int, hop: int, norms: Array) -> None:
            tiles = kept[first] if hop else self._probes(first, dtype, pool)
            if block < max_hops:
                kept[first] = tiles

            def work(start: int, stop: int, chunk: int) -> None:
                step(
                    tiles, hop, norms, lanes, (start, stop), *chunks[chunk : chunk + 2]
                )

            pool.run_steps(work, len(norms), len(chunks) - 1)

        with ThreadPool() as pool:
            chunks = adjacency.chunks(row_bytes, pool.size)
            for hop in range(0, max_hops, block):
                norms = norms[: max_hops - hop]
                for first in self.firsts:
                    walk(first, hop, norms)
                count = partial(kernels.count_hops, norms, *settings, hop, hops)
                pool.starmap(count, spans(num_nodes, 16 * (block + 1)))
                if hops.max() < hop + block:
                    break
        return hops.take(adjacency.row_of, axis=1)

    def _probes(self, first: int, dtype: type, pool: ThreadPool) -> Array:
        """Two tiles, of which the first holds the probes from ``first`` on."""
        adjacency = self.adjacency
        tiles = allocate((2, adjacency.num_nodes, self.width), dtype)
        tile, limit = tiles[0], np.empty(self.width)
        probes = (self.rank, self.size, adjacency.degree**-self.r, self.num_probes)
        write = partial(kernels.write_probes, *probes, first, self.seed, tile)
        pool.starmap(write, spans(len(tile), 2 * tile[0].nbytes))
        components, lanes = (self.order, self.bounds), (dtype(0),) * self.width
        kernels.subtract_limit(*components, adjacency.degree, tile, limit, lanes)
        return tiles
