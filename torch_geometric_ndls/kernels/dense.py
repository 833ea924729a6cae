"""Smoothing by its definition, for graphs of a few dozen nodes."""

import numpy as np

from .jit import kernel
from .simd import Array


@kernel
def mean_of_powers(
    ptr: Array, index: Array, weight: Array | None, degree: Array, hops: Array
) -> Array:
    """A matrix whose row ``i`` is the mean of that row of the walk's first powers."""
    size = len(degree)
    total, power, following = np.eye(size), np.eye(size), np.eye(size)
    for hop in range(1, hops.max() + 1):
        for row in range(size):
            for column in range(size):
                following[row, column] = power[row, column] / degree[row]
            for position in range(ptr[row], ptr[row + 1]):
                share = (1 if weight is None else weight[position]) / degree[row]
                other = power[index[position]]
                for column in range(size):
                    following[row, column] += share * other[column]
            if hop <= hops[row]:
                for column in range(size):
                    total[row, column] += following[row, column]
        power, following = following, power
    for row in range(size):
        for column in range(size):
            total[row, column] /= hops[row] + 1
    return total
