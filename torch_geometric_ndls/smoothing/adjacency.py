"""The undirected adjacency that NDLS walks on."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..kernels.memory import check_fits, spans
from ..kernels.threads import ThreadPool
from .sparse import MAX_NODES, Array, group_by, is_small, pack

MAX_DEGREE = 1e100  # Its square is still a float64.
# The peak of building, per listed edge without and with weights, and per node.
BUILD_BYTES, WEIGHTED_BUILD_BYTES, BUILD_BYTES_PER_NODE = 16, 40, 48
# Rows are sorted by degree within windows of this many, which stay in the cache.
WINDOW = 2048
MAX_SORTED_DEGREE = 64  # The end of a longer row is too rare to slow the CPU down.
MIN_SORTED_NODES = 256  # The CPU learns fewer rows by heart.
NO_EDGE = -1  # The key of a loop or of an edge of weight 0.

Layout = tuple[Array, Array, Array, Array | None]  # The first four attributes below.


class EdgeList(NamedTuple):
    """Checked edges, and the ids at which their two node types start."""

    edge_index: Tensor
    weight: Tensor | None = None
    offsets: tuple[int, int] = (0, 0)


@dataclass(frozen=True, repr=False, eq=False)
class Adjacency:
    """A symmetric CSR matrix without its unit diagonal.

    The arrays do not depend on the order, direction or repetition of the edges.

    Attributes:
        row_of: The row of each node, which in a tiny graph is the node's own number.
            All else is indexed by row.
        ptr: Where each row starts in ``index``.
        index: The rows of the neighbours.
        weight: Their weights, or :obj:`None` if all are 1.
        degree: The row sums, with the self loop.
    """

    row_of: Array
    ptr: Array
    index: Array
    weight: Array | None
    degree: Array

    @classmethod
    def build(
        cls,
        relations: Sequence[EdgeList],
        num_nodes: int,
        memory_limit: int | None = None,
    ) -> Self:
        """Joins relations. Repeated and reverse edges keep their greatest weight."""
        if not 0 <= num_nodes <= MAX_NODES:
            raise ValueError(f'num_nodes must be 0 to {MAX_NODES} (got {num_nodes})')
        is_weighted = any(relation.weight is not None for relation in relations)
        needed = sum(relation.edge_index.size(1) for relation in relations)
        needed *= WEIGHTED_BUILD_BYTES if is_weighted else BUILD_BYTES
        needed += BUILD_BYTES_PER_NODE * num_nodes
        remedy = 'list each edge only once, or raise the limit'
        check_fits(needed, memory_limit, 'The adjacency', remedy)

        keys, weight = _distinct_edges(*_sorted_keys(relations, is_weighted))
        lay_out = _by_degree if is_small(num_nodes + 2 * len(keys)) else _for_caches
        return cls._with_degrees(*lay_out(keys, weight, num_nodes))

    def with_relative_weights(self) -> Self:
        """Gives each component's weights a geometric mean of 1, whatever their unit.

        A self loop then weighs as much as a typical edge.
        """
        if self.weight is None:
            return self
        component = self.components.repeat(np.diff(self.ptr))
        counts = np.bincount(component).clip(min=1)
        unit = np.exp(np.bincount(component, np.log(self.weight)) / counts)
        np.maximum.at(unit, component, self.weight / MAX_DEGREE**0.5)  # No overflow.
        weight = self.weight / unit[component]
        return self._with_degrees(self.row_of, self.ptr, self.index, weight)

    @classmethod
    def _with_degrees(
        cls, row_of: Array, ptr: Array, index: Array, weight: Array | None
    ) -> Self:
        counts = ptr[1:] - ptr[:-1]
        degree = counts + 1.0
        if weight is not None:
            with np.errstate(over='ignore'):
                degree[counts > 0] = np.add.reduceat(weight, ptr[:-1][counts > 0]) + 1
            if degree.max() > MAX_DEGREE:
                raise ValueError(
                    f'The edge weights are too large: they sum past {MAX_DEGREE}'
                )
        return cls(row_of, ptr, index, weight, degree)

    @property
    def num_nodes(self) -> int:
        return len(self.row_of)

    @property
    def num_entries(self) -> int:
        return len(self.index)

    @property
    def is_small(self) -> bool:
        return is_small(self.num_nodes + self.num_entries)

    @property
    def fits_float32(self) -> bool:
        """Whether weighted sums and squared inverse degrees stay in float32's range."""
        return bool(self.degree.max() < 1e12)

    @property
    def nbytes(self) -> int:
        """The size of the arrays, and of a walk's float32 copy of the weights."""
        copy = 0 if self.weight is None else 4 * self.num_entries
        return sum(array.nbytes for array in self._arrays()) + copy

    @cached_property
    def components(self) -> Array:
        """The first row of each row's connected component."""
        label = np.arange(self.num_nodes, dtype=np.int32)
        if self.is_small:
            arrays = np.ones(self.num_entries), self.index, self.ptr
            matrix = csr_array(arrays, (self.num_nodes,) * 2)
            # The matrix is symmetric, and the search for weak components transposes.
            found = connected_components(matrix, connection='strong')[1]
            first = np.full_like(label, len(label))
            np.minimum.at(first, found, label)
            return np.asarray(first[found])

        from ..kernels.layout import label_components

        label_components(self.ptr, self.index, label)
        return label

    def checksum(self) -> int:
        """A number that tells this graph from others."""
        return checksum(self._arrays())

    def _arrays(self) -> list[Array]:
        arrays = [self.row_of, self.ptr, self.index, self.weight, self.degree]
        return [array for array in arrays if array is not None]

    def __repr__(self) -> str:
        return f'Adjacency(num_nodes={self.num_nodes}, num_entries={self.num_entries})'


