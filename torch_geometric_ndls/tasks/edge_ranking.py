"""What the tasks share whose labels are edges."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import HeteroData

from ..features.prepare import PrepareGraph
from ..graph.hetero import EdgeType, read_edge_type, resolve_edge_type, store_name
from ..graph.lookup import DESTINATION, SOURCE, Groups, Incidence, locate
from ..graph.old_splits import Split, Store, read_rows, read_split
from ..nn.context import EncoderContext
from ..nn.decoders import CosineScorer
from ..nn.ranking import ranking_loss
from ..utils.metrics import ranking_metrics
from .hiding import held_out_rows, relations_between, without_edges
from .task import ByType, Scores, Task, embeddings_of

# The weights that the head starts with for a candidate's log counts of visible edges:
# from training nodes, and from all nodes.
INITIAL_POPULARITY = (0.5, 0.0)
_SCORES_PER_CHUNK = 2**23


class _Edges(NamedTuple):
    """The ranked relation of the attached graph, hidden edges included.

    Attributes:
        by_query: The edges of each query.
        visible: Marks the queries that have visible edges.
        marks: Marks the visible edges of training queries, and all visible ones.
        counts: The number of each kind at each candidate.
    """

    by_query: Groups
    visible: Tensor
    marks: Tensor
    counts: Tensor


class EdgeRanking(Task):
    """Ranks the destinations of a relation for its sources, the *queries*."""

    monitor = 'mrr'
    edge_index: Tensor

    def __init__(self, edge_type: EdgeType | None, keep: Iterable[EdgeType]) -> None:
        super().__init__()
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)
        self.keep = [read_edge_type(kept) for kept in keep]
        self.history_end: float | None = None

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        src, _, dst = self.relation
        rows = rows.cpu()
        queries, columns = (
            self._queries(rows),
            self._columns(rows, n_id_dict[dst].cpu()),
        )
        logits = self.scorer(
            embeddings_of(z_dict, n_id_dict, src, queries),
            embeddings_of(z_dict, n_id_dict, dst, columns),
        )
        counts = self._counts_of_others(queries, columns)
        popularity = (
            counts.to(logits.device).log1p() * self.popularity[:, None, None]
        ).sum(0)
        allowed = self._allowed(rows, columns, counts[1]).to(logits.device)
        return Scores((logits + popularity).where(allowed, -torch.inf), columns)

    def loss(self, scores: Scores, rows: Tensor) -> Tensor:
        allowed = scores.logits.isfinite()
        relevant = self._relevant(rows.cpu(), scores.columns).to(allowed.device)
        positives = (relevant & allowed).nonzero().t()
        return ranking_loss(scores.logits, positives, allowed & ~relevant)

    def probabilities(self, scores: Scores) -> Tensor:
        return super().probabilities(scores).nan_to_num()  # Rows with no candidate.

    def measure(self, proba: Tensor, columns: Tensor, rows: Tensor) -> dict[str, float]:
        metrics = ranking_metrics(proba, self._relevant(rows.cpu(), columns))
        return {
            name: float(value.mean().nan_to_num()) for name, value in metrics.items()
        }

    def attach(
        self, graph: HeteroData, prepare: PrepareGraph, hidden: Tensor | None = None
    ) -> None:
        graph = prepare.add_reverses(graph)
        self.relation = src, _, dst = resolve_edge_type(graph, self.edge_type)
        reverses = prepare.schema.reverses
        kept = {resolve_edge_type(graph, edge_type) for edge_type in self.keep}
        kept |= {reverses[edge_type] for edge_type in kept}
        own = {(self.relation, SOURCE), (reverses[self.relation], DESTINATION)}
        self.hidden_relations = [
            (edge_type, side)
            for edge_type, side in relations_between(graph, self.relation)
            if (edge_type, side) in own
            or edge_type not in {*kept, *(t for t, _ in own)}
        ]

        index = self.edge_index = graph[self.relation].edge_index
        hidden = None if hidden is None else self._queries(hidden)
        held_out = held_out_rows(*self._split_store(graph), hidden)
        visible, recent = self._known_queries(graph, prepare, held_out)
        unknown = self._edges_of(Incidence(graph), (~visible).nonzero()[:, 0])
        shown = torch.ones(index.size(1), dtype=torch.bool)
        shown[unknown[self.relation]] = False
        marks = torch.stack([shown & recent[index[0]], shown])
        counts = torch.zeros(2, graph[dst].num_nodes).index_add_(
            1, index[1], marks.to(torch.get_default_dtype())
        )
        by_query = Groups(index[0], graph[src].num_nodes)
        self.edges = _Edges(by_query, visible & (by_query.size > 0), marks, counts)
        self.classes = torch.arange(graph[dst].num_nodes)
        super().attach(without_edges(graph, unknown), prepare)

    def is_visible(self, rows: Tensor) -> Tensor:
        return self.edges.visible[self._queries(rows)]

    def hidden_with(self, rows: Tensor) -> Tensor:
        return self._queries(rows)

    def find_leak(
        self, graph: HeteroData, context: EncoderContext, rows: Tensor | None = None
    ) -> str | None:
        graph = context.prepare.add_reverses(graph)
        if rows is None:
            more = self._queries(self.split.val)
            queries = held_out_rows(*self._split_store(graph), more)
        else:
            queries = self._queries(rows)
        _, answers = self.edges.by_query(queries)
        if True:
            if context.seen.edges(graph, self.relation)[answers].any():
                return (
                    f'The encoder was pre-trained on {self.relation} edges that are '
                    f'validation or test answers, so scores on them are inflated. '
                    f"Pre-train with an earlier 'max_time', or on the first graph of "
                    f'transfer_split().'
                )
        return None

    def answers_of(self, rows: Tensor) -> Tensor:
        return self.edge_index[:, self.edges.by_query(self._queries(rows))[1]]

    def rows_per_chunk(self) -> int:
        return max(_SCORES_PER_CHUNK // max(len(self.classes), 1), 1)

    def build_head(self, context: EncoderContext) -> None:
        reverses = context.prepare.schema.reverses
        self.scored_relation = reverses[self.edge_type or next(iter(reverses))]
        scorer = context.scorers.get(self.scored_relation)
        self.scorer = copy.deepcopy(scorer) or CosineScorer(context.channels)
        self.popularity = Parameter(torch.tensor(INITIAL_POPULARITY))

    def fitted(self) -> dict[str, Any]:
        return {'num_classes': len(self.classes), 'history_end': self.history_end}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        self.classes = torch.arange(fitted['num_classes'])
        self.history_end = fitted['history_end']

    @abstractmethod
    def _queries(self, rows: Tensor) -> Tensor:
        """The source node of each row."""

    @abstractmethod
    def _columns(self, rows: Tensor, embedded: Tensor) -> Tensor:
        """Those of the embedded candidates that the rows are scored against."""

    @abstractmethod
    def _allowed(self, rows: Tensor, columns: Tensor, counts: Tensor) -> Tensor:
        """Marks each row's candidates, given their visible edges from other queries."""

    @abstractmethod
    def _relevant(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Marks each row's right answers."""

    def _fit(self, graph: HeteroData, prepare: PrepareGraph, seed: int) -> Split:
        """Returns the split of the queries."""
        graph = prepare.add_reverses(graph)
        self.relation = resolve_edge_type(graph, self.edge_type)
        store, num_nodes, name = self._split_store(graph)
        split = read_split(store, num_nodes, seed, name)
        time = prepare.times(graph).get(self.relation[0])
        self.history_end = None if time is None else time[torch.cat(split)].min().item()
        return split

    def _split_store(self, graph: HeteroData) -> tuple[Store, int, str]:
        src = self.relation[0]
        return graph[src], graph[src].num_nodes, store_name(src)

    def _known_queries(
        self, graph: HeteroData, prepare: PrepareGraph, held_out: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Marks the queries with visible edges, and those like the training ones."""
        store, num_nodes, name = self._split_store(graph)
        train, known = (
            read_rows(store, s, num_nodes, name) for s in ('train', 'known')
        )
        time = prepare.times(graph).get(self.relation[0])
        history = torch.zeros(num_nodes, dtype=torch.bool)
        if known is not None:
            history[known] = True
        elif time is not None and self.history_end is not None:
            history = time < self.history_end
        recent = (
            ~history if train is None else torch.isin(torch.arange(num_nodes), train)
        )
        return (history | recent).index_fill(0, held_out, False), recent

    def _counts_of_others(self, queries: Tensor, columns: Tensor) -> Tensor:
        """The candidates' counts of visible edges, less each query's own: [2, Q, C]."""
        row, ids = self.edges.by_query(queries)
        column = locate(columns, self.edge_index[1, ids])
        row, ids, column = (part[column >= 0] for part in (row, ids, column))
        counts = self.edges.counts[:, None, columns].repeat(1, len(queries), 1)
        own = self.edges.marks[:, ids].to(counts)
        counts.flatten(1).index_add_(1, row * len(columns) + column, own, alpha=-1)
        return counts

    def _revealing_edges(
        self, incidence: Incidence, rows: Tensor
    ) -> dict[EdgeType, Tensor]:
        return self._edges_of(incidence, self._queries(rows).unique())

    def _edges_of(
        self, incidence: Incidence, queries: Tensor
    ) -> dict[EdgeType, Tensor]:
        found: dict[EdgeType, Tensor] = {}
        for edge_type, side in self.hidden_relations:
            _, ids = incidence.at(edge_type, side)(queries)
            found[edge_type] = torch.cat([found.get(edge_type, ids[:0]), ids]).unique()
        return found
