"""Tasks whose labels are an attribute of edges."""

import torch
from torch.nn import GELU, Linear, Module, Sequential

from ..features.columns.scaling import Scaling
from ..features.encoder.prepare import PrepareGraph
from ..graph.header import Header
from ..graph.hetero import CheckedGraph, EdgeType, read_edge_type, resolve_edge_type
from ..nn.encoder import Encoder
from .edge_data import EdgeData
from .heads import HeadFactory
from .label_effects import LabelEffects
from .pair_history import PairHistory
from .targets import Target
from .task import Task
from .task_data import TaskData


def mlp_head(in_channels: int, out_channels: int, hidden_channels: int) -> Module:
    last = Linear(hidden_channels, out_channels)
    # Training then starts from the effects of the known labels.
    torch.nn.init.zeros_(last.weight)
    torch.nn.init.zeros_(last.bias)
    return Sequential(Linear(in_channels, hidden_channels), GELU(), last)


class EdgeTask(Task):
    """Predicts a :class:`Target` for each edge of one relation.

    Labels and splits are attributes of the edges. Every edge between the two ends of
    a predicted edge is hidden, and those of validation and test edges throughout.
    Under a time split, the ends' earlier edges stay. Copies of a pair that share one
    label, in either direction, count for the last split that has one of them.

    Under the time rule, the head also reads the two ends' history in the other
    relations, up to the edge's own time. In those between the same two types, it reads
    only what is earlier.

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

    Example:
        >>> import torch
        >>> def head(inputs, outputs):
        ...     return torch.nn.Linear(inputs, outputs, bias=False)
        >>> buys = ('user', 'buys', 'item')
        >>> task = EdgeTask(EdgeRegression().target, buys, head=head)
    """

    # Many edges share a node, so one epoch already shows each node several times.
    epochs = 5
    _arguments = 'edge_type', 'label_attr', 'feature_attr', 'known_labels'
    _fitted = 'undirected', 'header', 'input', 'head_share', 'history'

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
        self.label_attr = target.label_attr
        self.feature_attr = feature_attr
        self.known_labels = known_labels
        self._make_head = head
        self.undirected = False
        self.header = Header(0)
        self.input = Scaling()
        self.head_share = 1.0
        self.history: PairHistory | None = None

    def read(self, graph: CheckedGraph, prepare: PrepareGraph) -> TaskData:
        return EdgeData(self, graph, prepare, resolve_edge_type(graph, self.edge_type))

    def build_head(self, encoder: Encoder) -> None:
        channels, width = encoder.channels, self.target.width
        effects = LabelEffects.width(width) if self.known_labels else 0
        inputs = 3 * channels + self.input.width() + effects
        inputs += self.history.width if self.history else 0
        if self._make_head is None:
            self.head = mlp_head(inputs, width, channels)
        else:
            self.head = self._make_head(inputs, width)
        if self.known_labels:
            self.linear = Linear(effects, width)
