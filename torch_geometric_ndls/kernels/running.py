"""Answers many questions about the past in one pass over the sorted events."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .jit import kernel

Array = NDArray[Any]


@kernel
def add_running_means(
    events: tuple[Array, Array, Array],
    rate: float,
    x: Array,
    queries: tuple[Array, Array, Array, Array],
    sums: Array,
    totals: Array,
) -> None:
    """Adds each query's weighted mean to its owner. NaN in ``x`` is left out.

    Args:
        events: The row of ``x`` and the weight of each event, and the time since the
            one before, in a history's order.
        rate: How fast weights fade with time.
        x: The values.
        queries: Their starts, stops, owners and shares, sorted by their stops.
        sums: Gets each mean times its share.
        totals: Gets the share, in the columns that have a mean.
    """
    sources, weights, gaps = events
    starts, stops, owners, shares = queries
    running = np.zeros(x.shape[1])
    counted = np.zeros(x.shape[1])
    start = place = -1
    for query in range(len(starts)):
        if starts[query] != start:
            start = place = starts[query]
            running[:] = 0
            counted[:] = 0
        while place < stops[query]:
            row, weight = x[sources[place]], weights[place]
            kept = np.exp(-rate * gaps[place]) if rate and place > start else 1.0
            for column in range(len(row)):
                is_there = row[column] == row[column]
                added = weight * row[column] if is_there else 0
                running[column] = kept * running[column] + added
                counted[column] = kept * counted[column] + (weight if is_there else 0)
            place += 1
        owner, share = owners[query], shares[query]
        for column in range(len(running)):
            if counted[column] > 0:
                sums[owner, column] += share * running[column] / counted[column]
                totals[owner, column] += share
