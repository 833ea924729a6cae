"""One relation's edges, laid out for sampling under any time cut-off."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..smoothing.sparse import group_by

Indices = NDArray[np.int64]
Times = NDArray[Any]  # int64 or float64
# A hash table from `kernels.hashing`, and the nodes that it indexes.
NodeSet = tuple[NDArray[np.int32], Indices]


class Timeline:
    """Nodes or edges from the earliest to the latest, so that a cut-off is a prefix.

    An item's place in this order is its *age*.
    """

    def __init__(self, time: Times, max_time: float | None) -> None:
        self.ids = np.argsort(time, kind='stable')
        self.time = time[self.ids]
        count = self.count(max_time)
        self.ids, self.time = self.ids[:count], self.time[:count]

    def count(self, max_time: float | None) -> int:
        """The number of items up to an inclusive cut-off."""
        if max_time is None:
            return len(self.ids)
        if self.time.dtype == np.int64:  # Compare large integers exactly.
            bounds = np.iinfo(np.int64)
            max_time = math.floor(min(max(max_time, bounds.min), bounds.max))
        return int(self.time.searchsorted(max_time, side='right'))


class Lists(NamedTuple):
    """For each node, the other ends and the ages of some edges, by age."""

    ptr: Indices
    other: Indices
    age: Indices


class Relation:
    """Finds a node's incoming edges, and the edges among a set of nodes.

    For the second job each edge is listed once, under the end that has fewer edges.
    A hub's list is therefore short, however many neighbours it has.

    Args:
        edge_index: Checked edges.
        sizes: The numbers of source and destination nodes.
        times: The times of the edges, their sources and their destinations, where
            these have any. An edge exists from the latest of the three.
        max_time: A cut-off past which edges are left out for good.
    """

    def __init__(
        self,
        edge_index: Indices,
        sizes: tuple[int, int],
        times: tuple[Times | None, Times | None, Times | None],
        max_time: float | None,
    ) -> None:
        src, dst = edge_index
        known = [
            time[rows]
            for time, rows in zip(times, (slice(None), src, dst), strict=True)
            if time is not None
        ]
        self.timeline = Timeline(np.max(known, axis=0), max_time) if known else None
        if self.timeline is not None:
            src, dst = src[self.timeline.ids], dst[self.timeline.ids]
        self.num_edges = len(src)

        num_src, num_dst = sizes
        at_src = np.bincount(src)[src] < np.bincount(dst)[dst]
        self.incoming = _list_edges(dst, src, np.arange(len(src)), num_dst)
        self.at_src = _list_edges(src, dst, np.flatnonzero(at_src), num_src)
        self.at_dst = _list_edges(dst, src, np.flatnonzero(~at_src), num_dst)

    def limit(self, max_time: float | None) -> int:
        """The age of the first edge past a cut-off."""
        return self.timeline.count(max_time) if self.timeline else self.num_edges

    def among(self, sources: NodeSet, targets: NodeSet, limit: int) -> Indices:
        """Returns the positions of both ends, and the id, of each edge between them."""
        from ..kernels.budget import edges_among

        forward = edges_among(*self.at_src, limit, sources, targets)
        backward = edges_among(*self.at_dst, limit, targets, sources)
        edges = np.concatenate([forward, backward[[1, 0, 2]]], axis=1)
        if self.timeline is not None:
            edges[2] = self.timeline.ids[edges[2]]
        return edges


def _list_edges(owner: Indices, other: Indices, ages: Indices, size: int) -> Lists:
    ptr, ages = group_by(owner[ages], ages, size)
    return Lists(ptr, other[ages], ages)
