"""What has happened to the two ends of a pair, exactly up to the pair's time."""

import copy
from collections.abc import Collection
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..features.neighborhood.history import HistoryBlock
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import Snapshots
from ..features.neighborhood.view import GraphView
from ..graph.hetero import CheckedGraph, EdgeType
from ..storage.encoding import stored

_PAIR = '<pair>'


@stored('pair_history')
class PairHistory(NamedTuple):
    """The row models' block ``'history'``, for a graph from :func:`with_pairs`.

    An encoder reads a pair's ends from a snapshot, which lacks the latest events.
    """

    scope: Scope
    block: HistoryBlock
    width: int

    @classmethod
    def fit(cls, graph: CheckedGraph, time_attr: str, train: Tensor) -> Self | None:
        """Fits to the time of the training pairs, unless their ends have no events."""
        scope = Scope.fit(
            graph, _PAIR, graph.edge_types, ['history'], time_attr=time_attr
        )
        view = Snapshots.fit(graph, scope, train).until(train)
        trails = [trail for trail in HistoryBlock.fit(view).trails if trail.has_events]
        block = HistoryBlock(trails, []).scaled(view, seed=0)
        width = sum(len(part.names) for part in block.parts(view))
        return cls(scope, block, width) if width else None

    def open(self, graph: CheckedGraph) -> GraphView:
        """A graph to :meth:`read` pairs from."""
        return Snapshots.open(graph, self.scope, None, None).whole

    def read(self, view: GraphView, pairs: Tensor) -> Tensor:
        """The columns of the pairs with these numbers."""
        parts = [part.read(pairs) for part in self.block.parts(view)]
        return torch.cat(parts, dim=1).nan_to_num()


def with_pairs(
    graph: CheckedGraph,
    relation: EdgeType,
    pairs: Tensor,
    times: dict[str, Tensor],
    hidden: Collection[EdgeType],
) -> CheckedGraph:
    """A graph with a node for each pair, which links to its ends and has its times."""
    graph = copy.copy(graph)
    for edge_type in set(hidden) & set(graph.edge_types):
        del graph[edge_type]
    graph[_PAIR].update({'num_nodes': pairs.size(1), **times})
    for name, end, nodes in zip(('from', 'to'), relation[::2], pairs, strict=True):
        graph[_PAIR, name, end].edge_index = torch.stack(
            [torch.arange(len(nodes)), nodes]
        )
    return graph
