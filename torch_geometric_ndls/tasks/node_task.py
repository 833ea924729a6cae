"""Tasks whose labels are an attribute of nodes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module
from torch_geometric.data import HeteroData

from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    resolve_edge_type,
    resolve_node_type,
)
from ..graph.splits import Split
from ..labels.leaks import check_no_label_copy, find_label_copies
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from .heads import HeadFactory, embeddings_of
from .hiding import without_edges
from .predictor import Predictor
from .targets import LabelTarget, Target
from .task import ByType, Scores, Task

_REMEDY = 'Leave it out with edge_types={others} in the task, and out of pre-training'


def linear_head(in_channels: int, out_channels: int) -> Module:
    head = Linear(in_channels, out_channels)
    # A random head would send noise into the pre-trained weights.
    torch.nn.init.zeros_(head.weight)
    return head


class NodeRows(Task):
    """A task whose rows are nodes, so it can smooth predictions and serve new ones."""

    @abstractmethod
    def open_relations(self) -> list[EdgeType]:
        """The relations that give no answer away."""

    @abstractmethod
    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        """A function from the embeddings of nodes outside the graph to their logits."""

    def sources(self, graph: CheckedGraph, rows: Tensor) -> Known:
        """The answers that label smoothing spreads when ``rows`` are known."""
        if len(rows) == 0:
            return Known(rows, rows)
        return Known(*self.target.read(self.table(graph), rows))


class NodeTask(NodeRows):
    """Predicts a :class:`Target` for each node of one type.

    Args:
        target: What is predicted.
        node_type: The type with the labels and splits. Left out for a ``Data``.
        head: Builds the head from its numbers of inputs and outputs. By default it
            is linear.
        edge_types: The relations to use, each with its reverse. By default all.
    """

    def __init__(
        self,
        target: Target,
        node_type: NodeType | None = None,
        *,
        head: HeadFactory = linear_head,
        edge_types: Iterable[EdgeType] | None = None,
    ) -> None:
        super().__init__(target)
        self.node_type, self._make_head = node_type, head
        self.edge_types = None
        if edge_types is not None:
            self.edge_types = [read_edge_type(edge_type) for edge_type in edge_types]
        self.label_copies: list[EdgeType] = []

    def key(self, graph: HeteroData) -> NodeType:
        return resolve_node_type(graph, self.node_type)

    def fit(self, graph: CheckedGraph, seed: int, time: Tensor | None) -> Split:
        split = super().fit(graph, seed, time)
        for edge_type in self.edge_types or ():
            resolve_edge_type(graph, edge_type)
        if isinstance(self.target, LabelTarget):
            given = graph, self.key(graph), self.target.labels(self.table(graph), split)
            used = graph.edge_types if self.edge_types is None else self.edge_types
            check_no_label_copy(*given, used, _REMEDY)
            left_out = [t for t in graph.edge_types if t not in used]
            self.label_copies = find_label_copies(*given, left_out)
        return split

    def build_head(self, encoder: Encoder) -> None:
        self.head = self._make_head(encoder.channels, self.target.width)

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return {self._type: rows.unique()}

    def forward(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        z = embeddings_of(z_dict, n_id_dict, self._type, rows)
        return Scores(self.head(z), torch.arange(self.target.width))

    def visible_graph(self, graph: CheckedGraph, given: CheckedGraph) -> CheckedGraph:
        self._type = self.key(given)
        unused = set(graph.edge_types) - set(self.open_relations())
        edges = {t: torch.arange(graph[t].num_edges) for t in unused}
        return without_edges(graph, edges)

    def find_leak(
        self, graph: CheckedGraph, encoder: Encoder, owners: Tensor
    ) -> str | None:
        for edge_type in set(self.label_copies) & set(graph.edge_types):
            nodes = graph[edge_type].edge_index[int(edge_type[0] != self._type)]
            if torch.isin(nodes[encoder.seen.edges(graph, edge_type)], owners).any():
                return (
                    f'The encoder was trained on {edge_type}, a copy of the validation '
                    f'and test labels, so scores on them are inflated. Delete that '
                    f'relation from the graph that you pre-train on.'
                )
        return super().find_leak(graph, encoder, owners)

    def open_relations(self) -> list[EdgeType]:
        used = self.reverses if self.edge_types is None else self.edge_types
        return [
            t for t, reverse in self.reverses.items() if t in used or reverse in used
        ]

    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        return self.head

    def arguments(self) -> dict[str, Any]:
        return {
            'node_type': self.node_type,
            'label_attr': self.target.label_attr,
            'edge_types': self.edge_types,
        }

    def fitted(self) -> dict[str, Any]:
        return {**super().fitted(), 'label_copies': self.label_copies}

    def restore(self, fitted: Mapping[str, Any]) -> None:
        super().restore(fitted)
        self.label_copies = [read_edge_type(t) for t in fitted.get('label_copies', ())]
