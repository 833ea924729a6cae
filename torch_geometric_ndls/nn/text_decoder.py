"""Generates a node's text from its embedding."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LSTM, Embedding, Linear, Module
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from .hgt.transfers import upload

# Token ids are shifted by one, so that this marks both the start and the end.
BOUNDARY = 0
PADDING = -1
# In training, the softmax runs over the first ids, which our tokenizer gives to the
# most frequent words, and over a sample of the others.
FIRST_WORDS, SAMPLED_WORDS = 128, 128


class TextDecoder(Module):
    """Generates text with an LSTM that starts from a node's embedding.

    In training the loss is a sampled softmax (Jean et al. 2015), whose cost does not
    grow with the vocabulary. In evaluation it is exact.

    Args:
        channels: The width of an embedding.
        vocab_size: The number of token ids, the boundary token included.

    Example:
        >>> import torch
        >>> decoder = TextDecoder(channels=16, vocab_size=10)
        >>> tokens = torch.tensor([[4, 7, 2], [5, -1, -1]])
        >>> decoder(torch.randn(2, 16), tokens).backward()
    """

    def __init__(self, channels: int, vocab_size: int) -> None:
        super().__init__()
        self.embedding = Embedding(vocab_size, channels)
        self.start = Linear(channels, 2 * channels)
        self.lstm = LSTM(channels, channels, batch_first=True)
        self.out = Linear(channels, vocab_size)

    def forward(self, z: Tensor, tokens: Tensor) -> Tensor:
        """Returns the cross-entropy per token. Rows of ``tokens`` end in -1."""
        tokens = tokens.cpu().long()
        lengths, order = (
            (tokens != PADDING).sum(dim=1).sort(descending=True, stable=True)
        )
        lengths, order = lengths[lengths > 0], order[lengths > 0]
        with torch.autocast(z.device.type, enabled=False):  # Few CPUs have it in bf16.
            z = z.to(self.start.weight).index_select(0, upload(order, z.device))
            hidden, cell = self.start(z).chunk(2, dim=1)
            if len(order) == 0:
                return torch.sum(hidden)
            shifted = F.pad(tokens[order], (1, 0), value=BOUNDARY).unfold(1, 2, 1)
            pairs, sizes = pack_padded_sequence(shifted, lengths, batch_first=True)[:2]
            previous, wanted = upload(pairs, z.device).unbind(dim=1)
            words = PackedSequence(self.embedding(previous), sizes)
            start = hidden.tanh()[None], cell.contiguous()[None]
            states = self.lstm(words, start)[0].data
        if self.training and self.out.out_features > FIRST_WORDS + SAMPLED_WORDS:
            return self._sampled_loss(states, wanted)
        return F.cross_entropy(self.out(states).float(), wanted)

    def _sampled_loss(self, states: Tensor, wanted: Tensor) -> Tensor:
        weight, bias = self.out.weight, self.out.bias
        others = len(weight) - FIRST_WORDS
        drawn = FIRST_WORDS + torch.randperm(others)[:SAMPLED_WORDS]
        words = upload(torch.cat([torch.arange(FIRST_WORDS), drawn]), states.device)
        # Each drawn word stands for its share of the others.
        offset = (words >= FIRST_WORDS) * math.log(others / SAMPLED_WORDS)
        logits = F.linear(states, weight.index_select(0, words), bias[words] + offset)
        own = (states * weight.index_select(0, wanted)).sum(dim=1) + bias[wanted]
        rivals = logits.float().masked_fill(words == wanted[:, None], -torch.inf)
        return F.softplus(rivals.logsumexp(dim=1) - own).mean()
