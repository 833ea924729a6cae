"""Kernels that smooth one tile of columns.

``tiles`` holds two steps of the recurrence, step ``k`` at ``k % 2``, and then one
running sum per output. Each kernel works on the rows from ``start`` to ``stop``.
"""

from .jit import kernel
from .simd import absolute, at, flush, fma, load, maximum, minimum, store, zeros
from .walk import Array, Lanes, sum_neighbours

# The rows of a tile's `columns`, which hold one setting per column.
CENTRE, SCALE, UNSCALE, LOW, HIGH = range(5)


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
        value = (load(x, node, lanes) - centre) * scale
        store(tile, at(row_of, node), value * at(factor, node))


@kernel
def advance(
    ptr: Array,
    index: Array,
    weight: Array | None,
    inverse_degree: Array,
    gain: Array,
    need: Array,
    slot: Array,
    terms: Array,
    chebyshev: bool,
    tiles: Array,
    peak: Array,
    lanes: Lanes,
    first_step: int,
    last_step: int,
    start: int,
    stop: int,
) -> None:
    """Runs steps of the Chebyshev or power recurrence, and adds them to the sums.

    A row holds three steps at the moment it is updated, so the sums are touched only
    every third step and at the row's last, ``need[row]``. ``terms[step, slot]`` holds
    the three coefficients. ``peak`` grows to each column's greatest magnitude.
    """
    num_outputs, num_rows = slot.shape
    sums = tiles[2:].reshape(num_outputs * num_rows, len(lanes))
    greatest = load(peak, 0, lanes)
    for step in range(first_step, last_step + 1):
        source, target = tiles[(step - 1) % 2], tiles[step % 2]
        older = target if step > 1 else source
        recur, is_third = chebyshev and step > 1, step % 3 == 2
        for row in range(start, stop):
            if at(need, row) < step:
                continue
            value = sum_neighbours(source, ptr, index, weight, row, lanes)
            previous, before = load(source, row, lanes), load(older, row, lanes)
            value = (value + previous) * at(inverse_degree, row)
            if recur:
                value = (value + value) - before
            if is_third or at(need, row) == step:
                value = flush(value)
                greatest = maximum(greatest, absolute(value) * at(gain, row))
                for output in range(num_outputs):
                    position, series = output * num_rows + row, slot[output, row]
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
