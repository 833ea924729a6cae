"""One hop along a directed relation: the sum, mean and extremes of the sources."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..kernels.memory import CACHE_LINE, allocate
from ..kernels.threads import ThreadPool
from .sparse import MAX_NODES, ROW_COST, Array, SparseProduct, group_by, is_small

Reduction = Literal['sum', 'mean', 'max', 'min']

VECTOR_WIDTHS = (1, 4, 16, 64)  # A kernel is compiled for each.
CHUNK_BYTES = 2**22  # What a thread reads in one call: enough to repay the call.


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
        index: Their sources, in the order of the list.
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
        self.size = num_src, num_dst = int(size[0]), int(size[1])
        if max(self.size) > MAX_NODES:
            raise ValueError(f'A relation can have {MAX_NODES} nodes (got {self.size})')
        src, dst = edges = edge_index.long().contiguous().numpy(force=True)
        # Without their sign, negative numbers are out of range too.
        if edges.size and (edges.view(np.uint64).max(axis=1) >= self.size).any():
            raise ValueError(f'edge_index names a node outside the size {self.size}')
        weights = None if weight is None else weight.detach().cpu().double().numpy()
        if weights is not None and not (is_edge := weights != 0).all():
            src, dst, weights = src[is_edge], dst[is_edge], weights[is_edge]
        self._is_small = is_small(num_src + num_dst + len(dst))
        group = partial(group_by, dst, num_groups=num_dst, by_library=self._is_small)
        self.ptr, self.index = group(src.astype(np.int32))
        self.weight = None if weights is None else group(weights)[1]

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
        if x.dim() != 2 or len(x) != self.size[0]:
            raise ValueError(
                f'x must have shape [{self.size[0]}, *] (got {list(x.shape)})'
            )
        if rows is None:
            nodes = np.arange(self.size[1])
        elif rows.dim() != 1 or rows.dtype == torch.bool:
            raise ValueError('rows must be a vector of node numbers')
        else:
            nodes = rows.long().contiguous().numpy(force=True)
            if ((nodes < 0) | (nodes >= self.size[1])).any():
                raise ValueError(f'rows must be from 0 to {self.size[1] - 1}')
        x = x.detach().cpu()
        x = (x if x.dtype == torch.float64 else x.float()).contiguous()
        if x.size(1) == 0:
            return [x.new_empty(len(nodes), 0) for _ in reductions]
        if self._is_small:
            return [self._by_library(x, name, nodes, empty) for name in reductions]
        return self._by_kernel(x.numpy(), reductions, nodes, empty)

    def _by_library(
        self, x: Tensor, reduction: Reduction, nodes: Array, empty: float
    ) -> Tensor:
        counts = self.ptr[nodes + 1] - self.ptr[nodes]
        ptr = np.append(0, counts.cumsum())
        edges = np.arange(ptr[-1]) + np.repeat(self.ptr[nodes] - ptr[:-1], counts)
        index = self.index[edges]
        if reduction in ('max', 'min'):
            sign = 1 if reduction == 'max' else -1
            x = (sign * x).nan_to_num_(-math.inf)
            bags = torch.from_numpy(index).long(), x, torch.from_numpy(ptr)
            out = embedding_bag(*bags, mode='max', include_last_offset=True)
            is_empty = torch.from_numpy(counts == 0)[:, None] | out.isinf()
            return out.mul_(sign).masked_fill_(is_empty, empty)

        weight = np.ones(len(index)) if self.weight is None else self.weight[edges]
        product = SparseProduct(ptr, index, torch.from_numpy(weight).to(x.dtype))
        total = product(x)
        is_present = x.new_ones(len(x), 1)
        if total.sum().isnan():  # Looking for NaN in x would cost another pass.
            total = product(x.nan_to_num())
            is_present = (x == x).to(x.dtype)
        if reduction == 'sum':
            return total
        count = product(is_present)
        return total.div_(count).nan_to_num_(empty)

    def _by_kernel(
        self, x: Array, reductions: Sequence[Reduction], nodes: Array, empty: float
    ) -> list[Tensor]:
        from ..kernels.aggregation import summarise  # Small graphs need no kernel.

        width = x.shape[1]
        outs = {
            name: allocate((len(nodes) * (name in reductions), width), x.dtype)
            for name in get_args(Reduction)
        }
        lanes = (x.dtype.type(0),) * max(w for w in VECTOR_WIDTHS if w <= width)
        weight = self.weight if x.dtype == np.float64 else self._single_weight
        results = outs['sum'], outs['mean'], outs['max'], outs['min']
        arguments = self.ptr, self.index, weight, x, nodes, results, float(empty), lanes
        costs = np.append(
            0, (self.ptr[nodes + 1] - self.ptr[nodes] + ROW_COST).cumsum()
        )
        step = CHUNK_BYTES // max(width * x.itemsize, CACHE_LINE) + 1
        bounds = np.union1d(
            costs.searchsorted(np.arange(0, costs[-1], step)), len(nodes)
        )
        with ThreadPool() as pool:
            pool.map(
                lambda chunk: summarise(*arguments, *chunk), pairwise(bounds.tolist())
            )
        return [torch.from_numpy(outs[name]) for name in reductions]

    @cached_property
    def _single_weight(self) -> Array | None:
        return None if self.weight is None else self.weight.astype(np.float32)

    def __repr__(self) -> str:
        return f'Aggregation(size={self.size}, num_edges={self.ptr[-1]})'
