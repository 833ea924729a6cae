"""Follows the random walk from new nodes, in time that does not grow with the graph.

A node passes its probability on only while each neighbour would get enough of it, as in
the push of Andersen et al. (2006). Otherwise the walk ends there, and the node's
smoothed row stands in for all later hops. So a hop takes a bounded number of edges.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .hashing import EMPTY, Indices, Table, find_cell, index_keys
from .jit import inline, kernel

Array = NDArray[Any]

# The most edges of one hop, and nodes of one walk, beside the start's own neighbours.
MAX_EDGES = 2**12
# A whole walk takes no more edges than this many such hops.
FULL_HOPS = 8


class GraphArrays(NamedTuple):
    """The old graph or a request, by the rows of its adjacency.

    ``weight`` is empty if all are 1. ``x``, ``smoothed`` and ``hops`` are the input and
    the results of NDLS.
    """

    ptr: Array
    neighbor: Array
    weight: Array
    degree: Array
    x: Array
    smoothed: Array
    hops: Array


class _Walk(NamedTuple):
    """The nodes that one walk has reached.

    Attributes:
        table: Finds a key's position.
        key: A node's row in the old graph, or its number from there on if it is new.
        row: Its row in the request, or ``EMPTY``.
        degree: Its degree in both together.
        scale: That to the power of ``-r``.
        mass: Its probability, after even and after odd hops.
        visits: The sum of those that it has passed on.
        ended: The sum of the others, and the sum of each times its hop.
    """

    table: Table
    key: Indices
    row: Indices
    degree: Array
    scale: Array
    mass: Array
    visits: Array
    ended: Array


@kernel
def smooth_by_walks(
    old: GraphArrays,
    new: GraphArrays,
    keys: Indices,
    components: Array,
    starts: Indices,
    eps: float,
    max_hops: int,
    r: float,
) -> None:
    """Writes ``new.smoothed`` and ``new.hops`` of the rows ``starts``, one by one.

    ``keys`` has the key of each row of the request, whose ``x`` replaces the old one.
    ``components`` has two sums over each row's component: of the degrees, and of the
    degrees to the power of ``2 - 2r``.
    """
    room = MAX_EDGES + np.diff(new.ptr).max() + 1
    ids, real = np.empty((2, room), np.int64), np.empty((7, room))
    table = index_keys(keys[:0], room)
    walk = _Walk(table, ids[0], ids[1], real[0], real[1], real[2:4], real[4], real[5:])
    rows = index_keys(keys, len(keys)), keys
    for start in starts:
        size, hops = _follow(
            old, new, rows, walk, keys[start], components[start], eps, max_hops, r
        )
        total = np.zeros(old.x.shape[1])
        _sum_hops(old, new, walk, size, hops, r, total)
        new.smoothed[start] = total / ((hops + 1) * walk.scale[0])
        new.hops[start] = hops
        for node in range(size - 1, -1, -1):  # Backwards, so that no probe is cut.
            table[find_cell(table, walk.key, walk.key[node])] = EMPTY


@inline
def _follow(
    old: GraphArrays,
    new: GraphArrays,
    rows: tuple[Table, Indices],
    walk: _Walk,
    start: int,
    component: Array,
    eps: float,
    max_hops: int,
    r: float,
) -> tuple[int, int]:
    """Walks up to the start's LSI, and returns the number of nodes reached and it."""
    _add(old, new, rows, walk, 0, start, r)
    walk.mass[0, 0], bound = 1, (eps * walk.scale[0]) ** 2
    size, hops, is_found, budget = 1, max_hops, False, FULL_HOPS * len(walk.key)
    # Of the walks that have ended: their share, their last nodes' hops, squared norm.
    ended = ended_hops = ended_norm = 0.0
    for hop in range(max_hops + 1):
        mass, following, reached = walk.mass[hop % 2], walk.mass[1 - hop % 2], size
        following[:size] = 0
        for node in range(reached):
            p, key, row = mass[node], walk.key[node], walk.row[node]
            if p == 0:
                continue
            is_old = key < len(old.degree)
            edges = old.ptr[key + 1] - old.ptr[key] if is_old else 0
            edges += 0 if row == EMPTY else new.ptr[row + 1] - new.ptr[row]
            is_thin = p * MAX_EDGES < edges and (hop > 0 or is_old)
            if is_thin or edges > min(len(walk.key) - size, budget):
                walk.ended[0, node] += p
                walk.ended[1, node] += p * hop
                ended += p
                ended_hops += p * (old.hops[key] if is_old else new.hops[row])
                ended_norm += (p * walk.scale[node]) ** 2
                continue
            walk.visits[node] += p
            budget -= edges
            share = p / walk.degree[node]
            following[node] += share
            if is_old:
                for edge in range(old.ptr[key], old.ptr[key + 1]):
                    other: Any = np.int64(old.neighbor[edge])
                    at = _add(old, new, rows, walk, size, other, r)
                    size = max(size, at + 1)
                    following[at] += share * _weight(old, edge)
            if row != EMPTY:
                for edge in range(new.ptr[row], new.ptr[row + 1]):
                    other = rows[1][new.neighbor[edge]]
                    at = _add(old, new, rows, walk, size, other, r)
                    size = max(size, at + 1)
                    following[at] += share * _weight(new, edge)

        if not is_found and _distance(walk, mass[:reached], ended, component) < bound:
            hops, is_found = hop, True
            if ended_norm > bound:  # Too much has ended to tell.
                hops = max(round(ended_hops / ended), hop)
        if hop == hops:
            break
    return size, hops


