import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from torch import Tensor
from torch.nn import Linear
from torch.nn.init import eye_, orthogonal_
from torch_geometric.data import HeteroData

from ..features.encoder.prepare import PrepareGraph
from ..graph.hetero import (
    EDGE,
    NODE,
    CheckedGraph,
    EdgeType,
    Graph,
    NodeType,
    read_graph,
)
from ..graph.time import DEFAULT_TIME_ATTR
from ..utils.seeding import seeded
from .encoder import Embeddings, Encoder, Masked
from .hgt.conv import HGTConv
from .hgt.plan import plan_rows
from .hgt.stack import HGT
from .hgt.transfers import take, upload
from .prepared_input import amplify_means, check_prepared, edge_inputs


class _PacedLinear(Linear):
    """A linear layer that holds its weight divided by ``pace``."""

    pace = 1.0

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight if self.pace == 1 else self.weight * self.pace
        return F.linear(input, weight, self.bias)


class HGTEncoder(HGT, Encoder):
    r"""The Heterogeneous Graph Transformer with relative temporal encoding, from
    `"Heterogeneous Graph Transformer" <https://arxiv.org/abs/2003.01332>`_.

    It projects each type's prepared input and runs :class:`HGTConv` layers with
    LayerNorm and dropout, which start as plain means. Build one with :meth:`for_graph`.

    After :func:`pretrain`, the last columns of the prepared input hold a closed form
    :math:`\mathbf{g}`, which the layers do not read. With :math:`d` hidden channels and
    a fixed orthogonal map :math:`\mathbf{Q}`, the embedding is

    .. math::
        \mathbf{z} = \operatorname{HGT}(\mathbf{x})
        + \sqrt{d} \, \mathbf{Q} \mathbf{g} / \lVert \mathbf{g} \rVert

    Args:
        prepare: A fitted :class:`PrepareGraph`, which gives the types and widths.
        hidden_channels: The width of the embeddings.
        num_layers: The number of layers.
        heads: The number of attention heads.
        dropout: The dropout probability.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> encoder = HGTEncoder.for_graph(data, hidden_channels=64)
        >>> data = encoder.prepare(data)
        >>> encoder(data.x, data.edge_index).shape
        torch.Size([34, 64])
    """

    def __init__(
        self,
        prepare: PrepareGraph,
        hidden_channels: int = 128,
        num_layers: int = 2,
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
            edge_dims=schema.edge_channels,
        )
        for part in self.modules():
            if type(part) is Linear:
                part.__class__ = _PacedLinear
        self._start_as_mean()
        self.bind(prepare, hidden_channels)

    @classmethod
    def for_graph(
        cls, graph: Graph, prepare: PrepareGraph | None = None, **kwargs: Any
    ) -> Self:
        """Builds an untrained encoder for the types and feature scales of a graph.

        Args:
            graph: The graph as you hold it.
            prepare: Sets the time attribute and the features to replace.
            **kwargs: The other arguments of :class:`HGTEncoder`.
        """
        prepare = copy.copy(prepare or PrepareGraph())
        prepare.input_stage = True
        return cls(prepare.fit(graph), **kwargs)

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that it was built with, apart from ``prepare``."""
        names = ('hidden_channels', 'num_layers', 'heads', 'dropout')
        return {name: getattr(self, name) for name in names}

    def describe(self) -> dict[str, Any]:
        return {'hgt': self.settings}

    def reset_parameters(self) -> None:
        self.set_pace(1.0)
        super().reset_parameters()
        self._start_as_mean()
        self.bind(self.prepare, self.channels)

    @torch.no_grad()
    def set_pace(self, pace: float) -> None:
        """Sets the share of an optimiser's step that its linear layers take.

        Adam moves every weight by about the learning rate, and so at usual rates
        overwrites what was pre-trained within a few steps. The weights are therefore
        held divided by ``pace``, which leaves the output as it is. :func:`pretrain`
        sets 1/16 at its end, and a :class:`Trainer` always trains at 1.
        """
        if not pace > 0:
            raise ValueError(f"'pace' must be positive (got {pace})")
        for part in self.modules():
            if isinstance(part, _PacedLinear):
                part.weight *= part.pace / pace
                part.pace = pace
        self.pace = pace

    def forward(
        self,
        x_dict: Any,
        edge_index_dict: Any,
        time_dict: Any = None,
        edge_attr_dict: Any = None,
        *,
        output: Any = None,
        masked: Any = None,
    ) -> Any:
        """Embeds the nodes of a prepared graph or batch.

        After :func:`pretrain` the first two arguments are all that it reads. It learns
        from times and edge features once it is trained with them, as by
        :func:`finetune`. For a homogeneous graph, pass the one entry in place of each
        dict, and get a tensor back.

        Args:
            x_dict: The features of each node type.
            edge_index_dict: The edges of each relation.
            time_dict: ``batch.scaled_time_dict``. Without it every gap counts as 0.
            edge_attr_dict: ``batch.edge_input_dict``. Without it all edges are alike.
            output: The rows to return, by type. Only what they need is computed.
            masked: For some types, rows and a vector that stands in for their features.
        """
        if not isinstance(edge_index_dict, Mapping):
            on_nodes = time_dict is not None and len(time_dict) == len(x_dict)
            return self.forward(
                _by_type(NODE, x_dict) or {},
                {EDGE: edge_index_dict},
                _by_type(NODE if on_nodes else EDGE, time_dict),
                _by_type(EDGE, edge_attr_dict),
                output=_by_type(NODE, output),
                masked=_by_type(NODE, masked),
            )[NODE]
        schema = self.prepare.schema
        check_prepared(self.prepare, x_dict, edge_index_dict)
        edge_attrs = {  # Known labels may be left out.
            t: F.pad(x, (0, schema.label_widths.get(t, 0)))
            if x.size(-1) == schema.edge_widths.get(t)
            else x
            for t, x in (edge_attr_dict or {}).items()
        }
        masked = masked or {}
        z_dict = super().forward(
            {t: self._network_input(t, x) for t, x in x_dict.items()},
            edge_index_dict,
            time_dict,
            edge_attr_dict=edge_attrs,
            output=output,
            masked={
                t: (rows, vector[: schema.widths.get(t)])
                for t, (rows, vector) in masked.items()
            },
        )
        for node_type, z in z_dict.items():
            x = x_dict[node_type][:, schema.widths[node_type] :]
            if node_type in masked:
                x = x.index_fill(0, upload(masked[node_type][0], x.device).long(), 0)
            if output is not None:
                x = take(x, output[node_type].long())
            z_dict[node_type] = self.add_closed_form(z, x)
        return z_dict

    def add_closed_form(self, z: Tensor, x: Tensor) -> Tensor:
        """The embeddings of some prepared rows, from the last layer's output."""
        if (closed_form := self.prepare.closed_form) is None:
            return z
        x = F.normalize(upload(x[:, -closed_form.channels :], z.device))
        # Cosine waves are orthogonal, and give every output column a part of each.
        waves = dct(np.eye(x.size(1), self.channels), type=4, norm='ortho')
        weight = torch.from_numpy(waves * self.channels**0.5)
        return z + x.to(z.dtype) @ upload(weight.to(z.dtype), z.device)

    def encode(
        self,
        batch: HeteroData,
        rows: Mapping[NodeType, Tensor],
        masked: Masked | None = None,
    ) -> Embeddings:
        device = self.device
        x_dict = {t: upload(x[:], device) for t, x in batch.x_dict.items()}
        edges, times, edge_attrs = edge_inputs(self.prepare.schema, batch)
        z: Embeddings = self(
            x_dict, edges, times, edge_attr_dict=edge_attrs, output=rows, masked=masked
        )
        return z

    def encode_input(self, node_type: NodeType, x: Tensor) -> Tensor:
        """What the first layer reads for some prepared rows."""
        x = self._network_input(node_type, upload(x, self.device))
        hidden: Tensor = self.inputs[node_type](x, torch.arange(len(x)), None)
        return hidden

    def encode_layer(
        self, number: int, batch: HeteroData, node_type: NodeType, rows: Tensor
    ) -> Tensor:
        """One layer's output for some rows of a batch, whose ``x`` are its input."""
        x_dict, dtype = batch.x_dict, next(self.parameters()).dtype
        layer: Any = self.layers[number]
        edges = layer.conv.read_edges(x_dict, *edge_inputs(self.prepare.schema, batch))
        plan = plan_rows(edges, {node_type: rows}, 1, dtype)
        hidden = {
            t: upload(x_dict[t].index_select(0, ids), self.device)
            for t, ids in plan.inputs.items()
        }
        out: Tensor = layer(hidden, plan.layers[0])[node_type]
        return out[plan.outputs[node_type]]

    def adapt(self, graph: CheckedGraph, time_attr: str | None = None) -> None:
        graph = read_graph(graph)
        prepare = self.prepare.extended(graph, time_attr)
        if prepare.schema.time_scale and not prepare.times(graph):
            attr = prepare.time_attr or DEFAULT_TIME_ATTR
            warnings.warn(
                f'The graph lacks {attr!r}: all time gaps count as 0', stacklevel=4
            )
        if new := self.prepare.schema.new_in(prepare.schema):
            warnings.warn(f'New types get untrained weights: {new}', stacklevel=4)
        self._switch_to(prepare)

    def fit_input(
        self,
        graph: CheckedGraph,
        prepare: PrepareGraph,
        whole: CheckedGraph | None = None,
    ) -> None:
        if not self.trained:
            prepare = copy.copy(prepare)
            prepare.input_stage = True
            self._switch_to(prepare.fit(graph))
            return
        super().fit_input(graph, prepare, whole)
        self.prepare.input, varying = self.prepare.input.with_varying_columns(graph)
        for node_type, columns in varying.items():  # Their weights were never trained.
            self.inputs[node_type].lin.weight.data[:, columns] = 0

    def with_edge_labels(self, edge_type: EdgeType, width: int) -> Self:
        encoder, prepare = copy.deepcopy(self), copy.copy(self.prepare)
        both = dict.fromkeys((edge_type, prepare.schema.reverses[edge_type]), width)
        widths = prepare.schema.label_widths | both
        prepare.schema = replace(prepare.schema, label_widths=widths)
        encoder._switch_to(prepare)
        return encoder

    def _network_input(self, node_type: NodeType, x: Tensor) -> Tensor:
        layout = self.prepare.schema.derived.get(node_type, {})
        stats = self.inputs[node_type]
        x = x[:, : len(stats.mean)]
        return amplify_means(x, layout, stats.mean, stats.scale)

    @torch.no_grad()
    def _start_as_mean(self) -> None:
        """Makes each layer mix a node evenly with the plain mean of its neighbours.

        Random maps would scramble the neighbours, and few labels cannot undo that.
        The input's map is orthogonal, and so keeps the distances between nodes. Times
        have no effect until it has been trained with them.
        """
        for lin in (part.lin for part in self.inputs.values()):
            gain = max(lin.out_features / lin.in_features, 1) ** 0.5 / 2
            lin.weight.copy_(orthogonal_(torch.empty(lin.weight.shape), gain))
            lin.bias.zero_()
        for conv in (part for part in self.modules() if isinstance(part, HGTConv)):
            for node in conv.nodes.values():
                for part in (node.query, node.key_value, node.out):
                    part.bias.zero_()
                node.query.weight.zero_()
                node.skip.zero_()
                node.time.zero_()
                eye_(node.key_value.weight[self.hidden_channels :])
                eye_(node.out.weight)
            for relation in conv.relations.values():
                relation.value.copy_(torch.eye(relation.value.size(-1)))

    def _switch_to(self, prepare: PrepareGraph) -> None:
        """Keeps every weight that still has a place, and draws the others."""
        old, new = self.prepare.schema, prepare.schema
        self.prepare = prepare
        shapes = ((s.widths, s.reverses, s.edge_channels) for s in (old, new))
        if next(shapes) == next(shapes):
            return
        trained, kept = self.trained, self.state_dict()
        with seeded(0):
            fresh = type(self)(prepare, **self.settings)
        fresh.to(self.device, next(self.parameters()).dtype).train(self.training)
        fresh.set_pace(self.pace)
        for name, value in (*fresh.named_parameters(), *fresh.named_buffers()):
            if name in kept and kept[name].shape == value.shape:
                value.data.copy_(kept[name])
            elif name in kept and name.endswith('.edge'):
                rows = min(len(value), len(kept[name]))
                value.data[:rows] = kept[name][:rows]
        for name in ('inputs', 'layers', 'in_channels', 'edge_types', 'edge_dims'):
            setattr(self, name, getattr(fresh, name))
        if not trained:
            self.initial_weights = self.weights_digest()


def _by_type(key: NodeType | EdgeType, value: Any) -> Any:
    return value if value is None or isinstance(value, Mapping) else {key: value}
