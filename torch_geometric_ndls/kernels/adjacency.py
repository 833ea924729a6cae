"""Kernels that build and inspect a symmetric adjacency in CSR form.

An undirected edge is one 64-bit *key*: its smaller end in the upper half, and its
larger end in the lower half.
"""

from typing import Any

import numpy as np

from .jit import inline, kernel
from .simd import Array, at, prefetch_item

LOWER_HALF = 0xFFFFFFFF
WINDOW = 2048
MAX_SORTED_DEGREE = 64
# Past a few million nodes their vectors leave the cache, so entries are asked for this
# many turns early. What one of them points to is asked for half as early.
AHEAD = 32


@inline
def _ahead(array: Array, position: int, turns: int) -> Any:
    return at(array, min(position + turns, len(array) - 1))


@kernel
def write_keys(src: Array, dst: Array, offsets: tuple[int, int], keys: Array) -> None:
    """Packs each edge into a key, after shifting its two ends by ``offsets``."""
    for edge in range(len(keys)):
        a, b = src[edge] + offsets[0], dst[edge] + offsets[1]
        keys[edge] = min(a, b) << 32 | max(a, b)


@kernel
def merge_keys(keys: Array, weight: Array | None, counts: Array) -> int:
    """Moves the distinct edges of sorted ``keys`` to the front; returns how many.

    Loops and edges of weight 0 are dropped, copies keep their greatest weight, and
    ``counts`` receives each node's number of neighbours.
    """
    size, last = 0, -1
    for edge in range(len(keys)):
        key = keys[edge]
        prefetch_item(counts, _ahead(keys, edge, AHEAD) & LOWER_HALF)
        if weight is not None:
            if weight[edge] == 0:
                continue
            if key == last:
                weight[size - 1] = max(weight[size - 1], weight[edge])
            else:
                weight[size] = weight[edge]
        a, b = key >> 32, key & LOWER_HALF
        if key != last and a != b:
            keys[size] = last = key
            counts[a] += 1
            counts[b] += 1
            size += 1
    return size


@kernel
def order_by_hub(
    keys: Array, counts: Array, hub: Array, slot: Array, order: Array
) -> None:
    """Lists nodes together that reach the same hub by climbing to greater degrees.

    This cheap clustering brings many neighbours close in memory. ``hub`` and ``slot``
    are scratch space, and ``slot`` starts as one zero more than there are nodes.
    """
    for node in range(len(hub)):
        hub[node] = counts[node] << 32 | node
    for edge in range(len(keys)):
        a, b = keys[edge] >> 32, keys[edge] & LOWER_HALF
        later = _ahead(keys, edge, AHEAD) & LOWER_HALF
        prefetch_item(counts, later)
        prefetch_item(hub, later)
        hub[a] = max(hub[a], counts[b] << 32 | b)
        hub[b] = max(hub[b], counts[a] << 32 | a)
    for node in range(len(hub)):
        hub[node] &= LOWER_HALF
    for node in range(len(hub)):
        prefetch_item(hub, _ahead(hub, node, AHEAD))
        prefetch_item(hub, at(hub, _ahead(hub, node, AHEAD // 2)))
        top = node
        while hub[top] != top:
            hub[top] = hub[hub[top]]
            top = hub[top]
        hub[node] = top
    for node in range(len(hub)):
        prefetch_item(slot, _ahead(hub, node, AHEAD))
        slot[hub[node] + 1] += 1
    for node in range(len(hub)):
        slot[node + 1] += slot[node]
    for node in range(len(hub)):
        prefetch_item(slot, _ahead(hub, node, AHEAD))
        prefetch_item(order, at(slot, _ahead(hub, node, AHEAD // 2)))
        order[slot[hub[node]]] = node
        slot[hub[node]] += 1


@kernel
def assign_rows(
    order: Array, counts: Array, row_of: Array, ptr: Array, starts: Array
) -> None:
    """Gives each node a row, sorting by degree within windows of ``order``.

    Runs of equal degree make the neighbour loop predictable, and the windows keep
    neighbours close. ``starts`` is scratch space.
    """
    for first in range(0, len(counts), WINDOW):
        nodes = order[first : first + WINDOW]
        for degree in range(len(starts)):
            starts[degree] = 0
        for node in nodes:
            prefetch_item(row_of, node)
            starts[min(counts[node], MAX_SORTED_DEGREE) + 1] += 1
        for degree in range(1, len(starts)):
            starts[degree] += starts[degree - 1]
        for node in nodes:
            degree = min(counts[node], MAX_SORTED_DEGREE)
            row_of[node] = first + starts[degree]
            ptr[first + starts[degree] + 1] = counts[node]
            starts[degree] += 1
    for row in range(len(counts)):
        ptr[row + 1] += ptr[row]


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
    """Writes each node's smaller (``side`` 0) or larger (1) neighbours to its row.

    ``cursor`` holds each node's next free position. Smaller neighbours fill a row
    from its start and larger ones from its end, so both sides can run at once.
    """
    for edge in range(len(keys)):
        a, b = keys[edge] >> 32, keys[edge] & LOWER_HALF
        node, neighbour = (a, b) if side else (b, a)
        later = _ahead(keys, edge, AHEAD) & LOWER_HALF
        if side:
            prefetch_item(row_of, later)
        else:
            prefetch_item(cursor, later)
            prefetch_item(
                index, at(cursor, _ahead(keys, edge, AHEAD // 2) & LOWER_HALF)
            )
        position = cursor[node]
        cursor[node] = position + 1 - 2 * side
        index[position] = row_of[neighbour]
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
            prefetch_item(label, _ahead(index, position, AHEAD))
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


@kernel
def rank_in_components(row_of: Array, label: Array, rank: Array, sizes: Array) -> None:
    """Numbers each component's rows in the order of their nodes, and counts them."""
    for node in range(len(row_of)):
        row, later = row_of[node], _ahead(row_of, node, AHEAD)
        prefetch_item(label, later)
        prefetch_item(rank, later)
        rank[row] = sizes[label[row]]
        sizes[label[row]] += 1


@kernel
def spread_need(
    ptr: Array, index: Array, need: Array, out: Array, start: int, stop: int
) -> None:
    """A row is needed until one step before the last step of any neighbour."""
    for row in range(start, stop):
        latest = 0
        for position in range(ptr[row], ptr[row + 1]):
            latest = max(latest, need[index[position]])
        out[row] = max(need[row], latest - 1)