def checksum(arrays: Iterable[Array]) -> int:
    """The CRC-32 of the arrays' bytes."""
    value = 0
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value


def _sorted_keys(
    relations: Sequence[EdgeList], is_weighted: bool
) -> tuple[Array, Array | None]:
    """``NO_EDGE``, then each listed edge packed with its lesser end first."""
    keys = np.empty(1 + sum(edges.size(1) for edges, _, _ in relations), np.int64)
    keys[0] = NO_EDGE
    weights = np.ones(len(keys) * is_weighted)
    own = slice(1)
    for edge_index, weight, offsets in relations:
        edges = edge_index.numpy(force=True)
        own = slice(own.stop, own.stop + edges.shape[1])
        for span in spans(edges.shape[1], 4 * edges.itemsize):
            src, dst = edges[:, span]
            if any(offsets):
                src, dst = src + offsets[0], dst + offsets[1]
            part = pack(np.minimum(src, dst), np.maximum(src, dst), keys[own][span])
            part[src == dst] = NO_EDGE
        if weight is not None:
            if weight.requires_grad and torch.is_grad_enabled():
                raise ValueError('Gradients do not flow to edge weights: detach them')
            weights[own] = weight.detach().cpu().double().numpy()
            keys[own][weights[own] == 0] = NO_EDGE
    if is_weighted:
        order = keys.argsort()
        return keys.take(order), weights.take(order)
    keys.sort()
    return keys, None


def _distinct_edges(keys: Array, weight: Array | None) -> tuple[Array, Array | None]:
    """Each edge once, in place, and the greatest weights unless all are 1."""
    is_first = keys[1:] != keys[:-1]
    if weight is not None:
        weight = np.maximum.reduceat(weight[1:], np.flatnonzero(is_first))
        weight = None if (weight == 1).all() else weight
    size = 0
    for span in spans(len(is_first), 2 * keys.itemsize):
        part = keys[1:][span].compress(is_first[span])
        keys[size : size + len(part)] = part
        size += len(part)
    return keys[:size], weight


def _by_degree(keys: Array, weight: Array | None, num_nodes: int) -> Layout:
    """Lays out a small graph, without a kernel.

    Runs of equal degree let the CPU predict where each row ends.
    """
    ends = np.array([keys, keys >> 32], np.int32)
    row_of = np.arange(num_nodes, dtype=np.int32)
    if num_nodes >= MIN_SORTED_NODES:
        counts = np.bincount(ends.ravel(), minlength=num_nodes).astype(np.uint16)
        row_of[counts.argsort(kind='stable')] = row_of.copy()
        ends = row_of.take(ends)
    ptr, order = group_by(
        ends.ravel(), np.arange(ends.size), num_nodes, by_library=True
    )
    weight = None if weight is None else weight.take(order, mode='wrap')
    return row_of, ptr, ends[::-1].take(order), weight


def _for_caches(keys: Array, key_weight: Array | None, num_nodes: int) -> Layout:
    """Lays out a large graph, in an order that brings many neighbours close in memory.

    Nodes stand together if they reach the same hub by climbing to greater degrees.
    They are then sorted by degree, window by window.
    """
    from ..kernels.layout import fill_rows, find_hubs

    nodes = np.arange(num_nodes, dtype=np.int32)
    counts = np.zeros_like(nodes)
    hub = np.empty(num_nodes, np.int64)
    find_hubs(keys, counts, hub)
    order = group_by(hub, nodes, num_nodes)[1]
    runs = nodes // WINDOW * (MAX_SORTED_DEGREE + 1)
    runs += counts.take(order).clip(max=MAX_SORTED_DEGREE)
    order = group_by(runs, order, runs.max(initial=0) + 1)[1]
    row_of = np.empty_like(nodes)
    row_of[order] = nodes
    ptr = np.append(0, counts.take(order).cumsum())
    del nodes, counts, hub, order, runs  # The index takes their place in memory.

    index = np.empty(2 * len(keys), np.int32)
    weight = np.empty(0 if key_weight is None else len(index))

    def fill(side: int) -> None:
        cursor = (ptr[side:] - side).take(row_of)
        fill_rows(keys, key_weight, row_of, cursor, index, weight, side)

    with ThreadPool() as pool:
        pool.map(fill, (0, 1))
    return row_of, ptr, index, None if key_weight is None else weight
