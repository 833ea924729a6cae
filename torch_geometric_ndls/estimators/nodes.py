"""The nodes to classify in a user's graph, with their features and hops."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph import old_splits as splits
from ..graph.features import count_rows
from ..graph.hetero import NODE, EdgeType, Graph, NodeType, as_hetero, store_name
from ..smoothing import Smoother
from ..utils import checks
from .rows import Rows

TRAINING_SPLITS = splits.split_attrs('train')


class Nodes:
    """One node type of a graph. Edges are read once something is smoothed.

    Attributes:
        store: The user's attributes of that type.
        name: The store in error messages.
        x: Its features.
    """

    def __init__(
        self,
        data: Graph,
        node_type: NodeType | None,
        edge_types: Sequence[EdgeType] | None,
        r: float,
    ) -> None:
        stores = _node_stores(data)
        if node_type is None:
            node_type = _labelled_type(stores)
        if node_type not in stores:
            raise ValueError(
                f'The node type must be one of {list(stores)} (got {node_type!r})'
            )
        self.node_type, self.store = node_type, stores[node_type]
        self.name = store_name(node_type)
        if 'x' not in self.store:
            raise ValueError(f"{self.name} has no features: set 'x'")
        x, name = self.store['x'], f'{self.name}.x'
        is_sized = 'num_nodes' in self.store
        size = self.store['num_nodes'] if is_sized else count_rows(x, name)
        self.x = Rows.read(x, size, name)
        self.device = x.device if isinstance(x, Tensor) else torch.device('cpu')
        self._data, self._edge_types, self._r = data, edge_types, r
        self._hops: dict[float, Tensor] = {}

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother.from_data(self._data, self.node_type, self._r, self._edge_types)

    def find_hops(self, eps: Iterable[float | None], max_hops: int) -> None:
        """Finds the LSI for all ``eps`` in one walk."""
        if values := [value for value in set(eps) if value is not None]:
            found = self.smoother.hops_many(values, max_hops)
            self._hops = {
                e: hops.short() for e, hops in zip(values, found, strict=True)
            }

    def hops(self, eps: float | None, max_hops: int) -> Tensor:
        """What :meth:`find_hops` found, under a cap. No ``eps`` means no hops."""
        if eps is None:
            return torch.zeros(len(self.x), dtype=torch.short)
        return self._hops[eps].clamp(max=max_hops)

    def average(
        self, x: Tensor, hops: Sequence[Tensor], rows: Tensor | None = None
    ) -> list[Tensor]:
        """Smooths with weights that sum to 1, which they do not unless ``r`` is 0."""
        results = self.smoother.smooth_many(x, hops, rows=rows)
        totals = self.smoother.smooth_many(x.new_ones(len(x), 1), hops, rows=rows)
        return list(map(Tensor.div_, results, totals))

    def count_capped(self, eps: float | None, max_hops: int) -> int:
        return 0 if eps is None else int((self._hops[eps] >= max_hops).sum())

    def read_rows(self, rows: str | Tensor, argument: str) -> Tensor:
        """The nodes of a mask, an index or a named split. An index keeps its order."""
        size = len(self.x)
        if not isinstance(rows, str):
            return checks.read_rows(rows, size)
        found = splits.read_rows(self.store, rows.rpartition('_')[0], size, self.name)
        if found is None:
            raise ValueError(
                f'{argument} must name an attribute of {self.name} that ends in '
                f"'_mask', '_idx' or '_index' (got {rows!r})"
            )
        if rows in self.store and len(found):
            return checks.read_rows(torch.as_tensor(self.store[rows]).flatten(), size)
        return found


def _node_stores(data: Graph) -> dict[NodeType, splits.Store]:
    if isinstance(data, Data):
        return {NODE: data}
    return dict(as_hetero(data).node_items())


def _labelled_type(stores: dict[NodeType, splits.Store]) -> NodeType:
    found = [
        node_type
        for node_type, store in stores.items()
        if len(stores) == 1 or any(key in store for key in TRAINING_SPLITS)
    ]
    if len(found) != 1:
        raise ValueError(
            f'{len(found)} node types have a training split: set node_type to one '
            f'of {list(stores)}'
        )
    return found[0]
