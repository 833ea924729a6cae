"""The Heterogeneous Graph Transformer layer."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ...graph.hetero import EdgeType, NodeType
from ..dropout import fast_dropout
from ..typed_dict import TypeDict
from .attention import attend
from .edge_masks import EdgeMasks
from .pieces import map_rows
from .plan import Messages, plan_all
from .typed_edges import TimeDict, TypedEdges, join_edges
from .weights import NodeWeights, RelationWeights


class HGTConv(Module):
    r"""The layer of `"Heterogeneous Graph Transformer"
    <https://arxiv.org/abs/2003.01332>`_, with relative temporal encoding.

    For each head, a node :math:`i` sums its messages over all relations :math:`r`:

    .. math::
        \mathbf{m}_i = \sum_{(j, r)} \operatorname{softmax}_{(j, r)} \left(
        \frac{\mu_r}{\sqrt{d}} \, \mathbf{q}_i^\top \mathbf{K}_r
        (\mathbf{k}_j + \mathbf{e}^K_{ij}) \right)
        \mathbf{V}_r (\mathbf{v}_j + \mathbf{e}^V_{ij})

    The terms :math:`\mathbf{e}_{ij}` are projections of the edge's features and of
    sinusoids of its time gap, which vanish at a gap of 0. Without both this computes
    what :class:`torch_geometric.nn.conv.HGTConv` does. Unlike that layer it returns
    every node type, takes dicts in any order, and stores weights under the types'
    names. It honours the edge masks of :mod:`torch_geometric.explain`.

    Args:
        in_channels: The input width, for all node types or for each. With ``-1`` a
            type's width is that of its first input.
        out_channels: The output width.
        metadata: The node types and the edge types.
        heads: The number of attention heads, which must divide ``out_channels``.
        dropout: The dropout on a node's update, ahead of the skip connection.
        edge_dims: The number of edge features, for the relations that have some.

    Example:
        >>> from torch_geometric.datasets import FakeHeteroDataset
        >>> data = FakeHeteroDataset(avg_num_nodes=20)[0]
        >>> conv = HGTConv(-1, 64, data.metadata(), heads=4)
        >>> conv(data.x_dict, data.edge_index_dict)['v0'].size(1)
        64
    """

    def __init__(
        self,
        in_channels: int | Mapping[NodeType, int],
        out_channels: int,
        metadata: tuple[Sequence[NodeType], Sequence[EdgeType]],
        heads: int = 1,
        *,
        dropout: float = 0.0,
        edge_dims: Mapping[EdgeType, int] | None = None,
    ) -> None:
        super().__init__()
        if heads < 1 or out_channels < 1 or out_channels % heads:
            raise ValueError(
                f'out_channels (got {out_channels}) must be a positive multiple of '
                f'heads (got {heads})'
            )
        if not 0 <= dropout <= 1:
            raise ValueError(f'dropout must be between 0 and 1 (got {dropout})')
        self.node_types = list(metadata[0])
        self.edge_types = [(src, name, dst) for src, name, dst in metadata[1]]
        if not isinstance(in_channels, Mapping):
            in_channels = dict.fromkeys(self.node_types, in_channels)
        check_types('metadata', self.node_types, in_channels)
        ends = [end for src, _, dst in self.edge_types for end in (src, dst)]
        check_types('An edge type', ends, self.node_types)
        self.edge_dims = dict.fromkeys(self.edge_types, 0)
        check_types('edge_dims', edge_dims or (), self.edge_dims)
        self.edge_dims.update(edge_dims or {})

        self.in_channels = dict(in_channels)
        self.out_channels = out_channels
        self.heads = heads
        self.dropout = dropout
        self.nodes = TypeDict(
            {t: NodeWeights(in_channels[t], out_channels) for t in self.node_types}
        )
        self.relations = TypeDict(
            {
                t: RelationWeights(heads, out_channels // heads, edge_dim)
                for t, edge_dim in self.edge_dims.items()
            }
        )
        self.masks = EdgeMasks(self.edge_types)

    @classmethod
    def from_pyg(cls, conv: torch_geometric.nn.HGTConv) -> Self:
        """Returns a layer with a copy of the weights of PyG's ``HGTConv``.

        Without times, both give the same outputs and gradients.

        Raises:
            ValueError: If ``conv`` still has lazy sizes.
        """
        if any(is_lazy(parameter) for parameter in conv.parameters()):
            raise ValueError('The layer has lazy sizes; call it once before copying it')
        widths = {
            t: conv.kqv_lin.lins[t].get_parameter('weight').size(1)
            for t in conv.node_types
        }
        metadata = conv.node_types, conv.edge_types
        copy = cls(widths, conv.out_channels, metadata, conv.heads)
        copy.to(conv.k_rel.weight.device, conv.k_rel.weight.dtype)
        with torch.no_grad():
            for node_type in conv.node_types:
                node = copy.nodes[node_type]
                for name, stacked in conv.kqv_lin.lins[node_type].named_parameters():
                    key, query, value = stacked.chunk(3)
                    node.query.get_parameter(name).copy_(query)
                    node.key_value.get_parameter(name).copy_(torch.cat([key, value]))
                node.out.load_state_dict(conv.out_lin.lins[node_type].state_dict())
                node.skip.copy_(conv.skip[node_type])
            for index, edge_type in enumerate(conv.edge_types):
                relation = copy.relations[edge_type]
                heads = slice(index, None, len(conv.edge_types))
                relation.key.copy_(conv.k_rel.weight[heads])
                relation.value.copy_(conv.v_rel.weight[heads])
                relation.prior.copy_(conv.p_rel['__'.join(edge_type)][0])
        return copy

    def reset_parameters(self) -> None:
        """Draws all weights afresh."""
        for node in self.nodes.values():
            node.reset_parameters()
        for relation in self.relations.values():
            relation.reset_parameters()

    def forward(
        self,
        x_dict: Mapping[NodeType, Tensor],
        edge_index_dict: Mapping[EdgeType, Tensor],
        time_dict: TimeDict | None = None,
        edge_attr_dict: Mapping[EdgeType, Tensor] | None = None,
    ) -> dict[NodeType, Tensor]:
        """Returns the new features of every node type in ``x_dict``.

        Args:
            x_dict: The features of each node type.
            edge_index_dict: Each relation's ``edge_index`` or sparse ``adj_t``.
                Relations may be empty or absent.
            time_dict: Times of node types, edge types or both, scaled so that the
                data spans about 50 units. A message has the time of its edge, or
                else of its source. A destination without a time takes the latest
                among its messages.
            edge_attr_dict: The features of relations in ``edge_dims``. Those of a
                relation that is left out count as 0.

        Raises:
            ValueError: If a type is unknown, a width is wrong, or an index is out of
                range.
        """
        edges = self.read_edges(x_dict, edge_index_dict, time_dict, edge_attr_dict)
        for node_type, x in x_dict.items():
            width = self.nodes[node_type].materialize(x)
            if x.shape[1:] != (width,):
                raise ValueError(
                    f'x_dict[{node_type!r}] must have shape [num_nodes, {width}] '
                    f'(got {list(x.shape)})'
                )
        out = self.propagate(x_dict, plan_all(edges, next(self.parameters()).dtype))
        return {node_type: out[node_type] for node_type in x_dict}

    def read_edges(
        self,
        x_dict: Mapping[NodeType, Tensor],
        edge_index_dict: Mapping[EdgeType, Tensor],
        time_dict: TimeDict | None,
        edge_attr_dict: Mapping[EdgeType, Tensor] | None,
    ) -> TypedEdges:
        """Checks the types, edges, times and edge features of a call."""
        if torch.jit.is_tracing() or torch.compiler.is_exporting():  # type: ignore[attr-defined, no-untyped-call]
            raise RuntimeError(
                'HGT layers cannot be traced or exported, because they sort their '
                'edges outside torch; torch.compile works'
            )
        check_types('x_dict', x_dict, self.node_types)
        check_types('edge_index_dict', edge_index_dict, self.edge_dims)
        check_types('time_dict', time_dict or (), [*self.node_types, *self.edge_types])
        check_types('edge_attr_dict', edge_attr_dict or (), self.edge_dims)
        for edge_type, values in (edge_attr_dict or {}).items():
            if values.shape[1:].numel() != self.edge_dims[edge_type]:
                raise ValueError(
                    f'edge_attr_dict[{edge_type}] has shape {list(values.shape)}, but '
                    f'edge_dims gives it {self.edge_dims[edge_type]} columns'
                )
        sizes = {node_type: len(x) for node_type, x in x_dict.items()}
        return join_edges(sizes, edge_index_dict, time_dict, edge_attr_dict)

    def propagate(
        self, x_dict: Mapping[NodeType, Tensor], messages: Messages
    ) -> dict[NodeType, Tensor]:
        """Runs the layer on planned edges, for the leading rows that they name."""
        own = {  # Even a slice of everything would cost a copy in the backward pass.
            t: x_dict[t] if rows == len(x_dict[t]) else x_dict[t][:rows]
            for t, rows in messages.num_out.items()
        }
        received = self._receive(x_dict, own, messages) if messages.edge_types else {}
        out_dict = {}
        for t, x in own.items():
            inputs = [x, received[t]] if t in received else [x]
            out_dict[t] = map_rows((partial(self._update, self.nodes[t]), inputs))
        return out_dict

    def _update(
        self, node: NodeWeights, x: Tensor, received: Tensor | None = None
    ) -> Tensor:
        if received is None:
            out = node.out.bias.repeat(len(x), 1)
        else:
            out = node.out(F.gelu(received))
        if self.training:
            out = fast_dropout(out, self.dropout)
        if x.size(1) != self.out_channels:
            return out
        gate = node.skip.sigmoid()
        return torch.lerp(x.to(gate.dtype), out.to(gate.dtype), gate)

    def _receive(
        self,
        x_dict: Mapping[NodeType, Tensor],
        own: Mapping[NodeType, Tensor],
        messages: Messages,
    ) -> dict[NodeType, Tensor]:
        def by_head(inputs: list[tuple[Module, Tensor]]) -> Tensor:
            table = map_rows(*((lin, [x]) for lin, x in inputs))
            return table.view(len(table), -1, self.out_channels // self.heads)

        query = by_head([(self.nodes[t].query, own[t]) for t in messages.receivers])
        key_value = by_head(
            [(self.nodes[t].key_value, x_dict[t]) for t in messages.senders]
        )
        factors = self.masks.factors(messages, query)
        out = attend(messages, query, key_value, *self._matrices(messages), factors)
        out = out.flatten(1).to(query.dtype)
        parts = out.split(list(messages.receivers.values()))
        return dict(zip(messages.receivers, parts, strict=True))

    def _matrices(self, messages: Messages) -> tuple[Tensor, Tensor]:
        """Each relation's matrices, with its prior and projections folded in."""
        relations = [self.relations[edge_type] for edge_type in messages.edge_types]
        key = torch.stack([relation.key for relation in relations])
        value = torch.stack([relation.value for relation in relations])
        prior = torch.stack([relation.prior for relation in relations])
        key = key * (prior / math.sqrt(key.size(-1)))[..., None, None]
        if not messages.basis.size(1):
            return key, value
        projections = []
        for edge_type, relation in zip(messages.edge_types, relations, strict=True):
            rows: Tensor = self.nodes[edge_type[0]].time
            rows = rows if messages.has_times else rows[:0]
            if relation.edge is not None:
                rows = torch.cat([rows, relation.edge])
            spare = messages.basis.size(1) - len(rows)
            projections.append(F.pad(rows, (0, 0, 0, spare)) if spare else rows)
        both = torch.stack(projections).unflatten(2, (2, self.heads, -1))
        to_key, to_value = both.permute(2, 0, 3, 1, 4).unbind()
        return (
            torch.cat([key, to_key @ key], dim=2),
            torch.cat([value, to_value @ value], dim=2),
        )

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, {self.out_channels}, '
            f'heads={self.heads}, dropout={self.dropout})'
        )


def check_types(
    name: str, given: Collection[object], known: Collection[object]
) -> None:
    """Raises a :class:`ValueError` for a type that the model has no weights for."""
    valid = set(known)
    for key in given:
        if key not in valid:
            raise ValueError(f'{name} names {key!r}, which is not one of {list(known)}')
