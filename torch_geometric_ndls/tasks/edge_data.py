"""An :class:`EdgeTask` on a graph."""

from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.columns.scaling import Scaling
from ..features.encoder.prepare import PrepareGraph
from ..features.neighborhood.view import GraphView
from ..graph.clock import just_after
from ..graph.header import Header
from ..graph.hetero import CheckedGraph, EdgeType, NodeType
from ..graph.listed import count_links, read_listed, read_pairs
from ..graph.lookup import DESTINATION, SOURCE, is_among, locate, pair_keys, scramble
from ..graph.rows import RowsLike
from ..graph.splits import Split
from ..graph.time import LABEL_TIME, up_to
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from .heads import distinct_seeds, embeddings_of
from .hiding import TIME, content_hash, mark, match_edges, relations_between
from .label_effects import LabelEffects
from .pair_data import PairData
from .pair_history import PairHistory, event_graph, with_pairs
from .pairs import (
    LEAST_AGREEMENT,
    first_copies,
    share_labels,
    share_with_reverse,
    with_copies_together,
)
from .predictor import Predictor
from .task_data import ByType, Scores
from .views import View

if TYPE_CHECKING:
    from .edge_task import EdgeTask

# How often training goes without known labels, so that a model does well without any.
LABEL_DROPOUT = 0.25
# The most rows that the head's linear part is first fitted on.
_FIRST_FIT_ROWS = 2**15
_HEAD_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)


