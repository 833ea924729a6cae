"""One row of the random walk's product with a tile: the loop that sets the speed."""

from typing import Any

from .jit import inline
from .simd import Array, Lanes, add_compensated, at, fma, load, prefetch, zeros

Walk = tuple[Array, Array, Array]  # Row starts, neighbours and inverse degrees.

BLOCK = 64  # The most terms in a running sum; see docs/rounding.md.
# How early to ask for neighbours: this many rows, or fewer if they are wide.
# `index` must have as many spare entries at its end.
LOOKAHEAD, LOOKAHEAD_LANES = 128, 2048
ROWS_AHEAD = 16  # The same for a row itself. The CPU's own guesses come late.


@inline
def _sum_block(
    tile: Array, index: Array, weight: Array | None, start: int, stop: int, lanes: Lanes
) -> Any:
    total, ahead = zeros(lanes), min(LOOKAHEAD, LOOKAHEAD_LANES // len(lanes))
    for position in range(start, stop):
        prefetch(tile, at(index, position + ahead), lanes)
        value = load(tile, at(index, position), lanes)
        if weight is None:
            total = total + value
        else:
            total = fma(value, at(weight, position), total)
    return total


@inline
def _sum_neighbours(
    tile: Array, ptr: Array, index: Array, weight: Array | None, row: int, lanes: Lanes
) -> Any:
    start, stop = at(ptr, row), at(ptr, row + 1)
    if stop - start <= BLOCK:
        return _sum_block(tile, index, weight, start, stop, lanes)
    total, lost = zeros(lanes), zeros(lanes)
    while start < stop:
        end = min(start + BLOCK, stop)
        term = _sum_block(tile, index, weight, start, end, lanes)
        total, lost = add_compensated(total, lost, term)
        start = end
    return total


@inline
def walk_row(
    walk: Walk, weight: Array | None, tile: Array, row: int, lanes: Lanes
) -> Any:
    """The weighted mean of the tile's rows over ``row`` and its neighbours."""
    ptr, index, inverse_degree = walk
    prefetch(tile, row + ROWS_AHEAD, lanes)
    total = _sum_neighbours(tile, ptr, index, weight, row, lanes)
    return (total + load(tile, row, lanes)) * at(inverse_degree, row)
