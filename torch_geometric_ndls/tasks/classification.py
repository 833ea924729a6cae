"""Tasks whose labels are an attribute of nodes or edges."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import GELU, Linear, Sequential
from torch_geometric.data import HeteroData

from ..features.prepare import PrepareGraph
from ..graph.hetero import (
    NODE,
    EdgeType,
    NodeType,
    is_homogeneous,
    read_edge_type,
    resolve_edge_type,
    resolve_node_type,
    store_name,
)
from ..graph.lookup import Incidence, locate, pair_keys
from ..graph.old_labels import UNSEEN_CLASS, encode, read_labelled_rows, read_labels
from ..graph.old_splits import Split, Store
from ..nn.context import EncoderContext
from ..utils.metrics import ranking_metrics
from .hiding import held_out_rows, relations_between, without_edges
from .task import ByType, Scores, Task, distinct_seeds, embeddings_of


class _Classification(Task):
    def __init__(self, label_attr: str) -> None:
        super().__init__()
        self.label_attr = label_attr

    @property
    def monitor(self) -> str:  # type: ignore[override]
        return 'ndcg' if self.multilabel else 'accuracy'

    def loss(self, scores: Scores, rows: Tensor) -> Tensor:
        logits = scores.logits.float()
        targets = self.answers_of(rows).to(logits.device)
        if self.multilabel:
            total = F.binary_cross_entropy_with_logits(logits, targets, reduction='sum')
        else:
            total = F.cross_entropy(
                logits, targets, ignore_index=UNSEEN_CLASS, reduction='sum'
            )
        return total / len(rows)

    def measure(self, proba: Tensor, columns: Tensor, rows: Tensor) -> dict[str, float]:
        from sklearn.metrics import f1_score  # Slow to import.

        targets = self.answers_of(rows)
        if not self.multilabel:
            predicted = proba.argmax(dim=1)
            return {
                'accuracy': float((predicted == targets).double().mean()),
                'macro_f1': f1_score(
                    targets, predicted, average='macro', zero_division=0
                ),
            }
        ranked = ranking_metrics(proba, targets.bool())
        return {
            **{
                name: float(value.mean().nan_to_num()) for name, value in ranked.items()
            },
            'micro_f1': f1_score(
                targets, proba > 0.5, average='micro', zero_division=0
            ),
        }

    def answers_of(self, rows: Tensor) -> Tensor:
        """Positions in the classes, or rows of 0 and 1."""
        known, targets = self.answers
        at = locate(known, rows.cpu())
        if (at < 0).any():
            raise ValueError('Only labelled training and validation rows have targets')
        return targets[at]

    def reveal(self, graph: HeteroData, rows: Tensor) -> Tensor:
        store, num_rows, name = self._split_store(graph)
        rows, y = read_labelled_rows(store, rows, num_rows, name, self.label_attr)
        self.answers = rows, encode(y, self.classes)
        return rows

    def answer_probabilities(self, rows: Tensor) -> Tensor:
        targets = self.answers_of(rows)
        if self.multilabel:
            return targets
        is_class = (targets[:, None] == torch.arange(len(self.classes))).float()
        return is_class.where(targets[:, None] != UNSEEN_CLASS, 1 / len(self.classes))

    def _fit(self, graph: HeteroData, prepare: PrepareGraph, seed: int) -> Split:
        store, num_rows, name = self._split_store(graph)
        labels = read_labels(store, num_rows, seed, name, self.label_attr)
        self.classes, self.multilabel = labels.classes, labels.multilabel
        return Split(labels.train, labels.val)


class NodeClassification(_Classification):
    """Predicts the class, or several labels, of each node of one type.

    The head is linear. The metrics are accuracy and macro-F1 or, with several labels,
    NDCG, MRR and micro-F1.

    Args:
        node_type: The type with the labels and splits. Left out for a ``Data``.
        label_attr: Holds class ids, or rows of 0 and 1. NaN or -1 means unlabelled.
    """

    def __init__(
        self, node_type: NodeType | None = None, label_attr: str = 'y'
    ) -> None:
        super().__init__(label_attr)
        self.node_type = node_type

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return {self._type: rows.unique()}

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        z = embeddings_of(z_dict, n_id_dict, self._type, rows)
        return Scores(self.head(z), torch.arange(len(self.classes)))

    def attach(
        self, graph: HeteroData, prepare: PrepareGraph, hidden: Tensor | None = None
    ) -> None:
        self.smoothed_type = self._type = resolve_node_type(graph, self.node_type)
        self.num_rows = graph[self._type].num_nodes
        super().attach(graph, prepare)

    def build_head(self, context: EncoderContext) -> None:
        self.head = Linear(context.channels, len(self.classes))
        # A random head would send noise into the pre-trained weights.
        torch.nn.init.zeros_(self.head.weight)

    def arguments(self) -> dict[str, Any]:
        return {'node_type': self.node_type, 'label_attr': self.label_attr}

    def _split_store(self, graph: HeteroData) -> tuple[Store, int, str]:
        node_type = resolve_node_type(graph, self.node_type)
        return graph[node_type], graph[node_type].num_nodes, store_name(node_type)


class EdgeClassification(_Classification):
    """Predicts the class, or several labels, of each edge of one relation.

    Labels and splits are attributes of the edges. Every edge between the two ends of
    a predicted edge is hidden, and those of validation and test edges throughout.
    The head is an MLP on both ends. The metrics are :class:`NodeClassification`'s.

    Args:
        edge_type: The relation. Left out for a ``Data``.
        label_attr: Holds class ids, or rows of 0 and 1. NaN or -1 means unlabelled.
    """

    def __init__(
        self, edge_type: EdgeType | None = None, label_attr: str = 'y'
    ) -> None:
        super().__init__(label_attr)
        self.edge_type = None if edge_type is None else read_edge_type(edge_type)

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return distinct_seeds(*self._ends(rows))

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        src, dst = (embeddings_of(z_dict, n_id_dict, *end) for end in self._ends(rows))
        logits = self.head(torch.cat([src, dst, src * dst], dim=1))
        return Scores(logits, torch.arange(len(self.classes)))

    def attach(
        self, graph: HeteroData, prepare: PrepareGraph, hidden: Tensor | None = None
    ) -> None:
        self._type = resolve_edge_type(graph, self.edge_type)
        self.edge_index = graph[self._type].edge_index
        self.num_rows = self.edge_index.size(1)
        held_out = held_out_rows(*self._split_store(graph), hidden)
        self._visible = ~torch.isin(torch.arange(self.num_rows), held_out)
        edges = self._revealing_edges(Incidence(graph), held_out)
        super().attach(without_edges(graph, edges), prepare)

    def is_visible(self, rows: Tensor) -> Tensor:
        return self._visible[rows]

    def build_head(self, context: EncoderContext) -> None:
        channels = context.channels
        self.head = Sequential(
            Linear(3 * channels, channels), GELU(), Linear(channels, len(self.classes))
        )

    def arguments(self) -> dict[str, Any]:
        return {'edge_type': self.edge_type, 'label_attr': self.label_attr}

    def _ends(self, rows: Tensor) -> list[tuple[NodeType, Tensor]]:
        return list(zip(self._type[::2], self.edge_index[:, rows.cpu()], strict=True))

    def _split_store(self, graph: HeteroData) -> tuple[Store, int, str]:
        edge_type = resolve_edge_type(graph, self.edge_type)
        store = copy.copy(graph[edge_type])
        if is_homogeneous(graph):  # A Data does not say what its indices point to.
            nodes = graph[NODE].items()
            store.update({k: v for k, v in nodes if k.endswith(('_idx', '_index'))})
        return store, store.num_edges, store_name(edge_type)

    def _revealing_edges(
        self, incidence: Incidence, rows: Tensor
    ) -> dict[EdgeType, Tensor]:
        src, dst = self.edge_index[:, rows]
        found: dict[EdgeType, Tensor] = {}
        for edge_type, side in relations_between(incidence.graph, self._type):
            _, ids = incidence.at(edge_type, side)(src.unique())
            ends = incidence.graph[edge_type].edge_index[:, ids]
            same = torch.isin(
                pair_keys(ends[side], ends[1 - side]), pair_keys(src, dst)
            )
            found[edge_type] = torch.cat(
                [found.get(edge_type, ids[:0]), ids[same]]
            ).unique()
        return found
