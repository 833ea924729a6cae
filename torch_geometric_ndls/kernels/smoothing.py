"""Kernels that smooth one tile of columns.

``tiles`` holds two steps of the recurrence, step ``k`` at ``k % 2``, and then one
running sum per output.
"""

from .jit import kernel
from .simd import (
    Array,
    Lanes,
    absolute,
    at,
    flush,
    fma,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    zeros,
)
from .walk import ROWS_AHEAD, Walk, walk_row

# The rows of a tile's `columns`, which hold one setting per column.
CENTRE, SCALE, UNSCALE, LOW, HIGH = range(5)


@kernel
def widen_ranges(x: Array, low: Array, high: Array) -> None:
    """Extends each column's range to the values of ``x``. A NaN stays in ``high``."""
    for row in range(len(x)):
        for column in range(len(low)):
            value, least, greatest = x[row, column], low[column], high[column]
            low[column] = value if value < least else least
            high[column] = value if (value > greatest) | (value != value) else greatest


@kernel
def load_tile(
    x: Array,
    columns: Array,
    row_of: Array,
    factor: Array,
    tile: Array,
    lanes: Lanes,
    start: int,
    stop: int,
) -> None:
    """Centres and scales the nodes' values, and moves each to its row."""
    centre, scale = load(columns, CENTRE, lanes), load(columns, SCALE, lanes)
    for node in range(start, stop):
        ahead = min(node + ROWS_AHEAD, stop - 1)
        prefetch(x, ahead, lanes)
        prefetch(tile, at(row_of, ahead), lanes)
        value = (load(x, node, lanes) - centre) * scale
        store(tile, at(row_of, node), value * at(factor, node))


@kernel
def advance(
    walk: Walk,
    weight: Array | None,
    gain: Array,
    need: Array,
    least_need: int,
    slot: Array,
    terms: Array,
    chebyshev: bool,
    tiles: Array,
    peak: Array,
    lanes: Lanes,
    steps: tuple[int, int],
    start: int,
    stop: int,
) -> None:
    """Runs steps of the Chebyshev or power recurrence, and adds them to the sums.

    A row holds three steps at the moment it is updated, so the sums are touched only
    every third step and at the row's last, ``need[row]``. ``terms[step, slot]`` holds
    the three coefficients. ``peak`` grows to each column's greatest product.
    """
    num_outputs, num_rows = slot.shape
    sums = tiles[2:].reshape(num_outputs * num_rows, len(lanes))
    greatest = load(peak, 0, lanes)
    for step in range(steps[0] + 1, steps[1] + 1):
        source, target = tiles[(step - 1) % 2], tiles[step % 2]
        older = target if step > 1 else source
        recur, is_third = chebyshev and step > 1, step % 3 == 2
        if recur and not is_third and step < least_need:  # Most steps: a leaner loop.
            for row in range(start, stop):
                prefetch(target, row + ROWS_AHEAD, lanes)
                product = walk_row(walk, weight, source, row, lanes)
                store(target, row, (product + product) - load(target, row, lanes))
            continue
        for row in range(start, stop):
            if at(need, row) < step:
                continue
            prefetch(target, row + ROWS_AHEAD, lanes)
            product = walk_row(walk, weight, source, row, lanes)
            previous, before = load(source, row, lanes), load(older, row, lanes)
            value = (product + product) - before if recur else product
            if is_third or at(need, row) == step:
                value = flush(value)
                greatest = maximum(greatest, absolute(product) * at(gain, row))
                for output in range(num_outputs):
                    position, series = output * num_rows + row, slot[output, row]
                    prefetch(sums, position + ROWS_AHEAD, lanes)
                    total = load(sums, position, lanes) if step > 2 else zeros(lanes)
                    total = fma(before, terms[step, series, 0], total)
                    total = fma(previous, terms[step, series, 1], total)
                    store(sums, position, fma(value, terms[step, series, 2], total))
            store(target, row, value)
    store(peak, 0, greatest)


@kernel
def store_tile(
    sums: Array,
    columns: Array,
    nodes: Array,
    row_of: Array,
    factor: Array,
    alpha: float,
    x: Array,
    out: Array,
    peak: Array,
    lanes: Lanes,
    start: int,
    stop: int,
) -> None:
    """Undoes :func:`load_tile` for ``nodes``, and mixes ``alpha`` of ``x`` back in.

    A node whose ``factor`` is 0 keeps its input. ``peak`` receives each column's
    greatest magnitude.
    """
    centre, unscale = load(columns, CENTRE, lanes), load(columns, UNSCALE, lanes)
    low, high = load(columns, LOW, lanes), load(columns, HIGH, lanes)
    greatest = zeros(lanes)
    for position in range(start, stop):
        ahead = min(position + ROWS_AHEAD, stop - 1)
        prefetch(sums, at(row_of, at(nodes, ahead)), lanes)
        prefetch(out, ahead, lanes)
        node = at(nodes, position)
        if at(factor, position) == 0:
            value = load(x, node, lanes)
        else:
            value = load(sums, at(row_of, node), lanes) * at(factor, position)
            value = minimum(maximum(fma(value, unscale, centre), low), high)
            if alpha != 0:
                value = fma(load(x, node, lanes), alpha, value * (1 - alpha))
        greatest = maximum(greatest, absolute(value))
        store(out, position, value)
    store(peak, 0, greatest)
