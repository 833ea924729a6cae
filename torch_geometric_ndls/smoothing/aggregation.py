"""One hop along a directed relation: the sum, mean and extremes of the sources."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from ..kernels.memory import CACHE_LINE, allocate
from ..kernels.threads import ThreadPool
from .adjacency import MAX_NODES, ROW_COST, SPAN_BYTES, Array

Reduction = Literal['sum', 'mean', 'max', 'min']

VECTOR_WIDTHS = (1, 4, 16, 64)
EDGES_PER_THREAD = 2**18


class Aggregation:
    """A directed relation, laid out once, that summarises sources per destination.

    Every listed edge counts, repeats and self loops too. NaN in ``x`` is a missing
    value and is left out. Results do not depend on the threads, and carry no gradient.

    Args:
        edge_index: Sources in its first row, and destinations in its second.
        size: The numbers of sources and destinations.
        weight: Non-negative weights for sums and means. An edge of weight 0 is none.

    Attributes:
        ptr: Where each destination's edges start in ``index``.
        index: Their sources, in the order listed, then padding for prefetches.
        weight: Their weights as float64, or :obj:`None`.

    Example:
        >>> import torch
        >>> from torch_geometric_ndls.smoothing.aggregation import Aggregation
        >>> aggregation = Aggregation(torch.tensor([[0, 1, 1], [0, 0, 1]]), (2, 3))
        >>> aggregation.mean(torch.tensor([[1.0], [2.0]])).flatten().tolist()
        [1.5, 2.0, nan]
    """

    def __init__(
        self, edge_index: Tensor, size: tuple[int, int], weight: Tensor | None = None
    ) -> None:
        from ..kernels import aggregation as kernels

        self.size = num_src, num_dst = int(size[0]), int(size[1])
        if num_src > MAX_NODES:
            raise ValueError(f'A relation can have {MAX_NODES} sources (got {num_src})')
        src, dst = edge_index.long().contiguous().numpy(force=True)
        weights = None if weight is None else weight.detach().cpu().double().numpy()
        if weights is not None and not (is_edge := weights != 0).all():
            src, dst, weights = src[is_edge], dst[is_edge], weights[is_edge]

        # A counting sort. Each thread has a part of the edges, and counts of its own.
        worthwhile = len(dst) // max(num_dst, EDGES_PER_THREAD)
        num_parts = max(min(worthwhile, torch.get_num_threads()), 1)
        bounds = np.linspace(0, len(dst), num_parts + 1, dtype=int)
        parts = [slice(*ends) for ends in pairwise(bounds)]
        cursors = np.zeros((num_parts, num_dst), 'i4' if len(dst) < 2**31 else 'i8')
        self.ptr = np.empty(num_dst + 1, np.int64)
        self.index = np.zeros(len(dst) + kernels.LOOKAHEAD, np.int32)
        self.weight = None if weights is None else np.empty(len(dst))

        def count(part: slice, counts: Array) -> bool:
            return kernels.count_edges(src[part], dst[part], num_src, counts)

        def place(part: slice, cursor: Array) -> None:
            if weights is not None and self.weight is not None:
                kernels.place_edges(
                    dst[part], weights[part], cursor.copy(), self.weight
                )
            kernels.place_edges(dst[part], src[part], cursor, self.index)

        with ThreadPool() as pool:
            if not all(pool.starmap(count, zip(parts, cursors, strict=True))):
                raise ValueError(
                    f'edge_index names a node outside the size {self.size}'
                )
            kernels.start_rows(cursors, self.ptr)
            pool.starmap(place, zip(parts, cursors, strict=True))

    @property
    def degree(self) -> Tensor:
        """The number of edges into each destination."""
        return torch.from_numpy(np.diff(self.ptr))

    def sum(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """The weighted sum; see :meth:`reduce`."""
        return self.reduce(x, ['sum'], rows)[0]

    def mean(
        self, x: Tensor, rows: Tensor | None = None, empty: float = math.nan
    ) -> Tensor:
        """The weighted mean; see :meth:`reduce`."""
        return self.reduce(x, ['mean'], rows, empty)[0]

    def max(
        self, x: Tensor, rows: Tensor | None = None, empty: float = math.nan
    ) -> Tensor:
        """The greatest value; see :meth:`reduce`."""
        return self.reduce(x, ['max'], rows, empty)[0]

    def min(
        self, x: Tensor, rows: Tensor | None = None, empty: float = math.nan
    ) -> Tensor:
        """The least value; see :meth:`reduce`."""
        return self.reduce(x, ['min'], rows, empty)[0]

    def reduce(
        self,
        x: Tensor,
        reductions: Sequence[Reduction],
        rows: Tensor | None = None,
        empty: float = math.nan,
    ) -> list[Tensor]:
        """Returns several summaries from one pass over the edges.

        Args:
            x: A dense matrix with one row per source, and no infinity.
            reductions: The summaries to return.
            rows: The numbers of the destinations to compute. By default all.
            empty: The mean and the extremes of no values. Their sum is 0.

        Returns:
            CPU matrices: float64 if ``x`` is, and else float32.
        """
        from ..kernels.aggregation import summarise

        if x.dim() != 2 or len(x) != self.size[0]:
            raise ValueError(
                f'x must have shape [{self.size[0]}, *] (got {list(x.shape)})'
            )
        x = x.detach().cpu()
        values = (x if x.dtype == torch.float64 else x.float()).contiguous().numpy()
        nodes, costs = self._costs(rows)
        width, dtype = values.shape[1], values.dtype
        outs = {
            name: allocate((len(nodes) * (name in reductions), width), dtype)
            for name in get_args(Reduction)
        }
        if width > 0:
            lanes = (dtype.type(0),) * max(w for w in VECTOR_WIDTHS if w <= width)
            weight = self.weight if dtype == np.float64 else self._single_weight
            edges = self.ptr, self.index, weight
            results = outs['sum'], outs['mean'], outs['max'], outs['min']
            work = partial(
                summarise, *edges, values, nodes, results, float(empty), lanes
            )
            step = SPAN_BYTES // max(width * dtype.itemsize, CACHE_LINE) + 1
            bounds = np.searchsorted(costs, np.arange(0, costs[-1], step))
            with ThreadPool() as pool:
                pool.starmap(work, pairwise(np.union1d(bounds, len(nodes)).tolist()))
        return [torch.from_numpy(outs[name]) for name in reductions]

    @cached_property
    def _single_weight(self) -> Array | None:
        return None if self.weight is None else self.weight.astype(np.float32)

    def _costs(self, rows: Tensor | None) -> tuple[Array, Array]:
        """The destinations to compute, and the work that comes before each."""
        if rows is None:
            nodes = np.arange(len(self.ptr))
            return nodes[:-1], self.ptr + ROW_COST * nodes
        if rows.dim() != 1 or rows.dtype == torch.bool:
            raise ValueError('rows must be a vector of node numbers')
        nodes = rows.long().contiguous().numpy(force=True)
        if ((nodes < 0) | (nodes >= self.size[1])).any():
            raise ValueError(f'rows must be from 0 to {self.size[1] - 1}')
        costs = self.ptr[nodes + 1] - self.ptr[nodes] + ROW_COST
        return nodes, np.concatenate([[0], costs.cumsum()])

    def __repr__(self) -> str:
        return f'Aggregation(size={self.size}, num_edges={self.ptr[-1]})'
