"""The default network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import Linear

from ..nn.dropout import fast_dropout
from ..storage.encoding import stored


@stored('mlp')
class MLP(nn.Module):
    """Linear layers with ReLU and dropout between them."""

    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))
        self.dropout = dropout

    @property
    def widths(self) -> list[int]:
        layers: list[Any] = list(self.layers)
        return [layers[0].in_features, *(layer.out_features for layer in layers)]

    def to_fields(self) -> dict[str, Any]:
        weights = self.state_dict()
        return {'widths': self.widths, 'dropout': self.dropout, 'weights': weights}

    @classmethod
    def from_fields(cls, widths: list[int], dropout: float, weights: Any) -> Self:
        with torch.device('meta'):  # Drawing weights would use up random numbers.
            mlp = cls(widths, dropout)
        mlp.load_state_dict(weights, assign=True)
        return mlp.eval()

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
            x = fast_dropout(x, self.dropout if self.training else 0)
        logits: Tensor = last(x)
        return logits
