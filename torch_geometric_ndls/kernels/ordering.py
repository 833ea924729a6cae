"""Sorts a graph's edges in linear time."""

import numpy as np
from numpy.typing import NDArray

from .jit import kernel

Indices = NDArray[np.int64]


@kernel
def counting_sort(keys: Indices, order: Indices, num_keys: int) -> Indices:
    """Sorts the positions in ``order`` by their key, keeping ties as they are."""
    slot = np.zeros(num_keys + 1, np.int64)
    for position in order:
        slot[keys[position] + 1] += 1
    for key in range(num_keys):
        slot[key + 1] += slot[key]
    result = np.empty(len(order), np.int64)
    for position in order:
        result[slot[keys[position]]] = position
        slot[keys[position]] += 1
    return result
