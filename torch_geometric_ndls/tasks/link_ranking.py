"""The one task that ranks links: its head, its candidates and its check for leaks."""

import copy
from abc import abstractmethod
from collections import Counter

import torch
from torch import Tensor
from torch.nn import Parameter

from ..graph.hetero import EDGE, CheckedGraph, EdgeType, NodeType, read_edge_type
from ..graph.lookup import SOURCE, is_among, locate
from ..labels.metrics import ranking_metrics
from ..nn.decoders import CosineScorer
from ..nn.encoder import Encoder
from ..nn.ranking import ranking_loss
from .heads import distinct_seeds, embeddings_of
from .hiding import TIME
from .targets import Parts, Target
from .task import Task
from .task_data import ByType, Scores, TaskData
from .views import View

# A training batch ranks its answers among so many random nodes.
SAMPLED_CANDIDATES = 512
# The scores that are held at once, 16 MB.
_SCORES_PER_CHUNK = 2**22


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


class LinkRanking(Task):
    r"""Ranks the destinations of a relation for its sources, the *queries*.

    The logit of query :math:`q` and candidate :math:`c` is

    .. math::
        s(z_q, z_c) + \sum_g w_g \log(1 + n_{g,c}),

    where :math:`s` starts as the pre-trained scorer of the relation, and
    :math:`n_{g,c}` counts the candidate's visible edges from the other queries of a
    group :math:`g`.
    """

    _arguments: tuple[str, ...] = ('edge_type',)
    # The weights w that the head starts with, one for each group of queries.
    initial_popularity: float | tuple[float, ...] = 0.5

    def __init__(self, edge_type: EdgeType | None) -> None:
        super().__init__(Ranking())
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)

    def build_head(self, encoder: Encoder) -> None:
        # Pre-training scores the relation that leads into the queries.
        scored = encoder.prepare.schema.reverses[self.edge_type or EDGE]
        scorer = encoder.scorers.get(scored)
        self.scorer = copy.deepcopy(scorer) or CosineScorer(encoder.channels)
        self.popularity = Parameter(torch.tensor(self.initial_popularity))


