"""Kernels that follow the distance between a node's influence and its limit."""

import numpy as np

from .jit import inline, kernel
from .simd import (
    Array,
    Lanes,
    at,
    flush,
    lane_sum,
    load,
    prefetch,
    prefetch_item,
    store,
)
from .walk import ROWS_AHEAD, Walk, walk_row


@inline
def _mix(state: np.uint64) -> np.uint64:
    """The SplitMix64 hash."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def write_probes(
    rank: Array,
    size: Array,
    factor: Array,
    num_probes: int,
    first: int,
    seed: int,
    tile: Array,
    start: int,
    stop: int,
) -> None:
    """Writes the probe columns from ``first`` on, times ``factor``, to a tile.

    A component of at most ``num_probes`` nodes gets the identity. A larger one gets
    signs that depend only on the seed, the column and the node's rank in it.
    """
    width = min(tile.shape[1], num_probes - first)
    key = _mix(_mix(np.uint64(seed)) + np.uint64(first))
    for row in range(start, stop):
        for column in range(tile.shape[1]):
            tile[row, column] = 0
        if size[row] > num_probes:
            bits = np.int64(_mix(key + np.uint64(rank[row])))
            value = factor[row] / np.sqrt(num_probes)
            for column in range(width):
                tile[row, column] = value if bits >> column & 1 else -value
        elif first <= rank[row] < first + width:
            tile[row, rank[row] - first] = factor[row]


@kernel
def subtract_limit(
    order: Array, bounds: Array, degree: Array, tile: Array, limit: Array, lanes: Lanes
) -> None:
    """Subtracts from each component the walk's limit: its mean weighted by degree.

    ``order`` lists the rows by component, and ``limit`` is scratch space.
    """
    last = len(order) - 1
    for component in range(len(bounds) - 1):
        positions = range(bounds[component], bounds[component + 1])
        volume = 0.0
        for column in range(len(limit)):
            limit[column] = 0
        for position in positions:
            row, ahead = order[position], at(order, min(position + ROWS_AHEAD, last))
            prefetch(tile, ahead, lanes)
            prefetch_item(degree, ahead)
            volume += degree[row]
            for column in range(len(limit)):
                limit[column] += degree[row] * tile[row, column]
        for column in range(len(limit)):
            limit[column] /= volume
        for position in positions:
            row, ahead = order[position], at(order, min(position + ROWS_AHEAD, last))
            prefetch(tile, ahead, lanes)
            for column in range(len(limit)):
                tile[row, column] -= limit[column]


@kernel
def walk_and_measure(
    walk: Walk,
    weight: Array | None,
    tiles: Array,
    first_hop: int,
    norms: Array,
    lanes: Lanes,
    steps: tuple[int, int],
    start: int,
    stop: int,
) -> None:
    """Takes steps. Before each, it adds the squared norms to that row of ``norms``.

    ``tiles`` holds hop ``k`` at ``k % 2``.
    """
    for step in range(*steps):
        hop = first_hop + step
        source, target = tiles[hop % 2], tiles[(hop + 1) % 2]
        for row in range(start, stop):
            store(target, row, flush(walk_row(walk, weight, source, row, lanes)))
            own = load(source, row, lanes)
            norms[step, row] += lane_sum(own * own)


@kernel
def count_hops(
    norms: Array,
    eps: Array,
    gain: Array,
    first_hop: int,
    hops: Array,
    start: int,
    stop: int,
) -> None:
    """Adds the hops in ``norms`` for which each row stays ``eps`` from its limit.

    ``norms`` is left as zeros.
    """
    for step in range(len(norms)):
        squares, gains = norms[step, start:stop], gain[start:stop]
        for choice in range(len(eps)):
            counts, least = hops[choice, start:stop], eps[choice] * eps[choice]
            for row in range(len(counts)):
                is_far = squares[row] * gains[row] >= least
                counts[row] += is_far & (counts[row] == first_hop + step)
        for row in range(len(squares)):
            squares[row] = 0
