"""Kernels that summarise the source rows of each destination, leaving out NaN."""

from typing import Any

import numpy as np

from .jit import inline, kernel
from .memory import BLOCK
from .simd import (
    Array,
    Lanes,
    add_compensated,
    at,
    fma,
    if_at_most,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    zeros,
)

LOOKAHEAD = 16  # How many edges early a row is asked for.


@kernel
def summarise(
    ptr: Array,
    index: Array,
    weight: Array | None,
    x: Array,
    rows: Array,
    outs: tuple[Array, Array, Array, Array],
    empty: float,
    lanes: Lanes,
    first: int,
    last: int,
) -> None:
    """Writes sums, means, maxima and minima to those ``outs`` that have rows.

    ``x`` is at least as wide as ``lanes``; its last vector overlaps the one before.
    """
    sums, means, maxima, minima = outs
    for position in range(first, last):
        start, stop = at(ptr, at(rows, position)), at(ptr, at(rows, position) + 1)
        for column in range(0, x.shape[1], len(lanes)):
            column = min(column, x.shape[1] - len(lanes))
            if len(sums) or len(means):
                total, count = _sum(x, column, index, weight, start, stop, lanes)
                if len(sums):
                    store(sums, (position, column), total)
                if len(means):
                    mean = if_at_most(count, 0, empty, total / count)
                    store(means, (position, column), mean)
            if len(maxima) or len(minima):
                low, high = _extremes(x, column, index, start, stop, lanes)
                if len(maxima):
                    store(
                        maxima, (position, column), if_at_most(low, high, high, empty)
                    )
                if len(minima):
                    store(minima, (position, column), if_at_most(low, high, low, empty))


@inline
def _read(x: Array, column: int, index: Array, edge: int, lanes: Lanes) -> Any:
    prefetch(x, (at(index, min(edge + LOOKAHEAD, len(index) - 1)), column), lanes)
    return load(x, (at(index, edge), column), lanes)


@inline
def _sum_block(
    x: Array,
    column: int,
    index: Array,
    weight: Array | None,
    start: int,
    stop: int,
    lanes: Lanes,
) -> tuple[Any, Any]:
    total, count = zeros(lanes), zeros(lanes)
    for edge in range(start, stop):
        value = _read(x, column, index, edge, lanes)
        share = 1 if weight is None else at(weight, edge)
        total = if_at_most(value, value, fma(value, share, total), total)
        count = if_at_most(value, value, count + share, count)
    return total, count


@inline
def _sum(
    x: Array,
    column: int,
    index: Array,
    weight: Array | None,
    start: int,
    stop: int,
    lanes: Lanes,
) -> tuple[Any, Any]:
    """The weighted sum of the values that are not NaN, and that of their weights."""
    if stop - start <= BLOCK:
        return _sum_block(x, column, index, weight, start, stop, lanes)
    total = total_lost = count = count_lost = zeros(lanes)
    for block in range(start, stop, BLOCK):
        end = min(block + BLOCK, stop)
        values, weights = _sum_block(x, column, index, weight, block, end, lanes)
        total, total_lost = add_compensated(total, total_lost, values)
        count, count_lost = add_compensated(count, count_lost, weights)
    return total, count


@inline
def _extremes(
    x: Array, column: int, index: Array, start: int, stop: int, lanes: Lanes
) -> tuple[Any, Any]:
    low, high = zeros(lanes) + np.inf, zeros(lanes) - np.inf
    for edge in range(start, stop):
        value = _read(x, column, index, edge, lanes)
        low, high = minimum(value, low), maximum(value, high)
    return low, high
