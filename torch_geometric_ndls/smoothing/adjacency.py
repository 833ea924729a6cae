"""The undirected adjacency that NDLS walks on."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import check_fits, spans
from .sparse import (
    MAX_NODES,
    Array,
    is_small,
    pack,
    select_rows,
    sort_keys,
    stable_order,
    to_csr,
)

MAX_DEGREE = 1e100  # Its square is still a float64.
# The peak of building, per listed edge without and with weights, and per node.
BUILD_BYTES, WEIGHTED_BUILD_BYTES, BUILD_BYTES_PER_NODE = 24, 96, 48
# Rows are sorted by degree within windows of this many, which stay in the cache.
WINDOW = 2048
MAX_SORTED_DEGREE = 64  # The end of a longer row is too rare to slow the CPU down.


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
        row_of: The row of each node, which in a small graph is the node's own number.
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

        ends, weight = _distinct_edges(relations, is_weighted)
        row_of = np.arange(num_nodes, dtype=np.int32)
        if not is_small(num_nodes + ends.size):
            row_of[_order_for_caches(ends, num_nodes)] = row_of.copy()
            ends = row_of[ends]
        keys = pack(ends, ends[::-1]).ravel()
        del ends  # The sorted index takes its place in memory.
        weight = None if weight is None else np.tile(weight, 2)
        ptr, index, weight = to_csr(keys, weight, num_nodes)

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
        """The first row of each row's connected component.

        In each round, every group of rows joins the first group that it touches. SciPy
        would copy the graph with 64-bit weights, and it stops at 2³¹ entries.
        """
        label = np.arange(self.num_nodes, dtype=np.int32)
        linked = np.flatnonzero(np.diff(self.ptr))
        while len(linked):
            joined = label.copy()
            for span in spans(len(linked), self.index.nbytes // len(linked)):
                rows = linked[span]
                starts = self.ptr[rows]
                neighbors = label.take(self.index[starts[0] : self.ptr[rows[-1] + 1]])
                first = np.minimum.reduceat(neighbors, starts - starts[0])
                np.minimum.at(joined, label[rows], first)
            if np.array_equal(joined, label):
                break
            label = _find_roots(joined)
        return label

    def last_steps(self, need: Array) -> Array:
        """The last step of the walk that each row must take.

        A row takes the steps that its own result needs, which ``need`` holds, and at
        least one step fewer than any neighbour. That spreads from the deepest rows.
        Once it has reached half of the graph, all rows take all earlier steps.
        """
        last: Array = need.astype(np.int32)
        step, budget = last.max(), self.num_entries // 2
        while step > 1:
            rows = np.flatnonzero(last == step)
            budget -= (self.ptr[rows + 1] - self.ptr[rows]).sum()
            if budget < 0:
                break
            for span in spans(len(rows), self.index.nbytes // self.num_nodes):
                neighbors = self.index[select_rows(self.ptr, rows[span])[1]]
                last[neighbors] = np.maximum(last[neighbors], step - 1)
            step = (last * (last < step)).max()
        return last.clip(min=max(step - 1, 1))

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


def _distinct_edges(
    relations: Sequence[EdgeList], is_weighted: bool
) -> tuple[Array, Array | None]:
    """Each undirected edge once, as ``[2, E]``, and the weights unless all are 1."""
    keys, weight = sort_keys(*_edge_keys(relations, is_weighted))
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    keys = keys.compress(is_first)
    if weight is not None:
        weight = np.maximum.reduceat(weight, np.flatnonzero(is_first))
        weight = None if (weight == 1).all() else weight
    ends = np.empty((2, len(keys)), np.int32)
    ends[1] = keys
    ends[0] = keys >> 32
    return ends, weight


def _edge_keys(
    relations: Sequence[EdgeList], is_weighted: bool
) -> tuple[Array, Array | None]:
    """The edges, packed with the lesser end first, without loops and zero weights."""
    keys, weights = [np.empty(0, np.int64)], [np.empty(0)]
    for edge_index, weight, offsets in relations:
        edges = edge_index.numpy(force=True)
        if weight is not None and weight.requires_grad and torch.is_grad_enabled():
            raise ValueError('Gradients do not flow to edge weights: detach them')
        for span in spans(edges.shape[1], 2 * edges.itemsize):
            src = edges[0, span] + offsets[0]
            dst = edges[1, span] + offsets[1]
            is_edge = src != dst
            if is_weighted:
                values = np.ones(len(src))
                if weight is not None:
                    values = weight[span].detach().cpu().double().numpy()
                is_edge &= values > 0
                weights.append(values[is_edge])
            keys.append(pack(np.minimum(src, dst), np.maximum(src, dst))[is_edge])
    return np.concatenate(keys), np.concatenate(weights) if is_weighted else None


def _order_for_caches(ends: Array, num_nodes: int) -> Array:
    """The nodes, in an order that brings many neighbours close in memory.

    Nodes stand together if they reach the same hub by climbing to greater degrees.
    Runs of equal degree then let the CPU predict where each row ends.
    """
    counts = np.bincount(ends[0], minlength=num_nodes)
    counts += np.bincount(ends[1], minlength=num_nodes)
    rank = pack(counts, np.arange(num_nodes))
    hub = rank.copy()
    for span in spans(ends.shape[1], 2 * rank.itemsize):
        lesser, greater = ends[:, span].astype(np.int64)
        np.maximum.at(hub, lesser, rank[greater])
        np.maximum.at(hub, greater, rank[lesser])
    order = stable_order(_find_roots(hub.astype(np.int32)))
    runs = np.arange(num_nodes) // WINDOW * (MAX_SORTED_DEGREE + 1)
    return order[stable_order(runs + counts[order].clip(max=MAX_SORTED_DEGREE))]


def _find_roots(parent: Array) -> Array:
    """The root of each node in a forest whose roots are their own parents."""
    while not np.array_equal(grandparent := parent.take(parent), parent):
        parent = grandparent
    return parent
