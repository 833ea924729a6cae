import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..nn.prepared_input import column_stats


class AttributeGenerator(Module):
    """Hides the input of one node type, and scores the generation of its features.

    Args:
        in_channels: The width of the type's input.
        decoder: Returns a loss for embeddings and standardised features or tokens.
        num_features: The width of the features, if the input has been through an input
            stage. Otherwise they are the input itself.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, in_channels: int, decoder: Module, num_features: int | None = None
    ) -> None:
        super().__init__()
        self.decoder = decoder
        self.is_staged = num_features is not None
        self.placeholder = Parameter(torch.zeros(in_channels))
        width = in_channels if num_features is None else num_features
        self.register_buffer('mean', torch.zeros(width))
        self.register_buffer('scale', torch.ones(width))

    def fit_scale(self, x: Tensor) -> None:
        """Makes the loss and the placeholder independent of the features' units."""
        self.mean, self.scale = (stat.to(self.mean) for stat in column_stats(x))

    def stand_in(self) -> Tensor:
        """The learned vector that an attribute node has in place of its input."""
        if self.is_staged:
            return self.placeholder
        return self.mean + self.scale * self.placeholder

    def forward(self, z: Tensor, attributes: Tensor) -> Tensor:
        if attributes.is_floating_point():
            attributes = (attributes.to(self.mean) - self.mean) / self.scale
        loss: Tensor = self.decoder(z, attributes.nan_to_num())
        return loss
