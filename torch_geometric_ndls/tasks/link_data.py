"""A :class:`LinkPrediction` on a graph."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import CheckedGraph, EdgeType
from ..graph.listed import count_links, read_listed, read_pairs
from ..graph.lookup import DESTINATION, SOURCE, is_among, pair_keys
from ..graph.new_nodes import NewNodes
from ..graph.rows import RowsLike, Table
from ..graph.seen import count_held_out, validation_links
from ..graph.splits import Split, read_given_split, read_splits, rows_to_score
from ..labels.metrics import areas, top_k_metrics
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from ..utils.checks import check_count
from .hiding import mark
from .link_filters import LinkFilters, Links
from .link_ranking import RankingData
from .mix_search import choose_mix, fit_pair_model, greatest_rank
from .pair_data import PairData
from .pairs import (
    both_ways,
    first_copies,
    share_with_reverse,
    with_copies_together,
    with_training_split,
)
from .predictor import Predictor
from .recommender import Candidates, Mix, Recommender, Sources
from .views import View

if TYPE_CHECKING:
    from .link_prediction import LinkPrediction

# Weights count as they are, or by their root if a few are far above the others.
_POWERS = (1.0, 0.5)
# Wider features are projected at random, which keeps their cosines within about 0.06.
_MAX_FEATURES = 256


class NewSources(NamedTuple):
    """A request, the encoder's input around it, and its new sources' embeddings."""

    request: NewNodes
    batch: HeteroData
    z: Tensor


class LinkData(PairData, RankingData):
    """Links as rows, and the recommender that scores them."""

    task: 'LinkPrediction'

    def __init__(
        self,
        task: 'LinkPrediction',
        given: CheckedGraph,
        prepare: PrepareGraph,
        key: EdgeType,
    ) -> None:
        super().__init__(task, given, prepare, key)
        self.target.width = given[key[2]].num_nodes
        # On a Data, row numbers such as `train_idx` are most often of nodes.
        edges = replace(self.table, attrs=dict(self.given[key].items()))
        self.table = with_training_split(edges)
        # Splits on the edges come before the pairs of RandomLinkSplit.
        if not read_splits(edges) and (found := self._labelled()):
            self.list_pairs(found[0][:, found[1]], {})

    # The rows.

    def select(self, rows: RowsLike | None) -> Tensor:
        raise ValueError(
            f'{self.task} has no labels to predict: use recommend or score_pairs'
        )

    def fit(self, seed: int, time: Tensor | None) -> Split:
        """Holds out the links that pre-training did, or in time the latest ones."""
        edge_type, table = self.relation, self.table
        undirected = self.prepare.schema.reverses[edge_type] == edge_type
        first = first_copies(self.index, time, undirected)
        table = with_copies_together(table, read_given_split(table), first)
        train, val = read_given_split(table)
        if len(val):
            return Split(train, val)
        if time is None:
            is_held = validation_links(self.given, edge_type, self.index[:, train])
        else:
            links = first[train].unique()
            generator = torch.Generator().manual_seed(seed)
            links = links[torch.randperm(len(links), generator=generator)]
            links = links[time[links].argsort(descending=True, stable=True)]
            is_held = torch.isin(first[train], links[: count_held_out(len(links))])
        return Split(train[~is_held], train[is_held])

    def read_answers(self, rows: Tensor) -> Tensor:
        self.answers = Known(rows, self.index[1, rows])
        return rows

    def allowed(self, rows: Tensor, columns: Tensor, own: Tensor) -> Tensor:
        """A source's other links are no rivals, and nor is the source itself."""
        src, dst = self.index[:, rows, None]
        is_taken = (own > 0) | ((src == columns) & self._joins_one_type)
        return torch.logical_or(~is_taken, dst == columns)

    def revealing(self, graph: HeteroData) -> list[tuple[EdgeType, int]]:
        return [(self.relation, SOURCE), (self.reverses[self.relation], DESTINATION)]

    def find_leak(self, encoder: Encoder, owners: Tensor) -> str | None:
        """Only the user's own held-out links can be scored later."""
        rows = owners[~torch.isin(owners, self.table.rows('train'))]
        links = self._new(self.index[:, rows], self._taken(self.views.whole))
        return self._find_seen(self.given, encoder, links)

    def hand_over(self, encoder: Encoder) -> None:
        super().hand_over(encoder)
        if self.is_listed:  # With `disjoint_train_ratio`, they are no edges.
            trained = copy.copy(self.views.visible)
            trained[self.relation].edge_index = self.index[:, self.split.train]
            encoder.seen.add(trained, self.relation)

    # The scores.

    @torch.no_grad()
    def calibrate(self, predictor: Predictor) -> None:
        """Fits the pair model, and chooses the mix on the validation links."""
        view = self.views.of(self.split.val)
        links, taken = self._links(view.graph), self._taken(view)
        answers = self._new(self.index[:, self.split.val], taken)
        self.task.mix = Mix(network=1e-3, hops=1.0, power=_POWERS[0])
        if answers.numel() == 0:
            return
        z = self._embed(predictor, view)
        is_seen = bool(self._find_seen(self.views.visible, predictor.encoder, answers))

        def choose(power: float) -> tuple[float, Mix]:
            mix = Mix(power=power, rank=greatest_rank(links))
            fitted = fit_pair_model(links, lambda rest: self._build(z, view, rest, mix))
            recommender = self._build(z, view, links, replace(mix, coefficients=fitted))
            matrices = self._matrix(answers), self._matrix(taken)
            return choose_mix(recommender, *matrices, self.task.k, is_seen)

        weights = links.matrix(power=1).data
        powers = _POWERS if weights.std() > weights.mean() else _POWERS[:1]
        _, self.task.mix = max(map(choose, powers), key=lambda choice: choice[0])

    def recommend(
        self,
        predictor: Predictor,
        k: int,
        rows: RowsLike | None,
        candidates: RowsLike | None = None,
        repeats: bool = False,
        new: NewSources | None = None,
    ) -> tuple[Tensor, Tensor]:
        """See :meth:`FineTuned.recommend`. ``new`` takes the place of ``rows``."""
        check_count(k, 1, 'k')
        (src, _, dst), view = self.relation, self.views.whole
        recommender = self._recommender(predictor, view)
        if new is None:
            sources = Table.of(self.views.visible, src).rows(rows)
            taken = self._never_recommended(repeats)
        else:
            filters = recommender.candidates.filters
            links = self._links_of(new)
            x = self._features(new.batch)[: len(new.z)]
            x = x if src == dst else x.new_zeros(len(new.z), x.size(1))
            own = Sources(new.z, filters.history_of(links), x)
            recommender = recommender._replace(sources=own)
            sources = torch.arange(len(new.z))
            taken = csr_array(links.size) if repeats else links.matrix()
        closed = None
        if candidates is not None:
            chosen = Table.of(self.views.visible, dst).rows(candidates, 'candidates')
            closed = ~mark(chosen, self.target.width)
        return recommender.top_k(sources, k, taken, closed)

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        return self._recommender(predictor, self.views.whole).score_pairs(pairs)

    def evaluate(self, predictor: Predictor, split: RowsLike) -> dict[str, float]:
        table = self.table
        is_listed = self._means_listed(split)  # Listed links all count as 'train'.
        rows = rows_to_score(table, 'train' if is_listed else split, self.known)
        view, links = self.views.of(rows), self.index[:, rows]
        test = table.split('test')
        later = rows if test is None else torch.cat([rows, test])
        earlier = self.index[:, ~mark(later, self.num_rows)]

        # In time, a link that repeats an earlier one is as little new as a visible one.
        given_away = self._taken(view, *([] if self.time is None else [earlier]))
        if is_listed and self._joins_one_type:
            # By default, RandomLinkSplit parts the directions of an undirected link.
            whole = torch.cat([self.given[self.relation].edge_index, links], dim=1)
            is_parted = share_with_reverse(whole) > 0.5
            given_away = both_ways(given_away) if is_parted else given_away
        answers = self._new(links, given_away)
        if answers.numel() == 0:
            raise ValueError(
                f'{table.name} has no link to score in {split!r}: they must be held '
                f'out, and not be among the visible edges'
            )
        if leak := self._find_seen(self.given, predictor.encoder, answers):
            raise ValueError(leak)

        # The reverse or a copy of an answer may lie in another split.
        taken = torch.cat([given_away, self._new(earlier, answers)], dim=1)
        recommender = self._recommender(predictor, view)
        sources, counts = answers[0].unique(return_counts=True)
        best, _ = recommender.top_k(sources, self.task.k, self._matrix(taken))
        hits = torch.isin(pair_keys(sources[:, None], best), pair_keys(*answers))
        metrics = {
            f'{n}@{self.task.k}': x for n, x in top_k_metrics(hits, counts).items()
        }
        if is_listed and (labelled := self._labelled()):
            pairs, is_link = labelled
            is_open = ~is_among(pairs, taken) & (is_link == is_among(pairs, answers))
            metrics |= _areas(recommender, pairs[:, is_open], is_link[is_open])
        asked = self._new(links, links[:, :0])
        return {**metrics, 'share': answers.size(1) / asked.size(1)}

    # Reading links.

    @property
    def _joins_one_type(self) -> bool:
        return self.relation[0] == self.relation[2]

    def _labelled(self) -> tuple[Tensor, Tensor] | None:
        """The pairs that ``RandomLinkSplit`` wrote, and which of them are links."""
        if (found := read_listed(self.given, self.relation, 'edge_label')) is None:
            return None
        pairs, label = found
        is_link = torch.arange(len(label)) < count_links(label)
        values = torch.as_tensor(label).unique().tolist()
        is_unclear = is_link.all() and values == [0, 1]
        if (
            is_unclear
            and not is_among(pairs, self.given[self.relation].edge_index).all()
        ):
            raise ValueError(
                f'A 0 in {self.table.name}.edge_label may be a rating or '
                f'no link. Delete edge_label if all pairs are links, and else list '
                f'the links first'
            )
        return pairs, is_link

    def _links(self, graph: HeteroData) -> Links:
        src, dst = (graph[node_type].num_nodes for node_type in self.relation[::2])
        edges = graph[self.relation]
        return Links(edges.edge_index, edges.get('edge_weight'), (src, dst))

    def _links_of(self, new: NewSources) -> Links:
        """The links from new sources to old destinations, under the latter's ids."""
        links = self._links(self.prepare.add_reverses(new.request.graph))
        src, dst = links.edge_index
        dst = dst - new.request.count(self.relation[2])
        kept = (src < len(new.z)) & (dst >= 0)
        index = torch.stack([src[kept], new.request.old[self.relation[2]][dst[kept]]])
        weight = None if links.weight is None else links.weight[kept]
        return Links(index, weight, (len(new.z), self.target.width))

    def _matrix(self, links: Tensor) -> csr_array:
        return Links(links, None, self._links(self.graph).size).matrix()

    def _new(self, links: Tensor, others: Tensor) -> Tensor:
        """The distinct links, both ways if undirected, that are not in ``others``."""
        if self.reverses[self.relation] == self.relation:
            links = both_ways(links)
        is_first = first_copies(links, None, False) == torch.arange(links.size(1))
        return links[:, is_first & ~is_among(links, others)]

    def _loops(self) -> Tensor:
        return torch.arange(self.target.width * self._joins_one_type).repeat(2, 1)

    def _taken(self, view: View, *more: Tensor) -> Tensor:
        """The visible links, self loops and some more."""
        visible = view.graph[self.relation].edge_index
        added = (self._new(links, visible) for links in more)
        return torch.cat([visible, self._loops(), *added], dim=1)

    def _never_recommended(self, repeats: bool) -> csr_array:
        view = self.views.whole

        def find() -> csr_array:
            hidden = [] if self.is_listed else [self.index]
            taken = self._loops() if repeats else self._taken(view, *hidden)
            return self._matrix(taken)

        return view.cache(('taken', repeats), find)

    # Building the recommender.

    def _recommender(self, predictor: Predictor, view: View) -> Recommender:
        def build() -> Recommender:
            z, links = self._embed(predictor, view), self._links(view.graph)
            return self._build(z, view, links, self.task.mix)

        return view.cache('recommender', build)

    def _embed(self, predictor: Predictor, view: View) -> dict[str, Tensor]:
        ends = {t: torch.arange(view.graph[t].num_nodes) for t in self.relation[::2]}
        return predictor.embed(view.graph, ends)

    def _build(
        self, z: Mapping[str, Tensor], view: View, links: Links, mix: Mix
    ) -> Recommender:
        src, _, dst = self.relation
        x = self._features(view.graph)
        filters = LinkFilters(links, self._joins_one_type, mix.power, mix.rank, x)
        popularity = self.popularity_of(self.counts(view)).detach().cpu()
        own = filters.x if src == dst else x.new_zeros(1).expand(len(z[src]), x.size(1))
        sources = Sources(z[src], filters.history, own)
        candidates = Candidates(self.task.scorer, z[dst], popularity, filters)
        return Recommender(sources, candidates, mix)

    def _features(self, graph: HeteroData) -> Tensor:
        """The destinations' own features as the encoder gets them, if they have any."""
        dst, schema = self.relation[2], self.prepare.schema
        columns = torch.arange(schema.own_width(dst) if schema.given.get(dst) else 0)
        if stage := self.prepare.input.stages.get(dst):
            columns = stage.without_total(columns)
        x: Tensor = graph[dst].x[:][:, columns].float()
        if (width := len(columns)) <= _MAX_FEATURES:
            return x
        generator = torch.Generator().manual_seed(0)
        return x @ torch.randn(width, _MAX_FEATURES, generator=generator).to(x)


def _areas(
    recommender: Recommender, pairs: Tensor, is_link: Tensor
) -> dict[str, float]:
    """ROC AUC and average precision, unless all pairs are links."""
    if is_link.all():
        return {}
    scores, truth = recommender.score_pairs(pairs)[:, None], is_link[:, None].float()
    return areas(scores, truth)
