"""Kernels that lay out a large graph in CSR form, and find its components.

An undirected edge is one 64-bit *key*: its lesser end in the upper half, and its
greater end in the lower half. Sorted keys visit the greater ends at random.
"""

from typing import Any

import numpy as np

from .jit import inline, kernel
from .simd import Array, at, prefetch

LOWER_HALF = 0xFFFFFFFF
# The vectors of a large graph miss the cache, so an entry is asked for this many turns
# early. What it points to is asked for half as early.
AHEAD = 32
ONE_ENTRY = (0.0,)


@kernel
def find_hubs(keys: Array, counts: Array, hub: Array) -> None:
    """Counts each node's neighbours, and finds the hub that it reaches by climbing.

    A node climbs to its neighbour of greatest degree, until it has no greater one.
    """
    for edge, key in enumerate(keys):
        prefetch(counts, _ahead(keys, edge, AHEAD) & LOWER_HALF, ONE_ENTRY)
        counts[key >> 32] += 1
        counts[key & LOWER_HALF] += 1
    for node in range(len(hub)):
        hub[node] = counts[node] << 32 | node
    for edge, key in enumerate(keys):
        a, b = key >> 32, key & LOWER_HALF
        prefetch(counts, _ahead(keys, edge, AHEAD) & LOWER_HALF, ONE_ENTRY)
        prefetch(hub, _ahead(keys, edge, AHEAD) & LOWER_HALF, ONE_ENTRY)
        hub[a] = max(hub[a], counts[b] << 32 | b)
        hub[b] = max(hub[b], counts[a] << 32 | a)
    for node in range(len(hub)):
        prefetch(hub, _ahead(hub, node, AHEAD) & LOWER_HALF, ONE_ENTRY)
        top = hub[node] & LOWER_HALF
        while hub[top] & LOWER_HALF != top:
            hub[top] = hub[hub[top] & LOWER_HALF] & LOWER_HALF
            top = hub[top]
        hub[node] = top


@kernel
def group_by(groups: Array, values: Array, ptr: Array, out: Array) -> None:
    """A stable counting sort of ``values`` into ``out``.

    ``ptr`` starts as zeros, two more than there are groups. All but its last entry
    become the groups' bounds.
    """
    for position, group in enumerate(groups):
        prefetch(ptr, _ahead(groups, position, AHEAD), ONE_ENTRY)
        ptr[group + 2] += 1
    for group in range(2, len(ptr)):
        ptr[group] += ptr[group - 1]
    for position, group in enumerate(groups):
        prefetch(ptr, _ahead(groups, position, AHEAD), ONE_ENTRY)
        prefetch(out, at(ptr, _ahead(groups, position, AHEAD // 2) + 1), ONE_ENTRY)
        out[at(ptr, group + 1)] = values[position]
        ptr[group + 1] += 1


@kernel
def fill_rows(
    keys: Array,
    key_weight: Array | None,
    row_of: Array,
    cursor: Array,
    index: Array,
    weight: Array,
    side: int,
) -> None:
    """Writes each node's lesser (``side`` 0) or greater (1) neighbours to its row.

    ``cursor`` holds each node's next free position. Lesser neighbours fill a row from
    its start and greater ones from its end, so both sides can run at once.
    """
    for edge, key in enumerate(keys):
        a, b = key >> 32, key & LOWER_HALF
        node, neighbor = (a, b) if side else (b, a)
        later = _ahead(keys, edge, AHEAD) & LOWER_HALF
        if side:
            prefetch(row_of, later, ONE_ENTRY)
        else:
            prefetch(cursor, later, ONE_ENTRY)
            sooner = _ahead(keys, edge, AHEAD // 2) & LOWER_HALF
            prefetch(index, at(cursor, sooner), ONE_ENTRY)
        position = cursor[node]
        cursor[node] = position + 1 - 2 * side
        index[position] = row_of[neighbor]
        if key_weight is not None:
            weight[position] = key_weight[edge]


@kernel
def label_components(ptr: Array, index: Array, label: Array) -> None:
    """Turns ``label``, each row's number, into the first row of its component.

    This is union-find. SciPy's search would copy the graph with 64-bit weights, and
    it stops at 2³¹ entries.
    """
    for row in range(len(label)):
        root = row
        for position in range(ptr[row], ptr[row + 1]):
            prefetch(label, _ahead(index, position, AHEAD), ONE_ENTRY)
            other: Any = np.int64(index[position])
            if other > row:
                continue
            while label[other] != other:
                label[other] = label[label[other]]
                other = label[other]
            label[max(root, other)] = min(root, other)
            root = min(root, other)
    for row in range(len(label)):
        label[row] = label[label[row]]


@inline
def _ahead(array: Array, position: int, turns: int) -> Any:
    return at(array, min(position + turns, len(array) - 1))
