"""A stack of HGT layers that computes only the rows it is asked for."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList

from ...graph.hetero import EdgeType, NodeType
from ...utils.checks import check_count
from ..dropout import fast_dropout
from ..typed_dict import TypeDict
from .conv import HGTConv, check_types
from .pieces import map_rows
from .plan import Messages, plan_all, plan_rows
from .transfers import take, upload
from .typed_edges import TimeDict


class HGT(Module):
    """The model of `"Heterogeneous Graph Transformer"
    <https://arxiv.org/abs/2003.01332>`_.

    Each node type's input is projected to ``hidden_channels``. Then come
    :class:`HGTConv` layers, each followed by a layer norm per node type.

    Args:
        in_channels: The input width of each node type.
        edge_types: The relations.
        hidden_channels: The width of every layer and of the output.
        num_layers: The number of layers.
        heads: The number of attention heads, which must divide ``hidden_channels``.
        dropout: The dropout on the projected input and on each layer's update.
        edge_dims: The number of edge features, for the relations that have some.

    Example:
        >>> import torch
        >>> from torch_geometric.datasets import FakeHeteroDataset
        >>> from torch_geometric_ndls.nn.hgt.stack import HGT
        >>> data = FakeHeteroDataset(avg_num_nodes=20)[0]
        >>> model = HGT(data.num_node_features, data.edge_types)
        >>> rows = {'v0': torch.arange(5)}
        >>> model(data.x_dict, data.edge_index_dict, output=rows)['v0'].shape
        torch.Size([5, 128])
    """

    def __init__(
        self,
        in_channels: Mapping[NodeType, int],
        edge_types: Sequence[EdgeType],
        hidden_channels: int = 128,
        num_layers: int = 2,
        heads: int = 4,
        dropout: float = 0.2,
        edge_dims: Mapping[EdgeType, int] | None = None,
    ) -> None:
        super().__init__()
        check_count(num_layers, 1, 'num_layers')
        self.in_channels = dict(in_channels)
        self.edge_types = [(src, name, dst) for src, name, dst in edge_types]
        self.hidden_channels = hidden_channels
        self.num_layers = num_layers
        self.heads = heads
        self.dropout = dropout
        self.edge_dims = dict(edge_dims or {})

        self.inputs = TypeDict(
            {t: _Input(width, hidden_channels) for t, width in in_channels.items()}
        )
        metadata = list(in_channels), self.edge_types
        sizes = hidden_channels, hidden_channels, metadata, heads
        self.layers = ModuleList(
            _Layer(HGTConv(*sizes, dropout=dropout, edge_dims=edge_dims))
            for _ in range(num_layers)
        )

    def reset_parameters(self) -> None:
        """Draws all weights afresh."""
        for module in self.modules():
            if isinstance(module, Linear | LayerNorm | HGTConv):
                module.reset_parameters()

    def forward(
        self,
        x_dict: Mapping[NodeType, Tensor],
        edge_index_dict: Mapping[EdgeType, Tensor],
        time_dict: TimeDict | None = None,
        edge_attr_dict: Mapping[EdgeType, Tensor] | None = None,
        *,
        output: Mapping[NodeType, Tensor] | None = None,
        masked: Mapping[NodeType, tuple[Tensor, Tensor]] | None = None,
    ) -> dict[NodeType, Tensor]:
        """Returns node embeddings.

        Args:
            x_dict: The features of each node type. Types may be absent.
            edge_index_dict: The edges of each relation. Relations may be absent.
            time_dict: Scaled times, as for :meth:`HGTConv.forward`.
            edge_attr_dict: The features of relations in ``edge_dims``.
            output: The rows to return of each type, in order. Every layer then
                computes only what they depend on. By default, all rows of all types.
            masked: For some types, row numbers and one vector that stands in for the
                features of those rows. Writing a learned vector into ``x`` gives the
                same result, at the cost of a gradient for all of ``x``.

        Raises:
            ValueError: If a type is unknown, or an index is out of range.
        """
        conv = cast(_Layer, self.layers[0]).conv
        edges = conv.read_edges(x_dict, edge_index_dict, time_dict, edge_attr_dict)
        dtype = next(self.parameters()).dtype

        if output is None:
            inputs = {t: torch.arange(len(x_dict[t])) for t in edges.node_types}
            layers = [plan_all(edges, dtype)] * self.num_layers
        else:
            plan = plan_rows(edges, output, self.num_layers, dtype)
            inputs, layers = plan.inputs, plan.layers

        p = self.dropout if self.training else 0.0
        masked = masked or {}
        check_types('masked', masked, x_dict)
        hidden = {
            t: fast_dropout(self.inputs[t](x_dict[t], rows, masked.get(t)), p)
            for t, rows in inputs.items()
        }
        for layer, messages in zip(self.layers, layers, strict=True):
            hidden = layer(hidden, messages)
        if output is None:
            return {node_type: hidden[node_type] for node_type in x_dict}
        return {t: take(hidden[t], rows) for t, rows in plan.outputs.items()}

    def __repr__(self) -> str:
        return (
            f'{type(self).__name__}({self.in_channels}, edge_types={self.edge_types}, '
            f'hidden_channels={self.hidden_channels}, num_layers={self.num_layers}, '
            f'heads={self.heads}, dropout={self.dropout})'
        )


class _Input(Module):
    """A projection. Only models of earlier releases have other moments than 0 and 1."""

    mean: Tensor
    scale: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = Linear(in_channels, out_channels)
        self.register_buffer('mean', torch.zeros(in_channels))
        self.register_buffer('scale', torch.ones(in_channels))

    def forward(
        self, x: Tensor, rows: Tensor, masked: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Projects the given rows."""
        rows = upload(rows, x.device)

        def project(copy: Tensor) -> Tensor:
            dtype = self.mean.dtype
            copy = copy.to(torch.promote_types(copy.dtype, dtype))
            out: Tensor = self.lin(copy.sub_(self.mean).div_(self.scale).to(dtype))
            return out.to(dtype).tanh()

        out = map_rows((lambda piece: project(x.index_select(0, piece)), [rows]))
        if masked is None:
            return out
        hidden = x.new_zeros(len(x), dtype=torch.bool)
        hidden.index_fill_(0, upload(masked[0], x.device).long(), True)
        return torch.where(hidden[rows, None], project(masked[1][None].clone()), out)


class _Layer(Module):
    def __init__(self, conv: HGTConv) -> None:
        super().__init__()
        self.conv = conv
        self.norms = TypeDict(
            {t: LayerNorm(conv.out_channels) for t in conv.node_types}
        )

    def forward(
        self, x_dict: Mapping[NodeType, Tensor], messages: Messages
    ) -> dict[NodeType, Tensor]:
        out_dict = self.conv.propagate(x_dict, messages)
        return {t: map_rows((self.norms[t], [out])) for t, out in out_dict.items()}
