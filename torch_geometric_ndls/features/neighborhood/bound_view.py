"""Describes new nodes from what a bound graph has kept of their neighbours."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...graph.hetero import NodeType
from ...graph.new_nodes import NewNodes
from ...smoothing.labels import Depth
from .arrivals import smooth_arrivals, walk_state
from .paths import Step
from .view import GraphView


class BoundView(GraphView):
    """A whole graph that also keeps what it has smoothed."""

    max_columns = sys.maxsize

    def freeze(self) -> None:
        """Finds the degrees that requests may need, and drops what they do not."""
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
            state = self.cache[key, depth] = walk_state(self, out, self.hops(*depth))
            for step in self.steps_to(self.node_type):
                if step.source != step.target:
                    self.mean(step.flipped, state, (key, depth, step))
        return results if rows is None else [out[rows] for out in results]


class NewNodeView(GraphView):
    """New nodes and their neighbours. It only reads ``bound``, so threads can share it.

    A neighbour's kept mean is updated with the new edges, which makes two hops exact.
    Smoothing is estimated from the neighbours. So a hub costs no more than a leaf.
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

        return self.cache(key, join)

    def degree(self, step: Step) -> Tensor:
        def add() -> Tensor:
            before = self._padded(self.bound.degree(step), step.target)
            return GraphView.degree(self, step) + before

        return self.cache(('joint degree', step), add)

    def mean(self, step: Step, x: Tensor, key: Hashable = None) -> Tensor:
        added = self.aggregation(step).mean(x)
        if key is None:
            return added
        kept = self._padded(self.bound.cache[key], step.target, torch.nan)
        share = super().degree(step)[:, 1:] / self.degree(step)[:, 1:]
        joint = kept.lerp(added, share.to(kept))
        return joint.where(~joint.isnan(), kept.fmax(added))

    def smooth(
        self, x: Tensor, depths: Sequence[Depth], rows: Tensor | None, key: Hashable
    ) -> list[Tensor]:
        results = []
        for depth in depths:
            state = self._padded(self.bound.cache[key, depth], self.node_type)
            sent = partial(self._sent, key, depth)
            out = smooth_arrivals(self, x, state, torch.arange(len(x)), sent)
            results.append(out if rows is None else out[rows])
        return results

    def _sent(self, key: Hashable, depth: Depth, step: Step, state: Tensor) -> Tensor:
        """Old neighbours hear from the new nodes too, by their share of the edges."""
        if step.source != step.target:
            return self.mean(step.flipped, state, (key, depth, step))
        share = super().degree(step) / (self.total_degree(step.source) + 1)
        share[: self.count(step.source)] = 0
        heard = self.aggregation(step).mean(state[:, :-1], empty=0)
        rows = state[:, :-1].lerp(heard, share[:, 1:].to(state))
        return torch.cat([rows, state[:, -1:]], dim=1)

    def _old_rows(self, values: Tensor, node_type: NodeType) -> Tensor:
        return values[self.new.old[node_type]] if node_type in self.new.old else values

    def _padded(self, values: Tensor, node_type: NodeType, fill: float = 0) -> Tensor:
        padding = 0, 0, self.count(node_type), 0
        return F.pad(self._old_rows(values, node_type), padding, value=fill)
