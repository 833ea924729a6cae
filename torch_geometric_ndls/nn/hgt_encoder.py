from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, overload

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from ..features.prepare import PrepareGraph
from ..graph.derived import layout_columns
from ..graph.hetero import EDGE, NODE, EdgeType, Graph, NodeType
from ..graph.time import Times
from ..utils.seeding import seeded
from .context import EncoderContext, context_of, set_context
from .hgt.stack import HGT
from .scaling import column_stats

Masked = Mapping[NodeType, tuple[Tensor, Tensor]]


class HGTEncoder(HGT):
    r"""The Heterogeneous Graph Transformer with relative temporal encoding, from
    `"Heterogeneous Graph Transformer" <https://arxiv.org/abs/2003.01332>`_.

    It standardises and projects each type's features and runs :class:`HGTConv`
    layers with LayerNorm and dropout. Build one with :meth:`for_graph`.

    Args:
        prepare: A fitted :class:`PrepareGraph`, which gives the types and widths.
        hidden_channels: The width of the embeddings.
        num_layers: The number of layers.
        heads: The number of attention heads.
        dropout: The dropout probability.

    Example:
        >>> encoder = HGTEncoder.for_graph(graph, hidden_channels=64)
        >>> graph = encoder.prepare(graph)
        >>> z_dict = encoder(graph.x_dict, graph.edge_index_dict)
    """

    def __init__(
        self,
        prepare: PrepareGraph,
        hidden_channels: int = 128,
        num_layers: int = 3,
        heads: int = 4,
        dropout: float = 0.2,
    ) -> None:
        schema = prepare.schema
        if not schema.widths:
            raise ValueError("'prepare' is not fitted: use HGTEncoder.for_graph(graph)")
        super().__init__(
            schema.widths,
            list(schema.reverses),
            hidden_channels,
            num_layers,
            heads,
            dropout,
        )
        set_context(self, EncoderContext(prepare, hidden_channels))

    @classmethod
    def for_graph(
        cls, graph: Graph, prepare: PrepareGraph | None = None, **kwargs: Any
    ) -> Self:
        """Builds an untrained encoder for the types and feature scales of a graph.

        Args:
            graph: The graph, prepared or not.
            prepare: Sets the time attribute and the features to replace.
            **kwargs: The other arguments of :class:`HGTEncoder`.
        """
        encoder = cls((prepare or PrepareGraph()).fit(graph), **kwargs)
        encoder._fit_input_stats(encoder.prepare.to_hetero(graph))
        return encoder

    @property
    def prepare(self) -> PrepareGraph:
        """The transform that turns a graph into this encoder's input."""
        return context_of(self).prepare

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that it was built with, apart from ``prepare``."""
        names = ('hidden_channels', 'num_layers', 'heads', 'dropout')
        return {name: getattr(self, name) for name in names}

    def refitted(self, graph: Graph, prepare: PrepareGraph) -> Self:
        """Takes all scales from ``graph``. It is a new encoder if its types change."""
        prepare = prepare.fit(graph)
        old, new = self.prepare.schema, prepare.schema
        if (old.widths, old.derived, old.reverses) != (
            new.widths,
            new.derived,
            new.reverses,
        ):
            return self.for_graph(graph, prepare, **self.settings)
        context_of(self).prepare = prepare
        self._fit_input_stats(prepare.to_hetero(graph))
        return self

    def extended(self, graph: Graph, prepare: PrepareGraph) -> Self:
        """A copy that also has freshly initialised weights for new types."""
        with seeded(0):
            encoder = self.for_graph(graph, prepare, **self.settings)
        encoder.load_state_dict(encoder.state_dict() | self.state_dict())
        context = replace(context_of(self), prepare=encoder.prepare)
        set_context(encoder, context)
        return encoder.to(next(self.parameters()).device).train(self.training)

    @overload  # type: ignore[override]
    def forward(
        self, x_dict: Tensor, edge_index_dict: Tensor, time_dict: Tensor | None = None
    ) -> Tensor: ...

    @overload
    def forward(
        self,
        x_dict: dict[NodeType, Tensor],
        edge_index_dict: dict[EdgeType, Tensor],
        time_dict: Times | None = None,
        *,
        output: dict[NodeType, Tensor] | None = None,
        masked: Masked | None = None,
    ) -> dict[NodeType, Tensor]: ...

    def forward(
        self,
        x_dict: Any,
        edge_index_dict: Any,
        time_dict: Any = None,
        *,
        output: dict[NodeType, Tensor] | None = None,
        masked: Masked | None = None,
    ) -> Tensor | dict[NodeType, Tensor]:
        """Embeds the nodes of a prepared graph or batch.

        For a homogeneous graph, pass ``x``, ``edge_index`` and ``scaled_time`` in
        place of the dicts, and get a tensor back.

        Args:
            x_dict: The features of each node type.
            edge_index_dict: The edges of each relation.
            time_dict: ``batch.scaled_time_dict``. Without it every gap counts as 0.
            output: The rows to return, by type. Only what they need is computed.
            masked: For some types, rows and a vector that stands in for their features.
        """
        if not isinstance(edge_index_dict, Mapping):
            times: Times = {}
            if time_dict is not None and x_dict is not None:
                times[NODE if len(time_dict) == len(x_dict) else EDGE] = time_dict
            x_dict = {} if x_dict is None else {NODE: x_dict}
            return self.forward(x_dict, {EDGE: edge_index_dict}, times)[NODE]
        self._check_prepared(x_dict, edge_index_dict)
        x_dict = {t: self._amplify_means(t, x) for t, x in x_dict.items()}
        return super().forward(
            x_dict, edge_index_dict, time_dict, output=output, masked=masked
        )

    def _amplify_means(self, node_type: NodeType, x: Tensor) -> Tensor:
        """Gives each mean of neighbours about the norm of one neighbour's features.

        The more neighbours, the nearer a mean is to the global one, so that hubs
        would all look alike. A node without neighbours gets the global mean.
        """
        layout = self.prepare.schema.derived.get(node_type, {})
        if not any(layout.values()):
            return x
        stats = self.inputs[node_type]
        x = x - stats.mean
        gains = []
        for edge_type, columns, degree in layout_columns(layout):
            energy = x[:, columns].square() @ stats.scale[columns].to(x).pow(-2)
            linked = x[:, degree] + stats.mean[degree] > 0
            gain = (layout[edge_type] / (energy + 1)).sqrt() * linked
            gains += [
                gain[:, None].expand(-1, layout[edge_type]),
                x.new_ones(len(x), 1),
            ]
        return torch.addcmul(stats.mean, x, torch.cat(gains, dim=1))

    def _check_prepared(
        self, x_dict: dict[NodeType, Tensor], edge_index_dict: Mapping[EdgeType, Tensor]
    ) -> None:
        schema = self.prepare.schema
        faults = [
            f'{node_type!r} has no features'
            for node_type in sorted({end for t in edge_index_dict for end in t[::2]})
            if node_type not in x_dict
        ]
        faults += [
            f'{node_type!r} has features of shape {list(x.shape)}, not [*, {width}]'
            for node_type, x in x_dict.items()
            if (width := schema.widths.get(node_type)) and x.shape[1:] != (width,)
        ]
        # Some loaders leave out relations without edges, so one reverse is enough.
        if not any(edge_type in edge_index_dict for edge_type in schema.added):
            faults += [
                f'{edge_type} is missing'
                for edge_type in schema.added
                if schema.reverses[edge_type] in edge_index_dict
            ]
        if faults:
            raise ValueError(
                f'The input is not prepared: {"; ".join(faults)}. Apply the fitted '
                f'PrepareGraph, `model.prepare(graph)`, before sampling'
            )

    def _fit_input_stats(self, graph: HeteroData) -> None:
        """Derived features take their sources' scale, since edges can be labels."""
        schema = self.prepare.schema
        stats = {
            node_type: column_stats(store.x)
            for node_type, store in graph.node_items()
            if node_type not in schema.derived
        }
        for node_type, layout in schema.derived.items():
            mean, scale = torch.ones(2, schema.widths[node_type])
            for edge_type, columns, _ in layout_columns(layout):
                if layout[edge_type]:
                    mean[columns], scale[columns] = stats[edge_type[0]]
            stats[node_type] = mean, scale
        for node_type, (mean, scale) in stats.items():
            self.set_input_stats(node_type, mean, scale)
