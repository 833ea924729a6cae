import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..nn.scaling import column_stats


class AttributeGenerator(Module):
    """Hides the features of one node type, and scores their generation.

    Args:
        num_features: The width of the type's input.
        decoder: Returns a loss for embeddings and standardised features or tokens.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, num_features: int, decoder: Module) -> None:
        super().__init__()
        self.decoder = decoder
        self.placeholder = Parameter(torch.zeros(num_features))
        self.register_buffer('mean', torch.zeros(num_features))
        self.register_buffer('scale', torch.ones(num_features))

    def fit_scale(self, x: Tensor) -> None:
        """Makes the loss and the placeholder independent of the features' units."""
        self.mean, self.scale = (stat.to(self.mean) for stat in column_stats(x))

    def stand_in(self) -> Tensor:
        """The learned vector that an attribute node has in place of features."""
        return self.mean + self.scale * self.placeholder

    def forward(self, z: Tensor, attributes: Tensor) -> Tensor:
        if attributes.is_floating_point():
            attributes = (attributes - self.mean) / self.scale
        loss: Tensor = self.decoder(z, attributes)
        return loss