class EdgeData(PairData):
    """Labelled edges, of which the known ones are an input too."""

    task: 'EdgeTask'

    def __init__(
        self,
        task: 'EdgeTask',
        given: CheckedGraph,
        prepare: PrepareGraph,
        key: EdgeType,
    ) -> None:
        super().__init__(task, given, prepare, key)
        if (found := read_listed(given, key, task.label_attr)) is None:
            return
        pairs, labels = found
        if count_links(labels) < len(labels):
            raise ValueError(
                f'{self.table.name}.{task.label_attr} ends in zeros, as if '
                f'RandomLinkSplit had added non-links and shifted the labels: give it '
                f'neg_sampling_ratio=0'
            )
        self.list_pairs(pairs, {**dict(given[key].items()), task.label_attr: labels})

    def revealing(self, graph: HeteroData) -> list[tuple[EdgeType, int]]:
        return list(relations_between(graph, self.relation))

    def fit(self, seed: int, time: Tensor | None) -> Split:
        src, _, dst = self.relation
        table, index = self.table, self.index
        if self.task.known_labels and LABEL_TIME in table.attrs:
            raise ValueError(
                f'{table.name} has a {LABEL_TIME}, but the label of an edge is read '
                f"from the edge's own time on: pass known_labels=False"
            )
        split = self.target.fit(table, seed, time)
        first = first_copies(index, time, unordered=src == dst)
        rows, y = self.target.read(table, split.train)
        if self.task.feature_attr is not None:
            self.task.header = Header.of(table.attrs.get(self.task.feature_attr))
            self.task.input = Scaling.by_kind(self._read_features()[rows])
        shared = share_labels(first[rows], y)
        is_mirrored = src == dst and share_with_reverse(index) >= LEAST_AGREEMENT
        self.task.undirected = bool(shared and is_mirrored)
        if shared is False or first.equal(torch.arange(len(first))):
            return split
        return self.target.fit(with_copies_together(table, split, first), seed, time)

    def build_head(self, encoder: Encoder) -> None:
        task = self.task
        task.head_share = 1.0
        task.history = None
        if task.time_grid and task.time_grid.is_exact and self._events.edge_types:
            train = self.split.train * (2 if task.undirected else 1)
            task.history = PairHistory.fit(
                self._with_pairs(self.index, self.time), train
            )
        task.build_head(encoder)
        if task.known_labels:
            self._fit_linear()

    def calibrate(self, predictor: Predictor) -> None:
        """Chooses how much of the head's output is added to the labels' effects."""
        val = self.split.val
        if len(self.labelled.rows) and len(val):
            seen = list(predictor.embedded(val))

            def score(share: float) -> float:
                self.task.head_share = share
                return self.target.score(self.with_answers(map(predictor.chunk, seen)))

            self.task.head_share = max(_HEAD_SHARES, key=score)
        super().calibrate(predictor)

    def evaluate(self, predictor: Predictor, split: RowsLike) -> dict[str, float]:
        """Of listed pairs, those that an edge joins are left out, as trained on."""
        if not self._means_listed(split):
            return super().evaluate(predictor, split)
        edges = self.given[self.relation].edge_index
        is_open = ~is_among(self.index, edges)
        if self.relation[0] == self.relation[2]:
            is_open &= ~is_among(self.index, edges.flip(0))
        if not is_open.any():
            raise ValueError(
                f'{self.table.name} has no pair to score in {split!r}: they '
                f'must be held out, and not be among the visible edges'
            )
        metrics = super().evaluate(predictor, is_open)
        return metrics | {'share': metrics['share'] * float(is_open.float().mean())}

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return self._seeds(self.index[:, rows])

    def score(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        pairs, time = self._with_time(rows)
        effects = self._effects(self.views.of(rows), pairs, time)
        features = self._inputs(self.features[rows], self._past, rows)
        return self._score(z_dict, n_id_dict, pairs, features, effects)

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """A pair that is an edge is predicted as its latest row, hidden as ever."""
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        latest = torch.arange(self.num_rows)
        if self.time is not None:
            latest = self.time.argsort(descending=True, stable=True)
        keys = pair_keys(*self.index[:, latest])
        at, flipped = (
            locate(keys, pair_keys(*ends)) for ends in (pairs, pairs.flip(0))
        )
        out = torch.empty(len(at), self.target.width, dtype=self.target.dtype)
        out[at >= 0] = predictor.dense(latest[at[at >= 0]])
        # The reverse of an edge is embedded where that edge is hidden.
        is_flip = (at < 0) & (flipped >= 0) & (self.relation[0] == self.relation[2])
        flips, new = is_flip.nonzero()[:, 0], ((at < 0) & ~is_flip).nonzero()[:, 0]
        parts = ((g, flips[i]) for g, i in predictor.graphs(latest[flipped[flips]]))
        past = self._open_past(pairs, None) if (at < 0).any() else None
        for graph, places in chain(parts, [(self.graph, new)] if len(new) else []):
            seeds = self._seeds(pairs[:, places])
            z = predictor.embed(graph, seeds)
            for part in places.split(self.rows_per_chunk()):
                effects = self._effects(self.views.whole, pairs[:, part], None)
                missing = torch.full((len(part), self.features.size(1)), torch.nan)
                features = self._inputs(missing, past, part)
                scores = self._score(z, seeds, pairs[:, part], features, effects)
                out[part] = self.task.probabilities(scores)
        return out.squeeze(1)

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        graph = super().visible_graph(graph)
        self.labelled = Known(self.known[:0], torch.empty(0, self.target.width))
        if self.task.known_labels and len(self.known) and not self.is_listed:
            rows, y = self.target.read(self.table, self.known)
            self.labelled = Known(rows, self.target.as_input(y))
        if self.task.undirected:
            first = first_copies(self.index, self.time, unordered=True)
            self.visible = ~mark(first[~self.visible], self.num_rows)[first]
        self.features = self._read_features()
        for edge_type in (self.relation, self.reverses[self.relation]):
            graph[edge_type].pop(self.target.label_attr, None)  # It may be `edge_attr`.
        return graph

    def edge_labels(self, visible: CheckedGraph) -> dict[EdgeType, Tensor]:
        if not self.task.known_labels:
            return {}
        # A column of ones marks the known labels, and a last row of zeros the others.
        labels = F.pad(F.pad(self.labelled.targets, (0, 1), value=1), (0, 0, 0, 1))
        known = self._with_time(self.labelled.rows)
        forward = match_edges(*known, visible, self.relation, SOURCE)
        reverse = self.reverses[self.relation]
        backward = match_edges(*known, visible, reverse, DESTINATION)
        if reverse == self.relation:
            return {reverse: labels[forward.where(forward >= 0, backward)]}
        return {self.relation: labels[forward], reverse: labels[backward]}

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        ends = zip(self.relation[::2], self.index[:, owners], strict=True)
        src, dst = (content_hash(view.graph, self.views.visible, *end) for end in ends)
        return scramble(src + dst)

    @cached_property
    def _events(self) -> CheckedGraph:
        """What the history may read. Edges that could repeat a row count only later."""
        graph = self.graph
        twins = {edge_type for edge_type, _ in self.revealing(graph)}
        hidden = set(self.task.hidden_edges(self.views.whole.incidence, self.known[:0]))
        hidden -= {edge_type for edge_type in twins if TIME in graph[edge_type]}
        hidden |= {self.relation, *(self.reverses[t] for t in {self.relation, *hidden})}
        return event_graph(graph, hidden, delayed=twins)

    def _with_pairs(self, pairs: Tensor, time: Tensor | None) -> CheckedGraph:
        """The graph that a history reads. Pairs without times come after all of it."""
        if self.task.undirected:
            pairs = torch.stack([pairs, pairs.flip(0)], dim=2).flatten(1)
            time = None if time is None else time.repeat_interleave(2)
        if time is None:
            times = self.prepare.times(self.given).values()
            time = just_after(torch.cat([*times]).max()).repeat(pairs.size(1))
        return with_pairs(self._events, self.relation, pairs, time)

    def _open_past(self, pairs: Tensor, time: Tensor | None) -> GraphView | None:
        history = self.task.history
        return history and history.open(self._with_pairs(pairs, time))

    @cached_property
    def _past(self) -> GraphView | None:
        return self._open_past(self.index, self.time)

    def _inputs(self, features: Tensor, past: GraphView | None, at: Tensor) -> Tensor:
        """The scaled features of some pairs, and their history."""
        features, history = self.task.input(features), self.task.history
        if history is None or past is None:
            return features
        ways = (2 * at, 2 * at + 1) if self.task.undirected else (at,)
        columns = torch.stack([history.read(past, way) for way in ways]).mean(dim=0)
        return torch.cat([features, columns], dim=1)

    def _read_features(self) -> Tensor:
        table, attr = self.table, self.task.feature_attr
        if attr is None:
            return torch.empty(table.num_rows, 0)
        if attr not in table.attrs:
            raise ValueError(f'{table.name}.{attr} is missing')
        name = f'{table.name}.{attr}'
        return self.task.header.read(table.attrs[attr], table.num_rows, name)[:]

    def _seeds(self, pairs: Tensor) -> dict[NodeType, Tensor]:
        return distinct_seeds(*zip(self.relation[::2], pairs, strict=True))

    def _effects(self, view: View, pairs: Tensor, time: Tensor | None) -> Tensor:
        """What the labels that are known at a view's time say of the pairs' ends."""
        in_view = torch.ones_like(pairs[0], dtype=torch.bool)
        if time is not None and self.time is not None and view.cut_off is not None:
            in_view = up_to(time, view.cut_off)

        def fit() -> LabelEffects:
            known, labels = self.labelled
            if self.time is not None and view.cut_off is not None:
                earlier = up_to(self.time[known], view.cut_off)
                known, labels = known[earlier], labels[earlier]
            src, dst = (view.graph[end].num_nodes for end in self.relation[::2])
            return LabelEffects(
                self.index[:, known], labels, (src, dst), self.task.undirected
            )

        return view.cache('effects', fit)(pairs, in_view)

    def _score(
        self,
        z_dict: ByType,
        n_id_dict: ByType,
        pairs: Tensor,
        features: Tensor,
        effects: Tensor,
    ) -> Scores:
        ends = zip(self.relation[::2], pairs, strict=True)
        src, dst = (embeddings_of(z_dict, n_id_dict, *end) for end in ends)
        if self.task.training:
            effects = effects * (torch.rand(len(effects), 1) >= LABEL_DROPOUT)
        effects = effects.to(src) if self.task.known_labels else src[:, :0]
        features = features.to(src)
        logits = self._logits(src, dst, features, effects)
        if self.task.undirected:
            flipped = effects.roll(effects.size(1) // 2, dims=1)
            logits = (logits + self._logits(dst, src, features, flipped)) / 2
        return Scores(logits, torch.arange(self.target.width))

    def _logits(
        self, src: Tensor, dst: Tensor, features: Tensor, effects: Tensor
    ) -> Tensor:
        logits: Tensor = self.task.head(
            torch.cat([src, dst, src * dst, features, effects], dim=1)
        )
        if not self.task.known_labels:
            return logits
        share = self.task.head_share if len(self.labelled.rows) else 1
        total: Tensor = share * logits + self.task.linear(effects)
        return total

    @torch.enable_grad()
    def _fit_linear(self) -> None:
        """Its weights are far larger than a short run at a small rate could reach."""
        rows = self.split.train[torch.randperm(len(self.split.train))[:_FIRST_FIT_ROWS]]
        groups = self.task.groups(rows)
        effects = torch.cat(
            [
                self._effects(self.views.of(part), *self._with_time(part))
                for part in groups
            ]
        )
        rows = torch.cat(groups)
        y = self.target.encode(self.answers_of(rows, rows[:0]))
        torch.nn.init.zeros_(self.task.linear.weight)
        optimizer = torch.optim.LBFGS(
            self.task.linear.parameters(), max_iter=30, line_search_fn='strong_wolfe'
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            penalty = self.task.linear.weight.square().sum() / len(rows)
            total = self.target.loss(self.task.linear(effects), y) + penalty
            total.backward()
            return total

        optimizer.step(loss)
        optimizer.zero_grad()
        self.task.linear.requires_grad_(False)
