"""What has happened to the two ends of a pair, exactly up to the pair's time."""

import copy
from collections.abc import Collection
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.schema import EDGE_INPUT
from ..features.neighborhood.history import HistoryBlock
from ..features.neighborhood.scope import Scope
from ..features.neighborhood.snapshots import Snapshots
from ..features.neighborhood.view import GraphView
from ..graph.clock import just_after
from ..graph.derived import own_features
from ..graph.hetero import CheckedGraph, EdgeType
from ..graph.time import row_times
from ..storage.encoding import stored
from .hiding import TIME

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
    def fit(cls, graph: CheckedGraph, train: Tensor) -> Self | None:
        """Fits to the time of the training pairs, unless their ends have no events."""
        scope = Scope.fit(graph, _PAIR, graph.edge_types, ['history'], time_attr=TIME)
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


def event_graph(
    prepared: HeteroData, hidden: Collection[EdgeType], delayed: Collection[EdgeType]
) -> CheckedGraph:
    """The own columns and the times of a prepared graph, and nothing derived.

    Args:
        prepared: The graph, with its unscaled times.
        hidden: The relations to leave out.
        delayed: Those whose edges count only after their time.
    """
    graph = CheckedGraph()
    times = prepared.collect(TIME, allow_empty=True)
    for node_type, nodes in prepared.node_items():
        graph[node_type].update(
            {'num_nodes': nodes.num_nodes, 'x': own_features(nodes)}
        )
        graph[node_type][TIME] = times.get(node_type)
    for edge_type in sorted(set(prepared.edge_types) - set(hidden)):
        edges = graph[edge_type]
        edges.edge_index = prepared[edge_type].edge_index
        edges.edge_attr = prepared[edge_type].get(EDGE_INPUT)
        if (time := row_times(prepared, edge_type, times)) is not None:
            edges[TIME] = just_after(time) if edge_type in delayed else time
    return graph


def with_pairs(
    graph: CheckedGraph, relation: EdgeType, pairs: Tensor, time: Tensor
) -> CheckedGraph:
    """A graph with a node for each pair, which links to its ends and has its time."""
    graph = copy.copy(graph)
    graph[_PAIR].update({'num_nodes': pairs.size(1), TIME: time})
    for name, end, nodes in zip(('from', 'to'), relation[::2], pairs, strict=True):
        graph[_PAIR, name, end].edge_index = torch.stack(
            [torch.arange(len(nodes)), nodes]
        )
    return graph
