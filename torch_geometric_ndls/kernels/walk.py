"""Kernels that take the random walk on a tile: a few columns of all rows.

Each computes the rows from ``start`` to ``stop``. ``smoothing/walk.py`` says what they
compute, and does the same in plain torch. On small graphs the two must agree to the
last bit, so the order of operations is fixed, and no product is fused into a sum.
"""

from typing import Any

from .jit import inline, kernel
from .memory import BLOCK
from .simd import (
    Array,
    Lanes,
    absolute,
    add_compensated,
    at,
    flush,
    lane_sum,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    zeros,
)

Rows = tuple[Array, Array, Array]  # Row starts, neighbours and inverse degrees.

# How early to ask for neighbours: this many entries, or fewer if their rows are wide.
LOOKAHEAD, LOOKAHEAD_LANES = 128, 2048
ROWS_AHEAD = 16  # The same for a row itself. The CPU's own guesses come late.


@kernel
def gather(
    source: Array,
    rows: Array,
    factor: Array,
    columns: Array,
    out: Array,
    lanes: Lanes,
    start: int,
    stop: int,
    peaks: Array,
) -> None:
    """Picks rows, shifts and scales them, and finds each column's peak."""
    before, scale = load(columns, 0, lanes), load(columns, 1, lanes)
    after = load(columns, 2, lanes)
    low, high = load(columns, 3, lanes), load(columns, 4, lanes)
    peak = zeros(lanes)
    for position in range(start, stop):
        ahead = min(position + ROWS_AHEAD, stop - 1)
        prefetch(source, at(rows, ahead), lanes)
        prefetch(out, ahead, lanes)
        value = (load(source, at(rows, position), lanes) - before) * scale
        value = minimum(maximum(value * at(factor, position) + after, low), high)
        peak = maximum(peak, absolute(value))
        store(out, position, value)
    store(peaks, 0, peak)


@kernel
def advance(
    rows: Rows,
    weight: Array | None,
    source: Array,
    target: Array,
    squares: Array,
    lanes: Lanes,
    start: int,
    stop: int,
) -> None:
    """Takes a plain step, and writes the new rows' squared norms."""
    for row in range(start, stop):
        value = flush(_walk_row(rows, weight, source, target, row, lanes))
        squares[row] = lane_sum(value * value)
        store(target, row, value)


@kernel
def sum_series(
    rows: Rows,
    weight: Array | None,
    tiles: Array,
    choice: Array,
    terms: Array,
    own: Array,
    gain: Array,
    chebyshev: bool,
    lanes: Lanes,
    steps: tuple[int, int],
    start: int,
    stop: int,
    peaks: Array,
) -> None:
    """Takes a range of steps, adds them to the sums, and raises ``peaks``."""
    totals = tiles[2:]
    peak = load(peaks, 0, lanes)
    for step in range(*steps):
        source, target = tiles[(step - 1) % 2], tiles[step % 2]
        recurs = chebyshev and step > 1
        if step % 3 != 2 and step < len(terms) - 1:
            for row in range(start, stop):
                value = _walk_row(rows, weight, source, target, row, lanes)
                if recurs:
                    value = (value + value) - load(target, row, lanes)
                store(target, row, value)
            continue
        for row in range(start, stop):
            product = _walk_row(rows, weight, source, target, row, lanes)
            before, previous = load(target, row, lanes), load(source, row, lanes)
            value = flush((product + product) - before if recurs else product)
            peak = maximum(peak, absolute(product) * at(gain, row))
            for output in range(len(totals)):
                place = output, row
                series = at(choice, place)
                prefetch(totals, (output, row + ROWS_AHEAD), lanes)
                total = (
                    load(totals, place, lanes) if step > 2 else before * at(own, place)
                )
                total = total + before * at(terms, (step, series, 0))
                total = total + previous * at(terms, (step, series, 1))
                store(totals, place, total + value * at(terms, (step, series, 2)))
            store(target, row, value)
    store(peaks, 0, peak)


@inline
def _walk_row(
    rows: Rows, weight: Array | None, tile: Array, target: Array, row: int, lanes: Lanes
) -> Any:
    """The weighted mean of the tile's rows over ``row`` and its neighbours."""
    ptr, index, inverse_degree = rows
    prefetch(tile, row + ROWS_AHEAD, lanes)
    prefetch(target, row + ROWS_AHEAD, lanes)
    start, stop = at(ptr, row), at(ptr, row + 1)
    own = load(tile, row, lanes)
    if stop - start < BLOCK:
        total = _sum_block(tile, index, weight, start, stop, lanes) + own
    else:
        total = lost = zeros(lanes)
        is_long = stop - start >= BLOCK**2  # Its blocks are too many for a running sum.
        while stop - start >= BLOCK:
            term = _sum_block(tile, index, weight, start, start + BLOCK, lanes)
            total, lost = add_compensated(
                total, lost if is_long else zeros(lanes), term
            )
            start += BLOCK
        total = total + (_sum_block(tile, index, weight, start, stop, lanes) + own)
    return total * at(inverse_degree, row)


@inline
def _sum_block(
    tile: Array, index: Array, weight: Array | None, start: int, stop: int, lanes: Lanes
) -> Any:
    """The loop that sets the speed of smoothing."""
    total = zeros(lanes)
    ahead = min(LOOKAHEAD, LOOKAHEAD_LANES // len(lanes), len(index) - stop)
    for position in range(start, stop):
        prefetch(tile, at(index, position + ahead), lanes)
        value = load(tile, at(index, position), lanes)
        if weight is None:
            total = total + value
        else:
            total = total + value * at(weight, position)
    return total
