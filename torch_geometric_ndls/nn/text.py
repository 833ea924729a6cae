"""Turns lists of strings into the token ids that a text decoder generates."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..extras import import_extra
from .decoders import BOUNDARY, PADDING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

VOCAB_SIZE = 2000
MAX_TOKENS = 32


def read_texts(values: object, num_nodes: int, name: str) -> list[str]:
    """Returns one string per node; ``None`` and NaN count as missing, like ``''``."""
    texts = np.asarray(values, dtype=object)
    if texts.shape != (num_nodes,):
        raise ValueError(f'{name} must be a list of {num_nodes} strings, one per node')
    texts = np.where((texts != texts) | np.equal(texts, np.array(None)), '', texts)
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f'{name} must hold strings (got {text!r})')
    return list(texts)


def train_tokenizer(texts: Iterable[str]) -> 'Tokenizer':
    """Learns a small byte-level vocabulary, in which any script can be written."""
    tokenizers = import_extra('tokenizers', 'text')
    tokenizer = tokenizers.ByteLevelBPETokenizer(add_prefix_space=True, lowercase=True)
    tokenizer.train_from_iterator(texts, vocab_size=VOCAB_SIZE, show_progress=False)
    return load_tokenizer(tokenizer.to_str())


def load_tokenizer(json: str) -> 'Tokenizer':
    """The inverse of ``tokenizer.to_str()``."""
    tokenizer: Tokenizer = import_extra('tokenizers', 'text').Tokenizer.from_str(json)
    return tokenizer


def vocab_size(tokenizer: 'Tokenizer') -> int:
    """The number of ids that :func:`tokenize` can give."""
    return int(max(tokenizer.get_vocab().values())) + 2


def tokenize(tokenizer: 'Tokenizer', texts: Sequence[str]) -> Tensor:
    """The first tokens of each text, then the boundary; a missing text is all padding."""
    tokens = np.full((len(texts), MAX_TOKENS), PADDING, dtype=np.int32)
    for start in range(0, len(texts), 4096):
        chunk = texts[start : start + 4096]
        encodings = tokenizer.encode_batch(chunk, add_special_tokens=False)
        for row, text, encoding in zip(tokens[start:], chunk, encodings, strict=False):
            if text:
                pairs = zip(encoding.ids, encoding.attention_mask, strict=True)
                ids = [*(i + 1 for i, real in pairs if real), BOUNDARY][:MAX_TOKENS]
                row[: len(ids)] = ids
    return torch.from_numpy(tokens)
