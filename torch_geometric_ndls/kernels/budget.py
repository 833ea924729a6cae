"""The loops of budget sampling. None takes time that grows with the graph."""

import numpy as np
from numpy.typing import NDArray

from .hashing import EMPTY, GOLDEN, Indices, Table, find_cell, index_keys
from .jit import kernel

Scores = NDArray[np.float64]
State = NDArray[np.uint64]

# A score that stays below zero, whatever is added to it.
CHOSEN = -np.inf


@kernel
def _uniform(state: State) -> float:
    """The next number in [0, 1) of SplitMix64 (Steele et al., 2014)."""
    state[0] += GOLDEN
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def pick_neighbours(
    ptr: Indices,
    neighbour: Indices,
    age: Indices,
    limit: int,
    nodes: Indices,
    width: int,
    state: State,
) -> tuple[Indices, Scores]:
    """Shares a score of 1 per node among at most ``width`` of its incoming edges.

    A node's edges are sorted by ``age``, and only those below ``limit`` count.
    """
    start, degree = ptr[nodes], np.empty(len(nodes), np.int64)
    total = 0
    for index, node in enumerate(nodes):
        low, high = start[index], ptr[node + 1]
        while limit < len(age) and low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if age[middle] < limit else (low, middle)
        degree[index] = high - start[index]
        total += min(degree[index], width)

    picked, share = np.empty(total, np.int64), np.empty(total)
    table = index_keys(picked[:0], 4 * min(width, total))
    end = 0
    for index in range(len(nodes)):
        count = min(degree[index], width)
        first, spare = start[index], degree[index] - count
        if spare:
            table[:] = EMPTY
        for step in range(count):
            edge = first + spare + step
            if spare:  # Floyd's algorithm for a uniform subset.
                drawn = first + int(_uniform(state) * (spare + step + 1))
                if table[find_cell(table, picked, drawn)] == EMPTY:
                    edge = drawn
                table[find_cell(table, picked, edge)] = end
            picked[end], share[end] = edge, 1 / count
            end += 1
    # In a loop of their own, these cache misses overlap.
    for index in range(total):
        picked[index] = neighbour[picked[index]]
    return picked, share


@kernel
def add_scores(
    table: Table, keys: Indices, score: Scores, size: int, nodes: Indices, share: Scores
) -> int:
    """Adds to the scores of nodes, appending new ones. Returns the new size."""
    for index, node in enumerate(nodes):
        cell = find_cell(table, keys, node)
        if table[cell] == EMPTY:
            table[cell], keys[size], score[size] = size, node, 0
            size += 1
        score[table[cell]] += share[index]
    return size


@kernel
def draw(keys: Indices, score: Scores, count: int, state: State) -> Indices:
    """Draws without replacement, in proportion to the squared score."""
    size, available = len(score), 0
    # A binary tree of sums. Entry `i` has the children `2 i` and `2 i + 1`.
    tree = np.empty(2 * size)
    leaves = tree[size:]
    for index in range(size):
        leaves[index] = max(score[index], 0.0) ** 2
        available += score[index] > 0
    for index in range(size - 1, 0, -1):
        tree[index] = tree[2 * index] + tree[2 * index + 1]

    drawn = np.empty(min(count, available), np.int64)
    for position in range(len(drawn)):
        index, target = 1, _uniform(state) * tree[1]
        while index < size:
            left = tree[2 * index]
            # The second test keeps a rounding error out of an empty branch.
            right = (target >= left) & (tree[2 * index + 1] > 0)
            index, target = 2 * index + right, target - left * right
        drawn[position], score[index - size] = keys[index - size], CHOSEN
        tree[index] = 0
        while index > 1:
            index >>= 1
            tree[index] = tree[2 * index] + tree[2 * index + 1]
    return drawn


@kernel
def edges_among(
    ptr: Indices,
    other: Indices,
    age: Indices,
    limit: int,
    owners: tuple[Table, Indices],
    others: tuple[Table, Indices],
) -> Indices:
    """Finds the edges listed under chosen nodes whose other end is chosen too.

    Returns three rows: the positions of both ends, and the edge's age.
    """
    owner_table, nodes = owners
    table, keys = others
    total = 0
    for node in nodes:
        total += ptr[node + 1] - ptr[node]
    found = np.empty((3, total), np.int64)
    count = 0
    for position, node in enumerate(nodes):
        if owner_table[find_cell(owner_table, nodes, node)] != position:
            continue  # A repeated seed.
        for edge in range(ptr[node], ptr[node + 1]):
            partner = table[find_cell(table, keys, other[edge])]
            found[0, count], found[1, count], found[2, count] = position, partner, edge
            count += partner != EMPTY

    kept = 0
    for index in range(count):
        found[0, kept], found[1, kept] = found[0, index], found[1, index]
        found[2, kept] = age[found[2, index]]
        kept += found[2, kept] < limit
    return found[:, :kept]
