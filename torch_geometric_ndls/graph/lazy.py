"""Features that stay sparse, in a file or in a store until some rows are needed."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, TensorAttr
from torch_geometric.data.graph_store import EdgeLayout
from torch_geometric.index import ptr2index

BLOCK_ENTRIES = 2**21


class LazyRows(ABC):
    """A matrix that computes or reads only the rows that it is indexed with."""

    ndim = 2

    def __init__(self, num_rows: int, width: int) -> None:
        self.shape = num_rows, width

    @abstractmethod
    def read(self, ids: Tensor) -> Tensor:
        """These rows, as a new tensor on the CPU."""

    def index_select(self, dim: int, ids: Tensor) -> Tensor:
        """:meth:`read` under the name that a tensor has for it."""
        return self.read(ids)

    def take(self, ids: Tensor) -> 'LazyRows':
        """These rows, still unread."""
        return SomeRows(self, ids)

    def __getitem__(self, rows: Any) -> Tensor:
        if isinstance(rows, slice):
            return self.read(torch.arange(*rows.indices(len(self))))
        rows = torch.as_tensor(rows)
        return self.read(rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f'{type(self).__name__}({list(self.shape)})'


Matrix = Tensor | LazyRows


class MappedRows(LazyRows):
    """A memory-mapped array, whose pages all processes on a machine share."""

    def __init__(self, array: 'np.memmap[Any, Any]') -> None:
        super().__init__(len(array), array.shape[1])
        self.array = array

    def read(self, ids: Tensor) -> Tensor:
        block = np.asarray(self.array)[ids.numpy()]
        is_scan = 2 * block.size > BLOCK_ENTRIES
        if is_scan and self._is_whole_file and hasattr(mmap, 'MADV_DONTNEED'):
            # Or a pass over the file would leave all of it in this process's memory.
            self.array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
        return torch.from_numpy(block.astype(block.dtype.newbyteorder('='), copy=False))

    @property
    def _is_whole_file(self) -> bool:
        return isinstance(self.array.base, mmap.mmap) and self.array.mode != 'c'

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker opens the file again, where NumPy would send a copy."""
        x = self.array
        if not (self._is_whole_file and x.filename and x.flags.c_contiguous):
            return MappedRows, (np.asarray(x).view(np.memmap),)
        return _reopen, (x.filename, x.dtype, 'r', x.offset, x.shape)


def _reopen(*arguments: Any) -> MappedRows:
    return MappedRows(np.memmap(*arguments))


class SparseRows(LazyRows):
    """A sparse matrix that is too large to be made dense."""

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        super().__init__(*matrix.shape)
        self.matrix = matrix

    def read(self, ids: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix[ids.numpy()].toarray())

    def take(self, ids: Tensor) -> 'SparseRows':
        return SparseRows(self.matrix[ids.numpy()])


class ComputedRows(LazyRows):
    """The rows of a lazy matrix after a function that treats each on its own."""

    def __init__(self, x: LazyRows, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__(len(x), function(x[:0]).size(1))
        self.x = x
        self.function = function

    def read(self, ids: Tensor) -> Tensor:
        return self.function(self.x.read(ids))


class StoreRows(LazyRows):
    """A matrix in one of PyG's feature stores."""

    def __init__(self, store: FeatureStore, group: Any, size: tuple[int, ...]) -> None:
        super().__init__(size[0], size[1])
        self.store, self.group = store, group

    def read(self, ids: Tensor) -> Tensor:
        rows = self.store.get_tensor(TensorAttr(self.group, 'x', ids))
        return torch.as_tensor(rows).cpu()


class SomeRows(LazyRows):
    """The rows ``ids`` of another lazy matrix."""

    def __init__(self, whole: LazyRows, ids: Tensor) -> None:
        super().__init__(len(ids), whole.shape[1])
        self.whole, self.ids = whole, ids

    def read(self, ids: Tensor) -> Tensor:
        return self.whole.read(self.ids[ids])


class JoinedRows(LazyRows):
    """A lazy matrix, followed by some rows in memory."""

    def __init__(self, first: LazyRows, more: Tensor) -> None:
        super().__init__(len(first) + len(more), first.shape[1])
        self.first = first
        self.more = more

    def read(self, ids: Tensor) -> Tensor:
        is_first = ids < len(self.first)
        out = self.more.new_empty(len(ids), self.shape[1])
        out[is_first] = self.first.read(ids[is_first])
        out[~is_first] = self.more[ids[~is_first] - len(self.first)]
        return out


def as_lazy(x: object) -> LazyRows | None:
    """``x`` as lazy rows, unless it is in memory."""
    if isinstance(x, np.memmap) and x.ndim == 2 and x.dtype.kind in 'biuf':
        return MappedRows(x)
    return x if isinstance(x, LazyRows) else None


def is_on_disk(x: object) -> bool:
    """Whether features are in a file or a store, and may not fit in memory."""
    return as_lazy(x) is not None and not isinstance(x, SparseRows)


def row_blocks(x: Matrix) -> tuple[Tensor, ...]:
    """All row numbers, in parts that take little memory to read."""
    return torch.split(torch.arange(len(x)), BLOCK_ENTRIES // max(x.shape[1], 1) + 1)


def from_stores(features: FeatureStore, edges: GraphStore) -> Data | HeteroData:
    """PyG's pair of stores as a graph. All but ``x`` is read into memory."""
    edge_attrs = edges.get_all_edge_attrs()
    graph = HeteroData() if any(a.edge_type for a in edge_attrs) else Data()

    def store_of(key: Any) -> Any:
        return graph[key] if isinstance(graph, HeteroData) else graph

    for attr in features.get_all_tensor_attrs():
        group, name = attr.group_name, attr.attr_name
        whole = TensorAttr(group, name, None)
        size = features.get_tensor_size(whole) if name == 'x' else None
        if size is not None and len(size) == 2:
            store_of(group).x = StoreRows(features, group, size)
        else:
            store_of(group)[name] = features.get_tensor(whole)
    for relation in edge_attrs:
        row, col = map(torch.as_tensor, edges.get_edge_index(relation))
        row = ptr2index(row) if relation.layout == EdgeLayout.CSR else row
        col = ptr2index(col) if relation.layout == EdgeLayout.CSC else col
        store_of(relation.edge_type).edge_index = torch.stack([row, col])
        ends = relation.edge_type[::2] if relation.edge_type else (None, None)
        for node_type, count in zip(ends, relation.size or (), strict=False):
            if 'x' not in store_of(node_type):
                store_of(node_type).num_nodes = count
    return graph