class RankingData(TaskData):
    """A :class:`LinkRanking` on a graph.

    Subclasses say what the rows are and which edges are hidden. By default a row is a
    link, and every node is a candidate.

    Attributes:
        index: The links, ``[2, num_links]``, hidden ones included.
        visible: Marks the owners that are not hidden throughout.
    """

    task: LinkRanking
    relation: EdgeType
    index: Tensor
    visible: Tensor

    # The rows and their candidates.

    def queries(self, rows: Tensor) -> Tensor:
        """The source node of each row."""
        return self.index[0, rows]

    def answer_edges(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each right answer's position in ``rows``, and its place in ``edges``."""
        return torch.arange(len(rows)), rows

    def answers_of(self, rows: Tensor, columns: Tensor) -> Tensor:
        row, ids = self.answer_edges(rows)
        return count_cells(row, self.index[1, ids], len(rows), columns) > 0

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        src, _, dst = self.relation
        candidates = torch.arange(self.target.width)
        if sampled and len(candidates) > SAMPLED_CANDIDATES:
            rivals = torch.randint(len(candidates), (SAMPLED_CANDIDATES,))
            answers = self.index[1, self.answer_edges(rows)[1]]
            candidates = torch.cat([answers, rivals])
        return distinct_seeds((src, self.queries(rows)), (dst, candidates))

    def columns(self, rows: Tensor, embedded: Tensor) -> Tensor:
        """Those of the embedded candidates that the rows are scored against."""
        return embedded

    @abstractmethod
    def allowed(self, rows: Tensor, columns: Tensor, own: Tensor) -> Tensor:
        """Marks each row's candidates, given its query's visible edges to them."""

    def rows_per_chunk(self) -> int:
        return max(_SCORES_PER_CHUNK // max(self.target.width, 1), 1)

    def is_visible(self, owners: Tensor) -> Tensor:
        return self.visible[owners]

    # The head.

    def score(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        dst = self.relation[2]
        owners = self.owners(rows)
        columns = self.columns(rows, n_id_dict[dst].cpu())
        logits, own = self._logits(
            z_dict, n_id_dict, self.views.of(owners), self.queries(rows), columns
        )
        allowed = self.allowed(rows, columns, own)
        candidates = self.views.visible[dst]
        if self.time is not None and TIME in candidates:
            allowed = allowed & (candidates[TIME][columns] <= self.time[owners, None])
        return Scores(logits.where(allowed.to(logits.device), -torch.inf), columns)

    def groups_of(self, queries: Tensor) -> Tensor:
        """Marks the groups that count each query, ``[num_groups, num_queries]``."""
        return torch.ones(1, len(queries), dtype=torch.bool)

    def counts(self, view: View) -> Tensor:
        """Each candidate's visible edges from each group, ``[num_groups, width]``."""

        def count() -> Tensor:
            src, dst = view.graph[self.relation].edge_index
            parts = (dst[is_member] for is_member in self.groups_of(src))
            counts = [part.bincount(minlength=self.target.width) for part in parts]
            return torch.stack(counts).float()

        return view.cache('counts', count)

    def popularity_of(self, counts: Tensor) -> Tensor:
        """What counts of the shape ``[num_groups, *]`` add to the logits."""
        weights = self.task.popularity.view(-1)
        popularity: Tensor = torch.tensordot(weights, counts.log1p().to(weights), 1)
        return popularity

    def own_edges(self, view: View, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each visible edge's position in ``queries``, and its candidate."""
        row, ids = view.incidence.at(self.relation, SOURCE)(queries)
        return row, view.graph[self.relation].edge_index[1, ids]

    # What the encoder has learned.

    def hand_over(self, encoder: Encoder) -> None:
        encoder.scorers[self.reverses[self.relation]] = copy.deepcopy(self.task.scorer)
        encoder.seen.add(self.views.visible, self.relation)

    def _find_seen(
        self, graph: CheckedGraph, encoder: Encoder, answers: Tensor
    ) -> str | None:
        """Says so if the encoder was trained to predict one of these links."""
        graph = self.prepare.add_reverses(graph)
        edges = graph[self.relation].edge_index
        edges = torch.cat([edges, answers[:, ~is_among(answers, edges)]], dim=1)
        graph[self.relation].edge_index = edges
        seen = edges[:, encoder.seen.edges(graph, self.relation)]
        if not is_among(answers, seen).any():
            return None
        return (
            f'The encoder was trained on {self.relation} edges that are validation or '
            f'test answers, so scores on them are inflated. Pre-train without them: '
            f"with an earlier 'max_time', or on the first graph of transfer_split() "
            f'or RandomLinkSplit.'
        )

    def _logits(
        self,
        z_dict: ByType,
        n_id_dict: ByType,
        view: View,
        queries: Tensor,
        columns: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The logit and the number of visible edges of each query and column."""
        src, _, dst = self.relation
        logits = self.task.scorer(
            embeddings_of(z_dict, n_id_dict, src, queries),
            embeddings_of(z_dict, n_id_dict, dst, columns),
        )
        own = count_cells(*self.own_edges(view, queries), len(queries), columns)
        counts = self.counts(view)[:, None, columns]
        others = counts - self.groups_of(queries)[:, :, None] * own
        return logits + self.popularity_of(others), own


def count_cells(row: Tensor, node: Tensor, num_rows: int, columns: Tensor) -> Tensor:
    """How often each row comes with the node of each column, as a float matrix."""
    column = locate(columns, node)
    cells = row[column >= 0], column[column >= 0]
    counts = torch.zeros(num_rows, len(columns))
    return counts.index_put_(cells, torch.ones(()), accumulate=True)
