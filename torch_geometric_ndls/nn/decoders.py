"""Turns embeddings into attributes and edges."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import GELU, Linear, Module, Sequential


class VectorDecoder(Module):
    """Generates feature vectors with an MLP, under a squared error.

    Any module with this ``forward`` can take its place.

    Args:
        channels: The width of an embedding.
        num_features: The width of the vectors.

    Example:
        >>> import torch
        >>> decoder = VectorDecoder(channels=16, num_features=3)
        >>> decoder(torch.randn(5, 16), torch.randn(5, 3)).backward()
    """

    def __init__(self, channels: int, num_features: int) -> None:
        super().__init__()
        self.mlp = Sequential(
            Linear(channels, channels), GELU(), Linear(channels, num_features)
        )

    def forward(self, z: Tensor, x: Tensor) -> Tensor:
        """Returns the loss of generating the standardised rows ``x`` from ``z``."""
        return F.mse_loss(self.mlp(z).to(x), x)


class CosineScorer(Module):
    """Scores the edges of one relation by the cosine of projected embeddings.

    Any module with this ``forward`` can take its place.

    Args:
        channels: The width of an embedding.
        temperature: Divides the cosines.

    Example:
        >>> import torch
        >>> CosineScorer(16)(torch.randn(2, 16), torch.randn(5, 16)).shape
        torch.Size([2, 5])
    """

    def __init__(self, channels: int, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = temperature
        self.query = Linear(channels, channels)
        self.candidate = Linear(channels, channels)
        # Untrained, it is the plain cosine, which suits any pre-trained encoder.
        for projection in (self.query, self.candidate):
            torch.nn.init.eye_(projection.weight)
            torch.nn.init.zeros_(projection.bias)

    def forward(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """Returns the scores of all pairs, ``[num_queries, num_candidates]``."""
        queries = F.normalize(self.query(queries)) / self.temperature
        return queries @ F.normalize(self.candidate(candidates)).t()

    def extra_repr(self) -> str:
        return f'temperature={self.temperature}'
