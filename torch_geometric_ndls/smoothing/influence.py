"""Finds after how many hops each node's influence is close to its limit."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from ..kernels.memory import check_fits
from ..kernels.threads import ThreadPool
from .probes import Probes
from .sparse import Array
from .walk import make_walk

MIN_FLOAT32_EPS = 1e-3  # A smaller distance would drown in float32's rounding.
BYTES_PER_NODE = 128  # The vectors beside the probes and the results.


def estimate_hops(
    probes: Probes,
    eps: Sequence[float],
    max_hops: int,
    memory_limit: int | None,
    device: torch.device,
) -> Array:
    """For each ``eps`` and node, the first hop at which the distance is less."""
    adjacency = probes.adjacency
    num_nodes = adjacency.num_nodes
    is_single = min(eps) >= MIN_FLOAT32_EPS and adjacency.fits_float32
    dtype = torch.float32 if is_single else torch.float64
    row_bytes = 2 * probes.width * dtype.itemsize
    # Walk all tiles in step and stop early, or one by one through all the hops.
    in_step_bytes = len(probes.firsts) * row_bytes
    one_by_one_bytes = row_bytes + 8 * max_hops
    per_node = min(in_step_bytes, one_by_one_bytes) + 8 * len(eps) + BYTES_PER_NODE
    needed = adjacency.nbytes + num_nodes * per_node
    check_fits(needed, memory_limit, 'Finding the hops', 'use fewer num_probes')

    walk = make_walk(adjacency, dtype, device)
    bounds = np.square(eps)[:, None] / adjacency.degree ** (2 * probes.r)
    hops = np.zeros(bounds.shape, np.int32)
    is_far = np.ones(bounds.shape, bool)

    def walk_tile(first: int) -> Iterator[Array]:
        """Yields, hop by hop, each row's squared norm in one tile of probes."""
        source = probes.tile(first, dtype, pool).to(walk.device)
        (target,) = walk.new_tiles(1, probes.width)
        yield torch.linalg.vector_norm(source, dim=1).square_().numpy(force=True)
        for _ in range(1, max_hops):
            yield walk.advance(source, target, pool)
            source, target = target, source

    with ThreadPool() as pool:
        tiles = map(walk_tile, probes.firsts)
        distances: Iterable[Array]
        if in_step_bytes <= one_by_one_bytes:
            distances = (sum(rest, one) for one, *rest in zip(*tiles, strict=True))
        else:
            distances = np.zeros((max_hops, num_nodes))
            for tile in tiles:
                for hop, squares in enumerate(tile):
                    distances[hop] += squares
        for squares in distances:
            is_far &= squares >= bounds
            hops += is_far
            if not is_far.any():
                break
    return hops.take(adjacency.row_of, axis=1)
