"""Tasks whose labels are an attribute of nodes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import Linear, Module

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    CheckedGraph,
    EdgeType,
    NodeType,
    read_edge_type,
    read_edge_types,
    resolve_node_type,
)
from ..graph.splits import Split
from ..labels.leaks import (
    check_no_label_copy,
    check_no_telling_ids,
    find_label_copies,
    telling_ids,
)
from ..nn.encoder import Encoder
from ..smoothing.labels import Known
from .heads import HeadFactory, embeddings_of
from .hiding import without_edges
from .predictor import Predictor
from .targets import LabelTarget, Target
from .task import Task
from .task_data import ByType, Scores, TaskData

_REMEDY = 'Leave it out with edge_types={others} in the task, and out of pre-training'


def linear_head(in_channels: int, out_channels: int) -> Module:
    head = Linear(in_channels, out_channels)
    # A random head would send noise into the pre-trained weights.
    torch.nn.init.zeros_(head.weight)
    return head


class NodeTask(Task):
    """Predicts a :class:`Target` for each node of one type.

    Args:
        target: What is predicted.
        node_type: The type with the labels and splits. Left out for a ``Data``.
        head: Builds the head from its numbers of inputs and outputs. By default it
            is linear.
        edge_types: The relations to use, each with its reverse. By default all.

    Example:
        >>> import torch
        >>> def head(inputs, outputs):
        ...     return torch.nn.Linear(inputs, outputs, bias=False)
        >>> task = NodeTask(NodeRegression().target, 'item', head=head)
    """

    _arguments = 'node_type', 'label_attr', 'edge_types'
    _fitted = ('label_copies',)

    def __init__(
        self,
        target: Target,
        node_type: NodeType | None = None,
        *,
        head: HeadFactory = linear_head,
        edge_types: Iterable[EdgeType] | None = None,
    ) -> None:
        super().__init__(target)
        self.node_type = node_type
        self.label_attr = target.label_attr
        self.edge_types = (
            None if edge_types is None else [*map(read_edge_type, edge_types)]
        )
        self.label_copies: list[EdgeType] = []
        self._make_head = head

    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        return NodeData(self, graph, prepare, resolve_node_type(graph, self.node_type))

    def build_head(self, encoder: Encoder) -> None:
        self.head = self._make_head(encoder.channels, self.target.width)


class NodeRows(TaskData):
    """Rows that are nodes, so predictions can be smoothed and new ones served."""

    key: NodeType

    @abstractmethod
    def open_relations(self) -> list[EdgeType]:
        """The relations that give no answer away."""

    @abstractmethod
    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        """A function from the embeddings of nodes outside the graph to their logits."""

    def sources(self, rows: Tensor) -> Known:
        """The answers that label smoothing spreads when ``rows`` are known."""
        if len(rows) == 0:
            return Known(rows, rows)
        return Known(*self.target.read(self.table, rows))


class NodeData(NodeRows):
    """A :class:`NodeTask` on a graph."""

    task: NodeTask

    def fit(self, seed: int, time: Tensor | None) -> Split:
        split = super().fit(seed, time)
        used = read_edge_types(self.given, self.task.edge_types)
        if isinstance(self.target, LabelTarget):
            labels = self.target.labels(self.table, split)
            given = self.given, self.key, labels
            check_no_label_copy(*given, used, _REMEDY)
            left_out = [t for t in self.given.edge_types if t not in used]
            self.task.label_copies = find_label_copies(*given, left_out)
            if time is None:  # Ids that follow time may well follow the labels too.
                reverses = self.prepare.schema.reverses
                directed = [t for t in used if reverses.get(t, t) != t]
                telling = telling_ids(self.given, self.key, directed)
                check_no_telling_ids(telling, labels)
        return split

    def seeds(self, rows: Tensor, sampled: bool = True) -> dict[NodeType, Tensor]:
        return {self.key: rows.unique()}

    def score(self, z_dict: ByType, n_id_dict: ByType, rows: Tensor) -> Scores:
        z = embeddings_of(z_dict, n_id_dict, self.key, rows)
        return Scores(self.task.head(z), torch.arange(self.target.width))

    def visible_graph(self, graph: CheckedGraph) -> CheckedGraph:
        unused = set(graph.edge_types) - set(self.open_relations())
        edges = {t: torch.arange(graph[t].num_edges) for t in unused}
        return without_edges(graph, edges)

    def find_leak(self, encoder: Encoder, owners: Tensor) -> str | None:
        graph, copies = self.given, map(read_edge_type, self.task.label_copies)
        for edge_type in set(copies) & set(graph.edge_types):
            nodes = graph[edge_type].edge_index[int(edge_type[0] != self.key)]
            if torch.isin(nodes[encoder.seen.edges(graph, edge_type)], owners).any():
                return (
                    f'The encoder was trained on {edge_type}, a copy of the validation '
                    f'and test labels, so scores on them are inflated. Delete that '
                    f'relation from the graph that you pre-train on.'
                )
        return super().find_leak(encoder, owners)

    def open_relations(self) -> list[EdgeType]:
        used = self.reverses if self.task.edge_types is None else self.task.edge_types
        return [
            t for t, reverse in self.reverses.items() if t in used or reverse in used
        ]

    def head_for_new_nodes(self, predictor: Predictor) -> Callable[[Tensor], Tensor]:
        return self.task.head
