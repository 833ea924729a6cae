"""The default network."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ..nn.dropout import fast_dropout
from ..nn.linear import linear


class MLP(nn.Module):
    """Linear layers with ReLU and dropout between them."""

    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = linear(x, *layer.parameters()).relu()
            x = fast_dropout(x, self.dropout if self.training else 0)
        logits: Tensor = last(x)
        return logits
