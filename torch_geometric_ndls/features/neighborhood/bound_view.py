"""Describes new nodes from what a bound graph has kept of their neighbours."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...graph.hetero import NodeType
from ...graph.lazy import Matrix
from ...graph.new_nodes import NewNodes
from ...graph.schema import Key
from ...smoothing import Smoother
from ...smoothing.extension import Extension
from ...smoothing.labels import Depth
from ..columns.reader import take_rows
from .paths import Step
from .view import GraphView


class BoundView(GraphView):
    """A whole graph that also keeps what it has smoothed."""

    max_columns = sys.maxsize

    def freeze(self, keep_features: bool = False) -> None:
        """Finds the degrees that requests may need, and drops what they do not."""
        own = self.attrs(self.node_type)
        if keep_features and isinstance(own.get('x'), Tensor):
            own.x = own.x.clone()  # The user may change theirs.
        laid_out = [
            k[1] for k in self.cache if isinstance(k, tuple) and k[0] == 'layout'
        ]
        for step in (*self.scope.steps, *laid_out):
            self.degree(step)
        self.forget('layout', 'smoothed', 'edges', 'folds')

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        results = super().smooth(x, depths, None, key)
        for out, depth in zip(results, depths, strict=True):
            hops = self.hops(*depth)
            self.cache[key, depth] = Extension(self.smoother, x, out, hops, depth)
        return results if rows is None else [out[rows] for out in results]


class NewNodeView(GraphView):
    """New nodes and their neighbours. It only reads ``bound``, so threads can share it.

    A neighbour's kept mean is updated with the new edges, which makes two hops exact.
    Smoothing follows a bounded walk. So a hub costs no more than a leaf.
    """

    max_columns = BoundView.max_columns

    def __init__(self, bound: BoundView, new: NewNodes) -> None:
        super().__init__(new.graph, bound.scope)
        self.bound, self.new = bound, new

    def count(self, node_type: NodeType) -> int:
        return self.new.count(node_type) if node_type in self.new.old else 0

    def attrs(self, node_type: NodeType) -> Any:
        return self.new.attrs.get(node_type, {})

    def ids(self, node_type: NodeType) -> Tensor:
        return torch.full((self.count(node_type),), torch.iinfo(torch.long).max)

    def complete(
        self, key: Hashable, node_type: NodeType, compute: Callable[[], Tensor]
    ) -> Tensor:
        def join() -> Tensor:
            kept = self._old_rows(self.bound.cache[key], node_type)
            return torch.cat([compute().to(kept), kept])

        return self.cached(key, join)

    def degree(self, step: Step) -> Tensor:
        def add() -> Tensor:
            before = self._padded(self.bound.degree(step), step.target)
            return GraphView.degree(self, step) + before

        return self.cached(('joint degree', step), add)

    def mean(self, step: Step, x: Tensor, key: Hashable = None) -> Tensor:
        added = self.aggregation(step).mean(x)
        if key is None:
            return added
        kept = self._padded(self.bound.cache[key], step.target, torch.nan)
        share = super().degree(step)[:, 1:] / self.degree(step)[:, 1:]
        joint = kept.lerp(added, share.to(kept))
        return joint.where(~joint.isnan(), kept.fmax(added))

    @cached_property
    def smoother(self) -> Smoother:
        node_type, edge_types, _, r, _ = self.scope
        if edge_types is not None:
            edge_types = [t for t in edge_types if t in self.graph.edge_types]
        return Smoother.from_data(self.graph, node_type, r, edge_types)

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        request = self.smoother, self.new.old, x
        rows = torch.arange(len(x)) if rows is None else rows
        return [self.bound.cache[key, depth](*request, rows).to(x) for depth in depths]

    def _old_rows(self, values: Tensor, node_type: NodeType) -> Tensor:
        return values[self.new.old[node_type]] if node_type in self.new.old else values

    def _padded(self, values: Tensor, node_type: NodeType, fill: float = 0) -> Tensor:
        padding = 0, 0, self.count(node_type), 0
        return F.pad(self._old_rows(values, node_type), padding, value=fill)


class NeighborsView(NewNodeView):
    """Also describes the new nodes' old neighbours, by their smoothed rows alone."""

    def count(self, node_type: NodeType) -> int:
        return self.size(node_type)

    def matrix(self, key: Key, attr: str) -> Matrix:
        new = NewNodeView(self.bound, self.new).matrix(key, attr)
        old = self.bound.matrix(key, attr)
        rows = torch.arange(new.shape[0]), self.new.old[str(key)]
        return torch.cat([*map(take_rows, (new, old), rows)])
