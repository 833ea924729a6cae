"""Sets of integers, as hash tables with open addressing.

A table holds positions in a list of keys, has a power of two as its size, and is never
more than half full.
"""

import numpy as np
from numpy.typing import NDArray

from .jit import inline, kernel

Indices = NDArray[np.int64]
Table = NDArray[np.int32]

EMPTY = -1
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def find_cell(table: Table, keys: Indices, key: int) -> int:
    """The cell that holds a key's position, or the empty one where it belongs."""
    mask = len(table) - 1
    cell = np.int64(np.uint64(key) * GOLDEN >> np.uint64(32)) & mask
    while table[cell] != EMPTY and keys[table[cell]] != key:
        cell = (cell + 1) & mask
    return int(cell)


@kernel
def index_keys(keys: Indices, capacity: int) -> Table:
    """A table of each key's first position, with room for ``capacity`` keys."""
    size = 2
    while size < 2 * capacity:
        size *= 2
    table = np.full(size, EMPTY, np.int32)
    for position in range(len(keys) - 1, -1, -1):
        table[find_cell(table, keys, keys[position])] = position
    return table
