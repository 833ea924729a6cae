"""Tasks whose labels are an attribute of edges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import GELU, Linear, Module, Sequential
from torch_geometric.data import HeteroData

from ..features.columns.scaling import Scaling
from ..graph.header import Header
from ..graph.hetero import CheckedGraph, EdgeType, NodeType, read_edge_type
from ..graph.lookup import DESTINATION, SOURCE, locate, pair_keys, scramble
from ..graph.rows import RowsLike, Table
from ..graph.splits import Split
from ..graph.time import LABEL_TIME, up_to
from ..nn.encoder import Encoder
from .heads import HeadFactory, distinct_seeds, embeddings_of
from .hiding import content_hash, mark, match_edges, relations_between
from .label_effects import LabelEffects
from .pair_task import Pairs, PairTask
from .pairs import (
    LEAST_AGREEMENT,
    Listed,
    count_links,
    first_copies,
    is_among,
    read_listed,
    read_pairs,
    share_labels,
    share_with_reverse,
    with_copies_together,
    with_training_split,
)
from .predictor import Predictor
from .targets import Target
from .task import LABEL_DROPOUT, ByType, Scores
from .views import View

# The most rows that the head's linear part is first fitted on.
_FIRST_FIT_ROWS = 2**15
_HEAD_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)


@dataclass(frozen=True)
class _LabelledPairs(Pairs):
    """With the rows whose labels may be read, and the features of all rows."""

    known: Tensor
    known_labels: Tensor
    features: Tensor


def mlp_head(in_channels: int, out_channels: int, hidden_channels: int) -> Module:
    last = Linear(hidden_channels, out_channels)
    # Training then starts from the effects of the known labels.
    torch.nn.init.zeros_(last.weight)
    torch.nn.init.zeros_(last.bias)
    return Sequential(Linear(in_channels, hidden_channels), GELU(), last)


class EdgeTask(PairTask):
    """Predicts a :class:`Target` for each edge of one relation.

    Labels and splits are attributes of the edges. Every edge between the two ends of
    a predicted edge is hidden, and those of validation and test edges throughout.
    Under a time split, the ends' earlier edges stay. Copies of a pair that share one
    label, in either direction, count for the last split that has one of them.

    On the graphs of ``RandomLinkSplit(neg_sampling_ratio=0)``, give its ``key`` as the
    label. The rows are then the pairs that it lists: fine-tune on the first graph, and
    evaluate or predict the others. Their edges have no labels, so none is ever known.

    Args:
        target: What is predicted.
        edge_type: The relation. Left out for a ``Data``.
        head: Builds the head from its numbers of inputs and outputs. By default an
            MLP on both ends' embeddings.
        feature_attr: Holds features of the predicted edge itself, such as
            ``'edge_attr'``, for the head. By default it gets none, since they are
            often what the label was made from.
        known_labels: Whether the encoder and the head read other edges' labels: the
            training ones in :func:`finetune`, and later those that ``known`` names.
    """

    edges: _LabelledPairs
    # Many edges share a node, so one epoch already shows each node several times.
    epochs = 5

    def __init__(
        self,
        target: Target,
        edge_type: EdgeType | None = None,
        *,
        head: HeadFactory | None = None,
        feature_attr: str | None = None,
        known_labels: bool = True,
    ) -> None:
        super().__init__(target)
        if feature_attr == target.label_attr:
            raise ValueError(f"'feature_attr' is the label, {feature_attr!r}")
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)
        self._make_head, self.known_labels = head, known_labels
        self.feature_attr = feature_attr
        self.undirected, self.head_share = False, 1.0
        self.header = Header(0)
        self.input = Scaling()

    def listed(self, graph: HeteroData) -> Listed | None:
        edge_type, attr = self.key(graph), self.target.label_attr
        if (found := read_listed(graph, edge_type, attr)) is None:
            return None
        index, labels = found
        table = Table.of(graph, edge_type)
        if count_links(labels) < len(labels):
            raise ValueError(
                f'{table.name}.{attr} ends in zeros, as if RandomLinkSplit had added '
                f'non-links and shifted the labels: give it neg_sampling_ratio=0'
            )
        attrs = {**dict(graph[edge_type].items()), attr: labels}
        table = replace(table, attrs=attrs, num_rows=len(labels))
        return Listed(index, with_training_split(table))

    def revealing(self, graph: HeteroData) -> list[tuple[EdgeType, int]]:
        return list(relations_between(graph, self.relation))

    def fit(self, graph: CheckedGraph, seed: int, time: Tensor | None) -> Split:
        src, _, dst = self.key(graph)
        table, index = self.table(graph), self.pairs(graph)
        if self.known_labels and LABEL_TIME in table.attrs:
            raise ValueError(
                f'{table.name} has a {LABEL_TIME}, but the label of an edge is read '
                f"from the edge's own time on: pass known_labels=False"
            )
        split = self.target.fit(table, seed, time)
        first = first_copies(index, time, unordered=src == dst)
        rows, y = self.target.read(table, split.train)
        if self.feature_attr is not None:
            self.header = Header.of(table.attrs.get(self.feature_attr))
            self.input = Scaling.by_kind(self._read_features(graph)[rows])
        shared = share_labels(first[rows], y)
        is_mirrored = src == dst and share_with_reverse(index) >= LEAST_AGREEMENT
        self.undirected = bool(shared and is_mirrored)
        if shared is False or first.equal(torch.arange(len(first))):
            return split
        return self.target.fit(with_copies_together(table, split, first), seed, time)

    def build_head(self, encoder: Encoder) -> None:
        channels, width = encoder.channels, self.target.width
        effects = LabelEffects.width(width) if self.known_labels else 0
        inputs = 3 * channels + self.input.width() + effects
        if self._make_head is None:
            self.head = mlp_head(inputs, width, channels)
        else:
            self.head = self._make_head(inputs, width)
        if self.known_labels:
            self.linear = Linear(effects, width)

    def start(self, graph: CheckedGraph, encoder: Encoder) -> None:
        super().start(graph, encoder)
        self.head_share = 1.0
        if self.known_labels:
            self._fit_linear()

    def calibrate(self, predictor: Predictor) -> None:
        """Chooses how much of the head's output is added to the labels' effects."""

        def score(share: float) -> float:
            self.head_share = share
            return self.target.score(
                self.with_answers(predictor.chunks(self.split.val))
            )

        if len(self.edges.known) and len(self.split.val):
            self.head_share = max(_HEAD_SHARES, key=score)
        super().calibrate(predictor)

    def evaluate(
        self, predictor: Predictor, graph: CheckedGraph, split: RowsLike
    ) -> dict[str, float]:
        """Of listed pairs, those that an edge joins are left out, as trained on."""
        if not self._means_listed(split):
            return super().evaluate(predictor, graph, split)
        edges = graph[self.relation].edge_index
        is_open = ~is_among(self.edges.index, edges)
        if self.relation[0] == self.relation[2]:
            is_open &= ~is_among(self.edges.index, edges.flip(0))
        if not is_open.any():
            raise ValueError(
                f'{self.table(graph).name} has no pair to score in {split!r}: they '
                f'must be held out, and not be among the visible edges'
            )
        metrics = super().evaluate(predictor, graph, is_open)
        return metrics | {'share': metrics['share'] * float(is_open.float().mean())}

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return self._seeds(self.edges.index[:, rows])

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        pairs, time = self._with_time(rows.cpu())
        effects = self._effects(self.views.of(rows), pairs, time)
        features = self.edges.features[rows.cpu()]
        return self._score(z_dict, n_id_dict, pairs, features, effects)

    def score_pairs(self, predictor: Predictor, edge_label_index: object) -> Tensor:
        """A pair that is an edge is predicted as its latest row, hidden as ever."""
        pairs = read_pairs(edge_label_index, self.views.visible, self.relation)
        latest = torch.arange(self.num_rows)
        if self.time is not None:
            latest = self.time.argsort(descending=True, stable=True)
        keys = pair_keys(*self.edges.index[:, latest])
        at, flipped = (
            locate(keys, pair_keys(*ends)) for ends in (pairs, pairs.flip(0))
        )
        out = torch.empty(len(at), self.target.width, dtype=self.target.dtype)
        out[at >= 0] = predictor.dense(latest[at[at >= 0]])
        # The reverse of an edge is embedded where that edge is hidden.
        is_flip = (at < 0) & (flipped >= 0) & (self.relation[0] == self.relation[2])
        flips, new = is_flip.nonzero()[:, 0], ((at < 0) & ~is_flip).nonzero()[:, 0]
        parts = ((g, flips[i]) for g, i in predictor.graphs(latest[flipped[flips]]))
        for graph, places in chain(parts, [(self.graph, new)] if len(new) else []):
            seeds = self._seeds(pairs[:, places])
            z = predictor.embed(graph, seeds)
            for part in places.split(self.rows_per_chunk()):
                effects = self._effects(self.views.whole, pairs[:, part], None)
                width = self.edges.features.size(1)
                missing = torch.full((len(part), width), torch.nan)
                scores = self._score(z, seeds, pairs[:, part], missing, effects)
                out[part] = self.probabilities(scores)
        return out.squeeze(1)

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        graph = super().visible_graph(graph, given)
        index, visible = self.edges.index, self.edges.visible
        known, labels = self.known[:0], torch.empty(0, self.target.width)
        if self.known_labels and len(self.known) and not self.edges.is_listed:
            known, y = self.target.read(self.table(given), self.known)
            labels = self.target.as_input(y)
        if self.undirected:
            first = first_copies(index, self.time, unordered=True)
            visible = ~mark(first[~visible], self.num_rows)[first]
        features = self._read_features(given)
        self.edges = _LabelledPairs(
            index, visible, self.edges.is_listed, known, labels, features
        )
        for edge_type in (self.relation, self.reverses[self.relation]):
            graph[edge_type].pop(self.target.label_attr, None)  # It may be `edge_attr`.
        return graph

    def edge_labels(self, visible: CheckedGraph) -> dict[EdgeType, Tensor]:
        if not self.known_labels:
            return {}
        # A column of ones marks the known labels, and a last row of zeros the others.
        labels = F.pad(F.pad(self.edges.known_labels, (0, 1), value=1), (0, 0, 0, 1))
        known = self._with_time(self.edges.known)
        forward = match_edges(*known, visible, self.relation, SOURCE)
        reverse = self.reverses[self.relation]
        backward = match_edges(*known, visible, reverse, DESTINATION)
        if reverse == self.relation:
            return {reverse: labels[forward.where(forward >= 0, backward)]}
        return {self.relation: labels[forward], reverse: labels[backward]}

    def fold_keys(self, view: View, owners: Tensor) -> Tensor:
        ends = zip(self.relation[::2], self.edges.index[:, owners], strict=True)
        src, dst = (content_hash(view.graph, self.views.visible, *end) for end in ends)
        return scramble(src + dst)

    def arguments(self) -> dict[str, Any]:
        return {
            'edge_type': self.edge_type,
            'label_attr': self.target.label_attr,
            'feature_attr': self.feature_attr,
            'known_labels': self.known_labels,
        }

    def fitted(self) -> dict[str, Any]:
        return {
            **super().fitted(),
            'undirected': self.undirected,
            'header': self.header,
            'input': self.input,
            'head_share': self.head_share,
        }

    def restore(self, fitted: Mapping[str, Any]) -> None:
        super().restore(fitted)
        self.undirected = fitted.get('undirected', False)
        self.header = fitted.get('header', self.header)
        self.input = fitted.get('input', self.input)
        self.head_share = fitted.get('head_share', 1.0)

    def _read_features(self, graph: CheckedGraph) -> Tensor:
        table, attr = self.table(graph), self.feature_attr
        if attr is None:
            return torch.empty(table.num_rows, 0)
        if attr not in table.attrs:
            raise ValueError(f'{table.name}.{attr} is missing')
        name = f'{table.name}.{attr}'
        return self.header.read(table.attrs[attr], table.num_rows, name)[:]

    def _seeds(self, pairs: Tensor) -> dict[NodeType, Tensor]:
        return distinct_seeds(*zip(self.relation[::2], pairs, strict=True))

    def _effects(self, view: View, pairs: Tensor, time: Tensor | None) -> Tensor:
        """What the labels that are known at a view's time say of the pairs' ends."""
        edges, in_view = self.edges, torch.ones_like(pairs[0], dtype=torch.bool)
        known, labels = edges.known, edges.known_labels
        if time is not None and self.time is not None and view.cut_off is not None:
            in_view = up_to(time, view.cut_off)
        if 'effects' not in view.cache:
            if self.time is not None and view.cut_off is not None:
                earlier = up_to(self.time[known], view.cut_off)
                known, labels = known[earlier], labels[earlier]
            src, dst = (view.graph[end].num_nodes for end in self.relation[::2])
            view.cache['effects'] = LabelEffects(
                edges.index[:, known], labels, (src, dst), self.undirected
            )
        effects: Tensor = view.cache['effects'](pairs, in_view)
        return effects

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
        if self.training:
            effects = effects * (torch.rand(len(effects), 1) >= LABEL_DROPOUT)
        effects = effects.to(src) if self.known_labels else src[:, :0]
        features = self.input(features).to(src)
        logits = self._logits(src, dst, features, effects)
        if self.undirected:
            flipped = effects.roll(effects.size(1) // 2, dims=1)
            logits = (logits + self._logits(dst, src, features, flipped)) / 2
        return Scores(logits, torch.arange(self.target.width))

    def _logits(
        self, src: Tensor, dst: Tensor, features: Tensor, effects: Tensor
    ) -> Tensor:
        logits: Tensor = self.head(
            torch.cat([src, dst, src * dst, features, effects], dim=1)
        )
        if not self.known_labels:
            return logits
        share = self.head_share if len(self.edges.known) else 1
        total: Tensor = share * logits + self.linear(effects)
        return total

    @torch.enable_grad()
    def _fit_linear(self) -> None:
        """Its weights are far larger than a short run at a small rate could reach."""
        rows = self.split.train[torch.randperm(len(self.split.train))[:_FIRST_FIT_ROWS]]
        groups = self.groups(rows)
        effects = torch.cat(
            [
                self._effects(self.views.of(part), *self._with_time(part))
                for part in groups
            ]
        )
        rows = torch.cat(groups)
        y = self.target.encode(self.answers_of(rows, rows[:0]))
        torch.nn.init.zeros_(self.linear.weight)
        optimizer = torch.optim.LBFGS(
            self.linear.parameters(), max_iter=30, line_search_fn='strong_wolfe'
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            penalty = self.linear.weight.square().sum() / len(rows)
            total = self.target.loss(self.linear(effects), y) + penalty
            total.backward()
            return total

        optimizer.step(loss)
        optimizer.zero_grad()
        self.linear.requires_grad_(False)
