"""The undirected adjacency that NDLS walks on, laid out for the kernels."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.memory import CACHE_LINE, allocate, check_fits
from ..kernels.threads import ThreadPool

Array = NDArray[Any]

MAX_NODES = 2**31 - 1
MAX_DEGREE = 1e100
# Bytes that a chunk of rows reads: enough to repay sharing, few enough to wait for.
MIN_CHUNK_BYTES, MAX_CHUNK_BYTES = 2**22, 2**26
CHUNKS_PER_THREAD = 8
SPAN_BYTES = 2**22  # Enough to repay a call from Python on another thread.
ROW_COST = 3  # The loads and the store of a row itself, counted as neighbours.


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
        row_of: The row of each node. All else is indexed by row.
        ptr: Where each row starts in ``index``.
        index: The rows of the neighbours, then padding for prefetches.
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
        from ..kernels import adjacency as kernels
        from ..kernels.walk import LOOKAHEAD

        if not 0 <= num_nodes <= MAX_NODES:
            raise ValueError(f'num_nodes must be 0 to {MAX_NODES} (got {num_nodes})')

        is_weighted = any(relation.weight is not None for relation in relations)
        num_edges = sum(relation.edge_index.size(1) for relation in relations)
        needed = (40 if is_weighted else 16) * num_edges + 40 * num_nodes
        check_fits(
            needed,
            memory_limit,
            'The adjacency',
            'list each edge only once, or raise the limit',
        )

        keys, key_weight = _sorted_keys(relations, is_weighted)
        counts = np.zeros(num_nodes, np.int32)
        keys = keys[: kernels.merge_keys(keys, key_weight, counts)]
        if key_weight is not None and (key_weight[: len(keys)] == 1).all():
            key_weight = None

        row_of, ptr = _number_rows(keys, counts)
        index = allocate((2 * len(keys) + LOOKAHEAD,), np.uint32)
        index[-LOOKAHEAD:] = 0
        weight = np.empty(0 if key_weight is None else 2 * len(keys))

        def fill(side: int) -> None:
            cursor = ptr[side:][row_of] - side
            kernels.fill_rows(keys, key_weight, row_of, cursor, index, weight, side)

        with ThreadPool(None if keys.nbytes > SPAN_BYTES else 1) as pool:
            pool.map(fill, (0, 1))

        degree = np.diff(ptr) + 1.0
        if key_weight is None:
            return cls(row_of, ptr, index, None, degree)
        linked = degree > 1
        with np.errstate(over='ignore'):
            degree[linked] = np.add.reduceat(weight, ptr[:-1][linked]) + 1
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
        return int(self.ptr[-1])

    @property
    def fits_float32(self) -> bool:
        """Whether weighted sums and squared inverse degrees stay in float32's range."""
        return bool(self.degree.max() < 1e12)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    @property
    def cast_bytes(self) -> int:
        """The most that :meth:`operands` allocates for the weights."""
        return 0 if self.weight is None else 4 * len(self.weight)

    def components(self) -> Array:
        """The first row of each row's connected component."""
        from ..kernels.adjacency import label_components

        label = np.arange(self.num_nodes, dtype=np.int32)
        label_components(self.ptr, self.index, label)
        return label

    def checksum(self) -> int:
        """A number that tells this graph from others."""
        return checksum(self._arrays())

    def operands(self, dtype: type) -> tuple[tuple[Array, Array, Array], Array | None]:
        """The random walk as kernels take it: CSR arrays, inverse degrees, weights."""
        weight: Array | None = self.weight
        if weight is not None:
            weight = weight.astype(dtype, copy=False)
        return (self.ptr, self.index, (1 / self.degree).astype(dtype)), weight

    def step_bytes(self, row_bytes: int) -> int:
        """The memory traffic of one step of the walk, if nothing were cached."""
        cost = self.num_entries + ROW_COST * self.num_nodes
        return cost * max(row_bytes, CACHE_LINE)

    def chunks(self, row_bytes: int, num_threads: int) -> Array:
        """The bounds that split one step into chunks of rows with similar costs."""
        size = self.step_bytes(row_bytes)
        count = min(size // MIN_CHUNK_BYTES, CHUNKS_PER_THREAD * (num_threads - 1))
        count = max(count, size // MAX_CHUNK_BYTES + 1)
        if count == 1:
            return np.array([0, self.num_nodes])
        costs = np.arange(0, ROW_COST * len(self.ptr), ROW_COST)
        costs += self.ptr
        return np.searchsorted(costs, np.linspace(0, costs[-1], count + 1, dtype=int))

    def _arrays(self) -> list[Array]:
        return [value for value in vars(self).values() if isinstance(value, np.ndarray)]

    def __repr__(self) -> str:
        return f'Adjacency(num_nodes={self.num_nodes}, num_entries={self.num_entries})'


def spans(num_rows: int, row_bytes: int) -> list[tuple[int, int]]:
    """Splits rows of equal cost into ranges that are worth a call each."""
    count = max(num_rows * row_bytes // SPAN_BYTES, 1)
    return list(pairwise(num_rows * i // count for i in range(count + 1)))


def checksum(arrays: Iterable[Array]) -> int:
    """The CRC-32 of the arrays' bytes."""
    value = 0
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value


def _number_rows(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Each node's row and each row's start, in an order that suits the caches."""
    from ..kernels.adjacency import MAX_SORTED_DEGREE, assign_rows, order_by_hub

    hub, slot = np.empty(len(counts), np.int64), np.zeros(len(counts) + 1, np.int32)
    order, row_of = np.empty_like(counts), np.empty_like(counts)
    order_by_hub(keys, counts, hub, slot, order)
    ptr = np.zeros(len(slot), np.int64)
    assign_rows(order, counts, row_of, ptr, np.empty(MAX_SORTED_DEGREE + 2, np.int64))
    return row_of, ptr


def _sorted_keys(
    relations: Sequence[EdgeList], is_weighted: bool
) -> tuple[Array, Array | None]:
    from ..kernels.adjacency import write_keys

    bounds = np.cumsum([0, *(relation.edge_index.size(1) for relation in relations)])
    keys = np.empty(bounds[-1], np.int64)
    weight = np.ones(len(keys) if is_weighted else 0)
    for relation, (start, stop) in zip(relations, pairwise(bounds), strict=True):
        src, dst = relation.edge_index.numpy(force=True)
        write_keys(src, dst, relation.offsets, keys[start:stop])
        if relation.weight is not None:
            if relation.weight.requires_grad and torch.is_grad_enabled():
                raise ValueError('Gradients do not flow to edge weights: detach them')
            weight[start:stop] = relation.weight.detach().cpu().double().numpy()
    if (weight == 1).all():
        keys.sort()
        return keys, None
    order = keys.argsort()
    return keys[order], weight[order]
