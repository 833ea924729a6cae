"""Ranking where the splits are on the source nodes, whose edges are their labels."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    resolve_edge_type,
    resolve_node_type,
)
from ..graph.listed import read_pairs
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
from .link_ranking import LinkRanking, RankingData
from .predictor import Predictor
from .views import View

# A chunk scores each of its sources with each of its destinations.
_PAIRS_PER_CHUNK = 512


class EdgeRanking(LinkRanking):
    """A :class:`LinkRanking` that hides all edges of a query at once.

    A candidate's edges are counted from two groups: the recent queries, and all.
    """

    initial_popularity = (0.5, 0.0)
    _arguments: tuple[str, ...] = 'edge_type', 'keep'
    _fitted = ('history_end',)

    def __init__(self, edge_type: EdgeType | None, keep: Iterable[EdgeType]) -> None:
        super().__init__(edge_type)
        self.keep = [read_edge_type(kept) for kept in keep]
        self.history_end: float | None = None


class QueryData(RankingData):
    """An :class:`EdgeRanking` on a graph.

    Attributes:
        edge_time: The times of the relation's edges, under the time rule.
        by_query: The edges of each query.
        recent: Marks the queries that are like the training ones.
    """

    task: EdgeRanking
    key: NodeType

    def __init__(
        self, task: EdgeRanking, given: CheckedGraph, prepare: PrepareGraph
    ) -> None:
        src, _, _ = task.edge_type or resolve_edge_type(given, None)
        super().__init__(task, given, prepare, resolve_node_type(given, src))

    def fit(self, seed: int, time: Tensor | None) -> Split:
        split = read_split(self.table, seed, time)
        time = self.prepare.times(self.given).get(self.key)
        first = None if time is None else time[torch.cat(split)].min().item()
        self.task.history_end = first
        return split

    def groups_of(self, queries: Tensor) -> Tensor:
        is_recent = self.recent[queries]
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

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        self.relation = src, _, dst = resolve_edge_type(graph, self.task.edge_type)
        kept = {resolve_edge_type(graph, edge_type) for edge_type in self.task.keep}
        kept |= {self.reverses[edge_type] for edge_type in kept}
        own = {(self.relation, SOURCE), (self.reverses[self.relation], DESTINATION)}
        kept |= {edge_type for edge_type, _ in own}
        self.hidden_relations = [
            (edge_type, side)
            for edge_type, side in relations_between(graph, self.relation)
            if (edge_type, side) in own or edge_type not in kept
        ]
        self.index = graph[self.relation].edge_index
        self.by_query = Groups(self.index[0], graph[src].num_nodes)
        visible, self.recent = self._visible_queries()
        self.visible = visible & (self.by_query.size > 0)
        times = graph.collect(TIME, allow_empty=True)
        self.edge_time = row_times(graph, self.relation, times)
        self.answers = Known(*self.index)
        self.target.width = graph[dst].num_nodes
        hidden = self.task.hidden_edges(Incidence(graph), (~visible).nonzero()[:, 0])
        return without_edges(graph, hidden)

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        return join_ids(
            (edge_type, incidence.at(edge_type, side)(owners.unique())[1])
            for edge_type, side in self.hidden_relations
        )

    def hides_edges(self, graph: HeteroData) -> bool:
        return True

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        return content_hash(view.graph, self.views.visible, self.relation[0], owners)

    def find_leak(self, encoder: Encoder, owners: Tensor) -> str | None:
        _, ids = self.by_query(owners[~self.is_visible(owners)])
        leak = self._find_seen(self.given, encoder, self.index[:, ids])
        return leak or super().find_leak(encoder, owners)

    def calibrate(self, predictor: Predictor) -> None:
        """There is nothing left to choose."""

    def _visible_queries(self) -> tuple[Tensor, Tensor]:
        """Marks the queries with visible edges, and those like the training ones."""
        table = self.table
        train, known = table.split('train'), table.split('known')
        time = self.prepare.times(self.given).get(self.key)
        history = torch.zeros(table.num_rows, dtype=torch.bool)
        if known is not None:
            history[known] = True
        elif time is not None and self.task.history_end is not None:
            history = time < self.task.history_end
        recent = ~history if train is None else mark(train, table.num_rows)
        return (history | recent).index_fill(0, self.held_out, False), recent
