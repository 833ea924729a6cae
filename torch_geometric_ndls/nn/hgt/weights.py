"""The weights that an HGT layer has for each node type and for each relation."""

import math

import torch
from torch import Tensor
from torch.nn import LazyLinear, Linear, Module, Parameter
from torch.nn.parameter import is_lazy

from .plan import TIME_BASIS_SIZE


class NodeWeights(Module):
    """The projections of one node type. With ``-1`` the input width is lazy."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.query, self.key_value = (
            LazyLinear(width) if in_channels < 0 else Linear(in_channels, width)
            for width in (out_channels, 2 * out_channels)
        )
        self.out = Linear(out_channels, out_channels)
        self.time = Parameter(torch.empty(TIME_BASIS_SIZE, 2 * out_channels))
        self.skip = Parameter(torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in (self.query, self.key_value, self.out):
            layer.reset_parameters()
        torch.nn.init.uniform_(self.time, -1 / TIME_BASIS_SIZE, 1 / TIME_BASIS_SIZE)
        torch.nn.init.ones_(self.skip)

    def materialize(self, x: Tensor) -> int:
        """Takes a lazy input width from ``x``, and returns the input width."""
        for layer in (self.query, self.key_value):
            if isinstance(layer, LazyLinear) and is_lazy(layer.weight):
                layer.initialize_parameters(x)
        return self.query.weight.size(1)


class RelationWeights(Module):
    """The matrices and the prior of one relation, and its edge features' projection.

    That projection starts at 0, so that giving a trained layer edge features changes
    nothing at first.
    """

    def __init__(self, heads: int, width: int, edge_dim: int) -> None:
        super().__init__()
        self.key = Parameter(torch.empty(heads, width, width))
        self.value = Parameter(torch.empty(heads, width, width))
        self.prior = Parameter(torch.empty(heads))
        edge = torch.empty(edge_dim, 2 * heads * width)
        self.edge = Parameter(edge) if edge_dim else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.key.size(-1))
        torch.nn.init.uniform_(self.key, -bound, bound)
        torch.nn.init.uniform_(self.value, -bound, bound)
        torch.nn.init.ones_(self.prior)
        if self.edge is not None:
            torch.nn.init.zeros_(self.edge)
