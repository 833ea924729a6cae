import torch
from torch import Tensor
from torch.nn import Module, Parameter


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
        self.mean, self.scale = (stat.to(self.mean) for stat in _column_stats(x))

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


def _column_stats(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and scale, which is its deviation.

    Of the columns that are mostly 0, the rarer half is scaled as if it were as common
    as their median, so that rare words are not blown up.
    """
    if len(x) == 0:
        return x.new_zeros(x.size(1)), x.new_ones(x.size(1))
    scale, mean = torch.std_mean(x, dim=0, correction=0)
    count = x.count_nonzero(dim=0)
    varies = x.amax(dim=0) > x.amin(dim=0)
    unseen = 1.0
    if (sparse := varies & (count < len(x) / 2)).any():
        scale *= (count[sparse].median() / count).clamp(min=1).sqrt()
        unseen = float(scale[sparse].median())
    return mean, scale.where(varies, mean.abs().where(mean != 0, unseen))
