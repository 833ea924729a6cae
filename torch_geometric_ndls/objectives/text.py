"""Turns lists of strings into the token ids that a text decoder generates."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..nn.text_decoder import BOUNDARY, PADDING
from ..utils.extras import import_extra

if TYPE_CHECKING:
    from tokenizers import Tokenizer

VOCAB_SIZE = 2000
MAX_TOKENS = 32

_UNKNOWN = '[unk]'
# Chinese and Japanese have no spaces, so each of their characters is a word.
_CJK = '\u3040-\u30ff\u3400-\u9fff'
_WORD = rf'[{_CJK}]|[^\s!-/:-@\[-`{{-~{_CJK}]+'


def read_texts(values: object, num_nodes: int, name: str) -> list[str]:
    """Returns one string per node, with ``''`` for ``None``, NaN and ``pandas.NA``."""
    texts = np.asarray(values, dtype=object)
    if texts.shape != (num_nodes,):
        raise ValueError(f'{name} must be a list of {num_nodes} strings, one per node')
    texts = np.where(pd.isna(texts), '', texts)
    for text in texts:
        if not isinstance(text, str | bytes):
            raise ValueError(f'{name} must hold strings (got {text!r})')
    return [text.decode() if isinstance(text, bytes) else text for text in texts]


def train_tokenizer(texts: Iterable[str]) -> 'Tokenizer':
    """Makes a tokenizer of the most frequent lower-case words."""
    counts = Counter(word for text in texts for word in re.findall(_WORD, text.lower()))
    words = [_UNKNOWN, *(word for word, _ in counts.most_common(VOCAB_SIZE - 1))]
    return _word_tokenizer({word: i for i, word in enumerate(words)})


def _word_tokenizer(vocab: dict[str, int]) -> 'Tokenizer':
    hf = import_extra('tokenizers', 'text')
    tokenizer: Tokenizer = hf.Tokenizer(hf.models.WordLevel(vocab, _UNKNOWN))
    tokenizer.normalizer = hf.normalizers.Lowercase()
    tokenizer.pre_tokenizer = hf.pre_tokenizers.Split(
        hf.Regex(_WORD), behavior='removed', invert=True
    )
    return tokenizer


def load_tokenizer(text: str) -> 'Tokenizer':
    """The inverse of ``tokenizer.to_str()``."""
    saved = json.loads(text)
    # tokenizers 0.x cannot read what 1.0 writes, but ours needs only its words.
    if json.dumps(_WORD) in json.dumps(saved['pre_tokenizer']):
        return _word_tokenizer(saved['model']['vocab'])
    tokenizer: Tokenizer = import_extra('tokenizers', 'text').Tokenizer.from_str(text)
    return tokenizer


def vocab_size(tokenizer: 'Tokenizer') -> int:
    """The number of ids that :func:`tokenize` can give."""
    return int(max(_runnable(tokenizer)[0].get_vocab().values())) + 2


def tokenize(tokenizer: 'Tokenizer', texts: Sequence[str]) -> Tensor:
    """Each text's first tokens, then the boundary. A missing text is all padding."""
    tokens = np.full((len(texts), MAX_TOKENS), PADDING, dtype=np.int32)
    runnable, options = _runnable(tokenizer)
    for start in range(0, len(texts), 4096):
        chunk = texts[start : start + 4096]
        encodings = runnable.encode_batch(chunk, add_special_tokens=False, **options)
        for row, text, encoding in zip(tokens[start:], chunk, encodings, strict=False):
            if text:
                ids = [*(i + 1 for i in encoding.ids), BOUNDARY][:MAX_TOKENS]
                row[: len(ids)] = ids
    return torch.from_numpy(tokens)


def _runnable(tokenizer: Any) -> tuple[Any, dict[str, None]]:
    """What encodes in this version of tokenizers, and its options for no padding."""
    if hasattr(tokenizer, 'compile'):
        return tokenizer.compile(), {'padding': None}
    tokenizer = type(tokenizer).from_str(tokenizer.to_str())
    tokenizer.no_padding()
    return tokenizer, {}
