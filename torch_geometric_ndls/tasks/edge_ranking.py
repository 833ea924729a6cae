"""Ranking where the splits are on the source nodes, whose edges are their labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    resolve_edge_type,
    resolve_node_type,
)
from ..graph.lookup import DESTINATION, SOURCE, Groups, Incidence
from ..graph.splits import Split, read_split
from ..graph.time import row_times
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from .heads import distinct_seeds
from .hiding import (
    TIME,
    EdgeIds,
    content_hash,
    join_ids,
    mark,
    relations_between,
    without_edges,
)
from .link_ranking import LinkRanking
from .pairs import Edges, read_pairs
from .predictor import Predictor
from .views import View

# A chunk scores each of its sources with each of its destinations.
_PAIRS_PER_CHUNK = 512


@dataclass(frozen=True)
class _QueryEdges(Edges):
    """The ranked relation of the attached graph.

    Attributes:
        time: The times of its edges, under the time rule.
        by_query: The edges of each query.
        recent: Marks the queries that are like the training ones.
    """

    time: Tensor | None
    by_query: Groups
    recent: Tensor


class EdgeRanking(LinkRanking):
    """A :class:`LinkRanking` that hides all edges of a query at once.

    A candidate's edges are counted from two groups: the recent queries, and all.
    """

    edges: _QueryEdges
    initial_popularity = (0.5, 0.0)

    def __init__(self, edge_type: EdgeType | None, keep: Iterable[EdgeType]) -> None:
        super().__init__(edge_type)
        self.keep = [read_edge_type(kept) for kept in keep]
        self.history_end: float | None = None

    def key(self, graph: HeteroData) -> NodeType:
        if self.edge_type is None:
            return resolve_edge_type(graph, None)[0]
        return resolve_node_type(graph, self.edge_type[0])

    def fit(self, graph: CheckedGraph, seed: int, time: Tensor | None) -> Split:
        split = read_split(self.table(graph), seed, time)
        time = self.prepare.times(graph).get(self.key(graph))
        self.history_end = None if time is None else time[torch.cat(split)].min().item()
        return split

    def groups_of(self, queries: Tensor) -> Tensor:
        is_recent = self.edges.recent[queries]
        return torch.stack([is_recent, torch.ones_like(is_recent)])

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """The logits, with each source's own edges hidden."""
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        out = torch.empty(pairs.size(1))
        for graph, places in predictor.graphs(pairs[0]):
            ends = zip(self.relation[::2], pairs[:, places], strict=True)
            seeds = distinct_seeds(*ends)
            z = predictor.embed(graph, seeds)
            view = self.views.of(pairs[0, places])
            for part in places.split(_PAIRS_PER_CHUNK):
                columns, column = pairs[1, part].unique(return_inverse=True)
                logits = self._logits(z, seeds, view, pairs[0, part], columns)[0].cpu()
                out[part] = logits[torch.arange(len(part)), column].to(out)
        return out

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        self.relation = src, _, dst = resolve_edge_type(graph, self.edge_type)
        kept = {resolve_edge_type(graph, edge_type) for edge_type in self.keep}
        kept |= {self.reverses[edge_type] for edge_type in kept}
        own = {(self.relation, SOURCE), (self.reverses[self.relation], DESTINATION)}
        kept |= {edge_type for edge_type, _ in own}
        self.hidden_relations = [
            (edge_type, side)
            for edge_type, side in relations_between(graph, self.relation)
            if (edge_type, side) in own or edge_type not in kept
        ]
        index = graph[self.relation].edge_index
        by_query = Groups(index[0], graph[src].num_nodes)
        visible, recent = self._visible_queries(given)
        time = row_times(graph, self.relation, graph.collect(TIME, allow_empty=True))
        self.edges = _QueryEdges(
            index, visible & (by_query.size > 0), time, by_query, recent
        )
        self.answers = Known(*index)
        self.target.width = graph[dst].num_nodes
        hidden = self.hidden_edges(Incidence(graph), (~visible).nonzero()[:, 0])
        return without_edges(graph, hidden)

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        return join_ids(
            (edge_type, incidence.at(edge_type, side)(owners.unique())[1])
            for edge_type, side in self.hidden_relations
        )

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        return content_hash(view.graph, self.views.visible, self.relation[0], owners)

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        _, ids = self.edges.by_query(owners[~self.is_visible(owners)])
        leak = self._find_seen(graph, encoder, self.edges.index[:, ids])
        return leak or super().find_leak(graph, encoder, owners)

    def calibrate(self, predictor: Predictor) -> None:
        """There is nothing left to choose."""

    def arguments(self) -> dict[str, Any]:
        return {'edge_type': self.edge_type, 'keep': self.keep}

    def fitted(self) -> dict[str, Any]:
        return {**super().fitted(), 'history_end': self.history_end}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        super().restore(fitted)
        self.history_end = fitted['history_end']

    def _visible_queries(self, graph: CheckedGraph) -> tuple[Tensor, Tensor]:
        """Marks the queries with visible edges, and those like the training ones."""
        table = self.table(graph)
        train, known = table.split('train'), table.split('known')
        time = self.prepare.times(graph).get(self.relation[0])
        history = torch.zeros(table.num_rows, dtype=torch.bool)
        if known is not None:
            history[known] = True
        elif time is not None and self.history_end is not None:
            history = time < self.history_end
        recent = ~history if train is None else mark(train, table.num_rows)
        return (history | recent).index_fill(0, self.held_out, False), recent
