"""What the tasks share whose labels are edges."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import HeteroData

from ..graph.hetero import (
    EDGE,
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    resolve_edge_type,
    resolve_node_type,
)
from ..graph.lookup import DESTINATION, SOURCE, Groups, Incidence, locate
from ..graph.splits import Split, read_split
from ..graph.time import row_times
from ..labels.metrics import ranking_metrics
from ..nn.decoders import CosineScorer
from ..nn.encoder import Encoder
from ..nn.ranking import ranking_loss
from ..smoothing.labels import Known
from .heads import distinct_seeds, embeddings_of
from .hiding import (
    TIME,
    EdgeIds,
    content_hash,
    join_ids,
    mark,
    relations_between,
    without_edges,
)
from .pairs import read_pairs
from .predictor import Predictor
from .targets import Parts, Target
from .task import ByType, Scores, Task
from .views import View

# The weights that the head starts with for a candidate's log counts of visible edges:
# from training nodes, and from all nodes.
INITIAL_POPULARITY = (0.5, 0.0)
_SCORES_PER_CHUNK = 2**22
_PAIRS_PER_CHUNK = 512


class Ranking(Target):
    """The right ones among candidates. A logit of -inf marks one that is none."""

    monitor, kind = 'mrr', 'multiclass'

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        allowed = out.isfinite()
        return ranking_loss(out, (y & allowed).nonzero().t(), allowed & ~y)

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(dim=1).nan_to_num_()  # Rows with no candidate.

    def decide(self, predictions: Tensor, columns: Tensor) -> Tensor:
        if len(columns) == 0:
            return torch.full((len(predictions),), -1)
        value, best = predictions.max(dim=1)
        return columns[best].where(value > 0, -1)

    def metrics(self, predictions: Tensor, y: Tensor) -> dict[str, float]:
        return self.measure([(predictions, y)])

    def measure(self, parts: Parts) -> dict[str, float]:
        totals, count = Counter[str](), 0
        for predictions, y in parts:
            metrics = ranking_metrics(predictions, y)
            totals.update({name: float(x.sum()) for name, x in metrics.items()})
            count += len(y)
        return {name: total / max(count, 1) for name, total in totals.items()}


@dataclass(frozen=True)
class _Edges:
    """The ranked relation of the attached graph, hidden edges included.

    Attributes:
        index: The edges.
        time: Their times, under the time rule.
        by_query: The edges of each query.
        visible: Marks the queries that have visible edges.
        recent: Marks the queries that are like the training ones.
    """

    index: Tensor
    time: Tensor | None
    by_query: Groups
    visible: Tensor
    recent: Tensor


class EdgeRanking(Task):
    """Ranks the destinations of a relation for its sources, the *queries*."""

    edges: _Edges

    def __init__(self, edge_type: EdgeType | None, keep: Iterable[EdgeType]) -> None:
        super().__init__(Ranking())
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)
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

    def build_head(self, encoder: Encoder) -> None:
        scorer = encoder.scorers.get(self._scored_relation(encoder))
        self.scorer = copy.deepcopy(scorer) or CosineScorer(encoder.channels)
        self.popularity = Parameter(torch.tensor(INITIAL_POPULARITY))

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        rows = rows.cpu()
        queries = self.owners(rows)
        columns = self.columns(rows, n_id_dict[self.relation[2]].cpu())
        logits, has_edge = self._logits(z_dict, n_id_dict, queries, columns)
        allowed = self.allowed(rows, columns, has_edge)
        candidates = self.views.visible[self.relation[2]]
        if self.time is not None and TIME in candidates:
            allowed = allowed & (candidates[TIME][columns] <= self.time[queries, None])
        return Scores(logits.where(allowed.to(logits.device), -torch.inf), columns)

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """The logits, with each source's own edges hidden."""
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        out = torch.empty(pairs.size(1))
        for graph, places in predictor.graphs(pairs[0]):
            ends = zip(self.relation[::2], pairs[:, places], strict=True)
            seeds = distinct_seeds(*ends)
            z = predictor.embed(graph, seeds)
            for part in places.split(_PAIRS_PER_CHUNK):
                columns, column = pairs[1, part].unique(return_inverse=True)
                logits = self._logits(z, seeds, pairs[0, part], columns)[0].cpu()
                out[part] = logits[torch.arange(len(part)), column].to(out)
        return out

    def rows_per_chunk(self) -> int:
        return max(_SCORES_PER_CHUNK // max(self.target.width, 1), 1)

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
        self.edges = _Edges(
            index, time, by_query, visible & (by_query.size > 0), recent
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

    def is_visible(self, owners: Tensor) -> Tensor:
        return self.edges.visible[owners]

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        return content_hash(view.graph, self.views.visible, self.relation[0], owners)

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        seen = encoder.seen.edges(self.prepare.add_reverses(graph), self.relation)
        if seen[self.edges.by_query(owners[~self.is_visible(owners)])[1]].any():
            return (
                f'The encoder was trained on {self.relation} edges that are '
                f'validation or test answers, so scores on them are inflated. '
                f"Pre-train with an earlier 'max_time', or on the first graph of "
                f'transfer_split().'
            )
        return super().find_leak(graph, encoder, owners)

    def hand_over(self, graph: CheckedGraph, encoder: Encoder) -> None:
        encoder.scorers[self._scored_relation(encoder)] = copy.deepcopy(self.scorer)
        encoder.seen.add(self.views.visible, self.relation)

    def calibrate(self, predictor: Predictor) -> None:
        """There is nothing left to choose."""

    def arguments(self) -> dict[str, Any]:
        return {'edge_type': self.edge_type, 'keep': self.keep}

    def fitted(self) -> dict[str, Any]:
        return {**super().fitted(), 'history_end': self.history_end}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        super().restore(fitted)
        self.history_end = fitted['history_end']

    @abstractmethod
    def columns(self, rows: Tensor, embedded: Tensor) -> Tensor:
        """Those of the embedded candidates that the rows are scored against."""

    @abstractmethod
    def allowed(self, rows: Tensor, columns: Tensor, has_edge: Tensor) -> Tensor:
        """Marks each row's candidates, given which have other queries' edges."""

    def counts(self, view: View) -> Tensor:
        """Each candidate's visible edges, from recent queries and from all: [2, C]."""
        if 'counts' not in view.cache:
            src, dst = view.graph[self.relation].edge_index
            parts = dst[self.edges.recent[src]], dst
            counts = [part.bincount(minlength=self.target.width) for part in parts]
            view.cache['counts'] = torch.stack(counts).to(torch.get_default_dtype())
        cached: Tensor = view.cache['counts']
        return cached

    def popularity_of(self, counts: Tensor) -> Tensor:
        """What :meth:`counts` add to the scores."""
        return self.popularity @ counts.log1p().to(self.popularity)

    def own_edges(self, view: View, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each visible edge's position in ``queries``, and its candidate."""
        row, ids = view.incidence.at(self.relation, SOURCE)(queries)
        return row, view.graph[self.relation].edge_index[1, ids]

    def _logits(
        self, z_dict: ByType, n_id_dict: ByType, queries: Tensor, columns: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The scores, and whether each candidate has an edge of another query."""
        src, _, dst = self.relation
        logits = self.scorer(
            embeddings_of(z_dict, n_id_dict, src, queries),
            embeddings_of(z_dict, n_id_dict, dst, columns),
        )
        view = self.views.of(queries)
        counts = self.counts(view)[:, columns]

        # A query's own edges do not count, which changes few of the scores.
        row, node = self.own_edges(view, queries)
        column = locate(columns, node)
        cell = (row * len(columns) + column)[column >= 0]
        cell, own = cell.unique(return_counts=True)
        row, column = cell // max(len(columns), 1), cell % max(len(columns), 1)
        recent = own * self.edges.recent[queries[row]]
        others = counts[:, column] - torch.stack([recent, own])
        change = self.popularity_of(others) - self.popularity_of(counts[:, column])
        logits = (logits + self.popularity_of(counts)).flatten()
        logits = logits.index_add(0, cell.to(logits.device), change.to(logits))
        has_edge = (counts[1] > 0).repeat(len(queries), 1)
        has_edge[row, column] = others[1] > 0
        return logits.view(has_edge.shape), has_edge

    def _scored_relation(self, encoder: Encoder) -> EdgeType:
        """Pre-training scores the relation that leads into the queries."""
        return encoder.prepare.schema.reverses[self.edge_type or EDGE]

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
