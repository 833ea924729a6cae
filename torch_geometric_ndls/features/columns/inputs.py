"""Turns a node type's features, as users hold them, into a model's input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .projection import Fitted, leading_directions, sample_rows
from .robust import RobustScaling

COMPONENTS = 128
# This many columns that are mostly 0 and never negative make a bag of words.
LEAST_WORDS = 64
_BLOCK_ENTRIES = 2**21
# Medians and directions come from a sample, which is smaller for wide rows.
_SAMPLE_ENTRIES, _SAMPLE_ROWS = 2**22, (4096, 16_384)


class InputStage(Fitted):
    """Maps each row on its own to centred float32 columns with a deviation near 1.

    The output has three parts, any of which may be empty:

    1. The tabular columns, through :class:`RobustScaling`.
    2. The bag of words as TF-IDF rows of length 1, projected on leading directions.
       They keep their relative scales: giving each variance 1 would blow noise up.
    3. Flags for missing values, one for each set of columns that miss the same rows.

    Attributes:
        tabular: The input columns of the first part.
        words: Those of the second.
    """

    tabular: Tensor
    words: Tensor
    flagged: Tensor
    word_unit: Tensor
    idf: Tensor
    word_mean: Tensor
    word_gain: Tensor
    basis: Tensor

    def __init__(self) -> None:
        words = 'word_unit', 'idf', 'word_mean', 'word_gain', 'basis'
        super().__init__('tabular', 'words', 'flagged', *words)
        self.scaling = RobustScaling()

    @property
    def in_channels(self) -> int:
        return len(self.tabular) + len(self.words)

    @property
    def out_channels(self) -> int:
        return int(self.word_columns.stop) + len(self.flagged)

    @property
    def word_columns(self) -> slice:
        """Where the bag of words lies in the output."""
        width = self.basis.size(1) if self.basis.numel() else len(self.words)
        return slice(len(self.tabular), len(self.tabular) + width)

    def fit(self, x: Any, components: int | None = COMPONENTS, seed: int = 0) -> Self:
        """Fits to all rows, in one pass and a sample.

        Args:
            x: A matrix that can be indexed by rows, such as a tensor or a mapped array.
            components: The most columns that a bag of words keeps, or ``None`` for all.
            seed: Picks the sample.
        """
        stats = _ColumnStats.of(x)
        is_sparse = (stats.low >= 0) & (2 * stats.nonzero < len(x) - stats.missing)
        is_word = is_sparse | (stats.low == 0) & (stats.high == 1) & stats.is_whole
        is_word &= (is_sparse & (stats.nonzero > 0)).sum() >= LEAST_WORDS
        self.tabular, self.words = (m.nonzero()[:, 0] for m in (~is_word, is_word))

        gapped = (stats.missing > 0) & (stats.missing < len(x))
        _, first = np.unique(stats.pattern[gapped].numpy(), return_index=True)
        flagged = gapped.nonzero()[np.sort(first), 0]
        self.flagged = flagged[~is_word[flagged] | (is_word[flagged].cumsum(0) == 1)]

        limit = int(np.clip(_SAMPLE_ENTRIES // max(len(is_word), 1), *_SAMPLE_ROWS))
        sample = _take(x, sample_rows(len(x), limit, seed).numpy())
        spread = (stats.high - stats.low).clamp(min=0)
        self.scaling.fit(sample[:, self.tabular], spread[self.tabular])

        count = stats.nonzero[self.words]
        self.word_unit = (stats.log_sum[self.words] / count.clamp(min=1)).exp().float()
        self.idf = (len(x) / count).log().add(1).where(count > 0, 0).float()
        words = self._weigh(sample)
        self.word_mean, self.basis = words.mean(dim=0), torch.empty(0)
        words -= self.word_mean
        if components is not None and len(self.words) > components:
            self.basis = leading_directions(words.numpy(), components, seed)[1]
            words = words @ self.basis
        self.word_gain = words.square().mean().rsqrt().nan_to_num(1, posinf=1)
        return self

    def forward(self, x: Any, keep_missing: bool = False) -> Tensor:
        """Maps rows.

        Args:
            x: A tensor on this module's device, or a mapped array.
            keep_missing: Whether missing tabular values stay NaN, for means that leave
                them out. Otherwise they become 0, their column's mean.
        """
        out = self.word_mean.new_empty(len(x), self.out_channels, dtype=torch.float32)
        words = self.word_columns
        for rows, block in _blocks(x):
            scaled = self.scaling(block[:, self.tabular] if len(self.words) else block)
            out[rows, : words.start] = scaled if keep_missing else scaled.nan_to_num_()
            if len(self.words):
                weighed = self._weigh(block).sub_(self.word_mean).mul_(self.word_gain)
                out[rows, words] = (
                    weighed @ self.basis if self.basis.numel() else weighed
                )
            out[rows, words.stop :] = block[:, self.flagged].isnan()
        return out

    def _weigh(self, x: Tensor) -> Tensor:
        """Counts are in units of their column's usual one, and grow as a logarithm."""
        words = (x[:, self.words] if len(self.tabular) else x).float() / self.word_unit
        return F.normalize(words.nan_to_num_().clamp_(min=0).log1p_().mul_(self.idf))


@dataclass(frozen=True)
class _ColumnStats:
    """What a sample could miss. ``pattern`` is a hash of the rows that are NaN."""

    low: Tensor
    high: Tensor
    is_whole: Tensor
    nonzero: Tensor
    log_sum: Tensor
    missing: Tensor
    pattern: Tensor

    @classmethod
    def of(cls, x: Any) -> Self:
        width = x.shape[1]
        nonzero, log_sum, missing, fraction = torch.zeros(4, width, dtype=torch.double)
        low, high = (torch.full_like(nonzero, v) for v in (torch.inf, -torch.inf))
        pattern = torch.zeros(width, dtype=torch.long)
        generator = torch.Generator().manual_seed(0)
        for _, block in _blocks(x):
            least, greatest = block.amin(dim=0), block.amax(dim=0)
            if least.isnan().any():
                gaps = block.isnan()
                keys = torch.randint(2**40, (len(block), 1), generator=generator)
                missing += gaps.sum(dim=0)
                pattern += (gaps * keys).sum(dim=0)
                least = block.nan_to_num(torch.inf).amin(dim=0)
                greatest = block.nan_to_num(-torch.inf).amax(dim=0)
                block = block.nan_to_num()
            low, high = low.minimum(least), high.maximum(greatest)
            if (low >= 0).sum() >= LEAST_WORDS:
                is_positive = block.sign().clamp_(min=0)
                nonzero += is_positive.sum(dim=0)
                log_sum += block.where(block > 0, 1).log_().sum(dim=0)
                fraction += block.frac().sum(dim=0)
        return cls(low, high, fraction == 0, nonzero, log_sum, missing, pattern)


def _blocks(x: Any) -> Iterator[tuple[slice, Tensor]]:
    step = _BLOCK_ENTRIES // max(x.shape[1], 1) + 1
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        yield rows, _take(x, rows)


def _take(x: Any, rows: Any) -> Tensor:
    """Rows as float32, or as float64 if their type has more digits."""
    block = x[rows]
    block = block.detach() if isinstance(block, Tensor) else torch.tensor(block)
    is_wide = block.dtype in (torch.float64, torch.int64, torch.int32)
    return block.double() if is_wide else block.float()