@inline
def _add(
    old: GraphArrays,
    new: GraphArrays,
    rows: tuple[Table, Indices],
    walk: _Walk,
    size: int,
    key: int,
    r: float,
) -> int:
    """A node's position in a walk. It is ``size`` if the node was not reached yet."""
    cell = find_cell(walk.table, walk.key, key)
    if walk.table[cell] == EMPTY:
        walk.table[cell], walk.key[size] = size, key
        row = walk.row[size] = rows[0][find_cell(*rows, key)]
        degree = old.degree[key] if key < len(old.degree) else 1
        walk.degree[size] = degree + (0 if row == EMPTY else new.degree[row] - 1)
        walk.scale[size] = walk.degree[size] ** -r
        walk.mass[0, size] = walk.mass[1, size] = walk.visits[size] = 0
        walk.ended[0, size] = walk.ended[1, size] = 0
    return int(walk.table[cell])


@inline
def _weight(graph: GraphArrays, edge: int) -> float:
    return float(graph.weight[edge]) if len(graph.weight) else 1.0


@inline
def _distance(walk: _Walk, mass: Array, ended: float, component: Array) -> float:
    """The squared distance from the limit, where the ``ended`` mass is taken to be."""
    volume, unreached = component[0], component[1]
    level, squares = (1 - ended) / volume, 0.0
    for node, p in enumerate(mass):
        squares += ((p - level * walk.degree[node]) * walk.scale[node]) ** 2
        unreached -= (walk.degree[node] * walk.scale[node]) ** 2
    is_whole = unreached < 1e-12 * component[1]  # But for rounding.
    return squares if is_whole else squares + level**2 * unreached


@inline
def _sum_hops(
    old: GraphArrays,
    new: GraphArrays,
    walk: _Walk,
    size: int,
    hops: int,
    r: float,
    total: Array,
) -> None:
    for node in range(size):
        key, visits, ended = walk.key[node], walk.visits[node], walk.ended[0, node]
        if visits == 0 and ended == 0:
            continue
        is_old = key < len(old.degree)
        row = key if is_old else walk.row[node]
        x = old.x[key] if walk.row[node] == EMPTY else new.x[walk.row[node]]
        smoothed = old.smoothed[row] if is_old else new.smoothed[row]
        rest = ended * (hops + 1) - walk.ended[1, node]
        depth = old.hops[row] if is_old else new.hops[row]
        if depth > 0 and ended > 0:
            # With fewer hops left than the node takes, its own row counts for more.
            left = rest / ended
            own = rest * max(depth + 1 - left, 0) / (left * depth)
            visits, rest = visits + own, rest - own
        visits *= walk.scale[node]
        rest *= old.degree[key] ** -r if is_old else walk.scale[node]
        for column in range(len(total)):
            total[column] += visits * x[column] + rest * smoothed[column]
