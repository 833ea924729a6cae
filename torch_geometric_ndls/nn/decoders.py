"""Turns embeddings into attributes and edges."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import GELU, LSTM, Embedding, Module, Sequential

from .linear import Linear

# Token ids are shifted by one, so that this marks both the start and the end.
BOUNDARY = 0
PADDING = -1


class VectorDecoder(Module):
    """Generates feature vectors with an MLP, under a squared error.

    Any module with this ``forward`` can take its place.

    Args:
        channels: The width of an embedding.
        num_features: The width of the vectors.
    """

    def __init__(self, channels: int, num_features: int) -> None:
        super().__init__()
        self.mlp = Sequential(
            Linear(channels, channels), GELU(), Linear(channels, num_features)
        )

    def forward(self, z: Tensor, x: Tensor) -> Tensor:
        """Returns the loss of generating the standardised rows ``x`` from ``z``."""
        return F.mse_loss(self.mlp(z).to(x), x)


class TextDecoder(Module):
    """Generates text with an LSTM that starts from a node's embedding.

    Args:
        channels: The width of an embedding.
        vocab_size: The number of token ids, the boundary token included.
    """

    def __init__(self, channels: int, vocab_size: int) -> None:
        super().__init__()
        self.embedding = Embedding(vocab_size, channels)
        self.start = Linear(channels, 2 * channels)
        self.lstm = LSTM(channels, channels, batch_first=True)
        self.out = Linear(channels, vocab_size)

    def forward(self, z: Tensor, tokens: Tensor) -> Tensor:
        """Returns the cross-entropy per token. Rows of ``tokens`` end in -1."""
        present = tokens != PADDING
        length = max(int(present.sum(dim=1).max()), 1)
        tokens, present = tokens[:, :length].long(), present[:, :length]
        previous = F.pad(tokens[:, :-1].clamp(min=0), (1, 0), value=BOUNDARY)
        with torch.autocast(z.device.type, enabled=False):  # Few CPUs have it in bf16.
            hidden, cell = self.start(z.to(self.start.weight))[None].chunk(2, dim=-1)
            states, _ = self.lstm(
                self.embedding(previous), (hidden.tanh(), cell.contiguous())
            )
        logits = self.out(states[present]).float()
        total = F.cross_entropy(logits, tokens[present], reduction='sum')
        return total / max(len(logits), 1)


class CosineScorer(Module):
    """Scores the edges of one relation by the cosine of projected embeddings.

    Any module with this ``forward`` can take its place.

    Args:
        channels: The width of an embedding.
        temperature: Divides the cosines.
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
        queries = _project(queries, self.query, 1 / self.temperature)
        return queries @ _project(candidates, self.candidate, 1).t()

    def extra_repr(self) -> str:
        return f'temperature={self.temperature}'


def _project(z: Tensor, projection: Linear, length: float) -> Tensor:
    """Maps rows to a given length, with a cheaper gradient than ``F.normalize``."""
    z = projection(z)
    return z * (length * (z * z).sum(dim=1, keepdim=True).clamp(min=1e-12).rsqrt())
