"""Reads or computes the rows of some nodes, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor

from ...graph.lazy import BLOCK_ENTRIES, Matrix
from .projection import sample_rows

MAX_ROWS_PER_BATCH = 2**13


def take_rows(matrix: Matrix, index: Tensor) -> Tensor:
    """Copies rows as float32, or as float64 if their type has more digits."""
    x = matrix.index_select(0, index)
    is_wide = x.dtype in (torch.float64, torch.int64, torch.int32)
    return x.double() if is_wide else x.float()


@dataclass(frozen=True, eq=False)
class RowReader:
    """The rows that ``read`` gives for the node numbers in ``index``."""

    read: Callable[[Tensor], Tensor]
    index: Tensor

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        return cls(partial(take_rows, matrix), torch.arange(len(matrix)))

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def width(self) -> int:
        return self.take(slice(1)).size(1)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """These rows after a function that treats each on its own."""
        return replace(self, read=lambda index: function(self.read(index)))

    def sample(self) -> Self:
        """One batch of these rows, which is enough for their moments."""
        positions = sample_rows(len(self), MAX_ROWS_PER_BATCH, seed=0)
        return replace(self, index=self.index[positions])

    def take(self, positions: Tensor | slice) -> Tensor:
        return self.read(self.index[positions])

    def slices(self) -> list[slice]:
        """Splits the rows into batches of bounded size. There is at least one."""
        step = min(BLOCK_ENTRIES // max(self.width, 1) + 1, MAX_ROWS_PER_BATCH)
        return [slice(first, first + step) for first in range(0, len(self) or 1, step)]

    def batches(self) -> Iterator[Tensor]:
        return map(self.take, self.slices())

    def load(self) -> Tensor:
        """All the rows at once."""
        first, *others = self.slices()
        head = self.take(first)
        if not others:
            return head
        out = head.new_empty(len(self), head.size(1))
        out[first] = head
        for part in others:
            out[part] = self.take(part)
        return out

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each column's mean and variance as float64, leaving NaN out."""
        origin = self.take(slice(1))[0].nan_to_num()  # So an offset costs no digits.
        count, total, squares = torch.zeros(3, len(origin), dtype=torch.float64)
        for batch in self.batches():
            batch = (batch - origin).double()
            count += len(batch)
            if batch.sum().isnan():
                count -= batch.isnan().sum(dim=0)
                batch.nan_to_num_()
            total += batch.sum(dim=0)
            squares += batch.square_().sum(dim=0)
        mean, power = total / count.clamp(min=1), squares / count.clamp(min=1)
        return origin + mean, (power - mean.square()).clamp(min=0)
