"""Sorts and groups a heterogeneous graph's edges in linear time."""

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


@kernel
def spread_distance(distance: Indices, src: Indices, dst: Indices, hops: int) -> None:
    """Lowers each node's distance to its hops from a node at 0, up to ``hops``."""
    for hop in range(hops):
        for edge in range(len(src)):
            if distance[dst[edge]] == hop:
                distance[src[edge]] = min(distance[src[edge]], hop + 1)


@kernel
def group_edges(
    order: Indices, relation: Indices, src: Indices, dst: Indices, row: Indices
) -> tuple[Indices, Indices, Indices, Indices, Indices]:
    """Groups sorted edges by relation and destination.

    ``row[0]`` and ``row[1]`` renumber sources and destinations. Returns each edge's
    source and group, each group's destination and first edge, and its relation.
    """
    size = len(order)
    sources, group = np.empty(size, np.int64), np.empty(size, np.int64)
    edge_ptr = np.empty(size + 1, np.int64)
    count, last_dst, last_relation = 0, -1, -1
    for position in range(size):
        edge = order[position]
        edge_ptr[count] = position
        count += (dst[edge] != last_dst) | (relation[edge] != last_relation)
        last_dst, last_relation = dst[edge], relation[edge]
        sources[position], group[position] = row[0, src[edge]], count - 1
    edge_ptr[count] = size

    targets, relations = np.empty(count, np.int64), np.empty(count, np.int64)
    for index in range(count):
        edge = order[edge_ptr[index]]
        targets[index], relations[index] = row[1, dst[edge]], relation[edge]
    return sources, group, targets, edge_ptr[: count + 1], relations
