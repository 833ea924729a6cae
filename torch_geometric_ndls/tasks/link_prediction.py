import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import HeteroData

from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    resolve_edge_type,
)
from ..graph.lookup import DESTINATION, SOURCE, Incidence, locate, pair_keys
from ..graph.rows import RowsLike, Table
from ..graph.splits import Split, read_splits, rows_to_score
from ..labels.metrics import area, top_k_metrics
from ..nn.decoders import CosineScorer
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from ..utils.checks import check_count
from .edge_ranking import Ranking
from .heads import distinct_seeds, embeddings_of
from .hiding import EdgeIds, edges_between, mark, without_edges
from .link_filters import RANKS, LinkFilters, Mix
from .link_splits import read_labelled_pairs, split_links, with_training_split
from .pairs import is_listed_both_ways, read_pairs
from .predictor import Predictor
from .recommender import Links, Recommender
from .task import ByType, Scores, Task
from .views import View

SAMPLED_CANDIDATES = 512
# The weight that the head starts with for a destination's log degree.
INITIAL_POPULARITY = 0.5


class _Attached(NamedTuple):
    """The links of the attached graph, hidden ones included."""

    links: Tensor
    size: tuple[int, int]
    visible: Tensor
    cache: dict[str, Any]


class LinkPrediction(Task):
    """Predicts new edges of one relation: recommends items, or scores given pairs.

    A pair's score mixes the network's, which starts from the pre-trained scorer of
    the relation, with the source's history spread over the graph. Validation chooses
    the mix. Use :meth:`FineTuned.recommend` and :meth:`FineTuned.score_pairs`.

    Splits are on the edges, and all are optional: edges in neither ``val_mask`` nor
    ``test_mask`` are trained on, and without the first a tenth is held out. Validation
    and test edges stay hidden, in both directions, unless ``known`` names them.

    :meth:`FineTuned.evaluate` gives Recall and NDCG at ``k``, as means over the
    sources. On a graph from ``RandomLinkSplit`` it scores the pairs in
    ``edge_label_index``, and adds ROC AUC and average precision if some are negative.

    Args:
        edge_type: The relation, such as ``('user', 'buys', 'item')``. Left out for a
            ``Data``, which counts as undirected.
        k: The length of the lists that are evaluated, and that the mix is chosen for.

    Attributes:
        mix: The weights that validation chose.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, max_steps=2)
        >>> tuned = finetune(model, data, LinkPrediction(), max_steps=2)
        >>> friends, scores = tuned.recommend(data, k=3)
        >>> friends.shape
        torch.Size([34, 3])
    """

    edges: _Attached
    # Every link is a row, and most of what they teach is in the history already.
    epochs = 0.25
    recommends = True

    def __init__(self, edge_type: EdgeType | None = None, k: int = 20) -> None:
        super().__init__(Ranking())
        check_count(k, 1, 'k')
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)
        self.k, self.mix = k, Mix()

    def key(self, graph: HeteroData) -> EdgeType:
        return resolve_edge_type(graph, self.edge_type)

    def table(self, graph: HeteroData) -> Table:
        # On a Data, row numbers such as `train_idx` are most often of nodes.
        table, attrs = super().table(graph), dict(graph[self.key(graph)].items())
        return with_training_split(replace(table, attrs=attrs))

    def select(self, graph: CheckedGraph, rows: RowsLike | None) -> Tensor:
        raise ValueError(
            f'{self} has no labels to predict: use recommend or score_pairs'
        )

    def fit(self, graph: CheckedGraph, seed: int, time: Tensor | None) -> Split:
        edge_type = self.key(graph)
        undirected = self.prepare.schema.reverses[edge_type] == edge_type
        index = graph[edge_type].edge_index
        return split_links(self.table(graph), index, undirected, seed, time)

    def read_answers(self, graph: CheckedGraph, rows: Tensor) -> Tensor:
        self.answers = Known(rows, self.edges.links[1, rows])
        return rows

    def answers_of(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.edges.links[1, rows, None] == columns

    def build_head(self, encoder: Encoder) -> None:
        scorer = encoder.scorers.get(self._scored_relation(encoder))
        self.scorer = copy.deepcopy(scorer) or CosineScorer(encoder.channels)
        self.popularity = Parameter(torch.tensor(INITIAL_POPULARITY))

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        (src, dst), count = self.edges.links[:, rows], self.edges.size[1]
        rivals = torch.arange(count)
        if sampled and count > SAMPLED_CANDIDATES:
            rivals = torch.cat([dst, torch.randint(count, (SAMPLED_CANDIDATES,))])
        return distinct_seeds((self.relation[0], src), (self.relation[2], rivals))

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        rows, (src_type, _, dst_type) = rows.cpu(), self.relation
        view, (src, dst) = self.views.of(rows), self.edges.links[:, rows]
        columns = n_id_dict[dst_type].cpu()
        logits = self.scorer(
            embeddings_of(z_dict, n_id_dict, src_type, src), z_dict[dst_type]
        )
        # A row's own link does not count, and the source's others are no rivals.
        row, ids = view.incidence.at(self.relation, SOURCE)(src)
        column = locate(columns, view.graph[self.relation].edge_index[1, ids])
        is_linked = torch.zeros(logits.shape, dtype=torch.bool)
        is_linked[row[column >= 0], column[column >= 0]] = True
        degree = self._degree(view)[columns] - is_linked.long()
        is_linked |= (src[:, None] == columns) & (src_type == dst_type)
        allowed = ~is_linked | (dst[:, None] == columns)
        logits = logits + self.popularity * degree.log1p().to(logits)
        return Scores(logits.where(allowed.to(logits.device), -torch.inf), columns)

    def rows_per_chunk(self) -> int:
        return 2**22 // max(self.edges.size[1], 1) + 1

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        self.relation = src, _, dst = self.key(given)
        index = given[self.relation].edge_index
        held_out = self.held_out[~torch.isin(self.held_out, self.known)]
        size = graph[src].num_nodes, graph[dst].num_nodes
        self.edges = _Attached(index, size, ~mark(held_out, self.num_rows), {})
        self.target.width = size[1]
        return without_edges(graph, self.hidden_edges(Incidence(graph), held_out))

    def hidden_edges(self, incidence: Incidence, owners: Tensor) -> EdgeIds:
        pairs = self.edges.links[:, owners]
        time = None if self.time is None else self.time[owners]
        sides = (self.relation, SOURCE), (self.reverses[self.relation], DESTINATION)
        return edges_between(incidence, sides, pairs, time)

    def is_visible(self, owners: Tensor) -> Tensor:
        return self.edges.visible[owners]

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        """Only the user's own held-out links can be scored later."""
        splits = read_splits(self.table(graph))
        rows = owners[~torch.isin(owners, splits['train'])]
        links = self._new_links(
            self.edges.links[:, rows], self._taken(self.views.whole)
        )
        return self._find_seen(graph, encoder, links)

    def hand_over(self, graph: CheckedGraph, encoder: Encoder) -> None:
        encoder.scorers[self._scored_relation(encoder)] = copy.deepcopy(self.scorer)
        encoder.seen.add(self.views.visible, self.relation)

    def calibrate(self, predictor: Predictor) -> None:
        view = self.views.of(self.split.val)
        taken = self._taken(view)
        answers = self._new_links(self.edges.links[:, self.split.val], taken)
        self.mix = Mix(network=1e-3, hops=1.0)
        if answers.numel():
            recommender = self._recommender(predictor, view, max(RANKS))
            self.mix = recommender.choose_mix(
                Links(answers, self.edges.size), taken, self.k
            )

    def recommend(
        self, predictor: Predictor, k: int, rows: RowsLike | None
    ) -> tuple[Tensor, Tensor]:
        check_count(k, 1, 'k')
        sources = Table.of(self.views.visible, self.relation[0]).rows(rows)
        recommender, taken = self._whole(predictor)
        return recommender.top_k(sources, k, taken)

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        return self._whole(predictor)[0].score_pairs(pairs)

    def evaluate(
        self, predictor: Predictor, graph: CheckedGraph, split: RowsLike
    ) -> dict[str, float]:
        table, labelled = self.table(graph), read_labelled_pairs(graph, self.relation)
        if labelled and str(split) in ('test', 'val') and not len(self.held_out):
            view, (pairs, is_link) = self.views.whole, labelled
            links, earlier = pairs[:, is_link], self.edges.links
        else:
            rows, labelled = rows_to_score(table, split, self.known), None
            view, links = self.views.of(rows), self.edges.links[:, rows]
            test = table.split('test')
            later = rows if test is None else torch.cat([rows, test])
            earlier = self.edges.links[:, ~mark(later, self.num_rows)]
        # In time, a link that repeats an earlier one is as little new as a visible one.
        repeated = () if self.time is None else (earlier,)
        # RandomLinkSplit parts the two directions of an undirected link.
        may_be_parted = labelled and self.relation[0] == self.relation[2]
        if may_be_parted and is_listed_both_ways(torch.cat([earlier, links], 1), 0.5):
            repeated = earlier, earlier.flip(0)
        given_away = self._taken(view, *repeated)
        answers = self._new_links(links, given_away)
        if answers.size(1) == 0:
            raise ValueError(
                f'{table.name} has no link to score in {split!r}: they must be held '
                f'out, and not be among the visible edges'
            )
        if leak := self._find_seen(graph, predictor.encoder, answers):
            raise ValueError(leak)

        # The reverse or a copy of an answer may lie in another split.
        earlier = self._new_links(earlier, Links(answers, self.edges.size))
        recommender = self._recommender(predictor, view)
        sources, counts = answers[0].unique(return_counts=True)
        taken = self._taken(view, earlier, *repeated[1:])
        best, _ = recommender.top_k(sources, self.k, taken)
        hits = torch.isin(pair_keys(sources[:, None], best), pair_keys(*answers))
        metrics = {
            f'{name}@{self.k}': value
            for name, value in top_k_metrics(hits, counts).items()
        }
        if labelled:
            is_answer = Links(answers, self.edges.size).has(pairs)
            is_fair = ~given_away.has(pairs) & (is_link == is_answer)
            pairs, is_link = pairs[:, is_fair], is_link[is_fair]
        if labelled and not is_link.all():
            scores = recommender.score_pairs(pairs)[:, None]
            for name in ('roc_auc', 'average_precision'):
                metrics[name] = area(name, scores, is_link[:, None].float()) or 0.0
        asked = len(pair_keys(*self._both_ways(links)).unique())
        return {**metrics, 'share': answers.size(1) / asked}

    def arguments(self) -> dict[str, Any]:
        return {'edge_type': self.edge_type, 'k': self.k}

    def fitted(self) -> dict[str, Any]:
        return {**super().fitted(), 'mix': asdict(self.mix)}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        super().restore(fitted)
        self.mix = Mix(**fitted['mix'])

    def _scored_relation(self, encoder: Encoder) -> EdgeType:
        """Pre-training scores the relation that leads into the sources."""
        reverses = encoder.prepare.schema.reverses
        return reverses[self.edge_type or next(iter(reverses))]

    def _degree(self, view: View) -> Tensor:
        return view.incidence.at(self.relation, DESTINATION).size

    def _both_ways(self, links: Tensor) -> Tensor:
        is_undirected = self.reverses[self.relation] == self.relation
        return torch.cat([links, links.flip(0)], dim=1) if is_undirected else links

    def _taken(self, view: View, *more: Tensor) -> Links:
        """The links that are never recommended."""
        parts = [view.graph[self.relation].edge_index, *map(self._both_ways, more)]
        loops = self.relation[0] == self.relation[2]
        return Links(torch.cat(parts, dim=1), self.edges.size, loops)

    def _new_links(self, links: Tensor, others: Links) -> Tensor:
        """The distinct ones of ``links`` that are not among ``others``."""
        links = self._both_ways(links)
        keys = pair_keys(*links)
        is_first = locate(keys, keys) == torch.arange(len(keys))
        return links[:, is_first & ~others.has(links)]

    def _find_seen(
        self, graph: CheckedGraph, encoder: Encoder, links: Tensor
    ) -> str | None:
        graph = copy.copy(graph)
        graph[self.relation].edge_index = torch.cat([self.edges.links, links], dim=1)
        if not encoder.seen.edges(graph, self.relation)[self.num_rows :].any():
            return None
        return (
            f'The encoder was trained on {self.relation} edges that are held out, so '
            f'scores on them are inflated. Pre-train on the graph without them.'
        )

    def _whole(self, predictor: Predictor) -> tuple[Recommender, Links]:
        """What requests on the whole graph share, and all of its links."""
        view, cache = self.views.whole, self.edges.cache
        if not cache:
            cache['taken'] = self._taken(view, self.edges.links)
            cache['recommender'] = self._recommender(predictor, view)
        return cache['recommender'], cache['taken']

    def _recommender(
        self, predictor: Predictor, view: View, rank: int | None = None
    ) -> Recommender:
        (src, _, dst), size = self.relation, self.edges.size
        ends = zip((src, dst), map(torch.arange, size), strict=True)
        z = predictor.embed(view.graph, dict(ends))
        popularity = self.popularity.detach().cpu() * self._degree(view).log1p()

        @torch.no_grad()
        def logits(sources: Tensor) -> Tensor:
            scores: Tensor = self.scorer(z[src][sources], z[dst]).float().cpu()
            return scores.add_(popularity)

        links = view.graph[self.relation].edge_index
        history = LinkFilters(links, size, rank or self.mix.rank, loops=src == dst)
        return Recommender(logits, history, self.mix)
