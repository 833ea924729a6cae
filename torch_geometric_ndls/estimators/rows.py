"""Feature rows that are read only when they are needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.features import check_finite, read_matrix

ENTRIES_PER_BLOCK = 2**21
MAX_ROWS_PER_BLOCK = 2**13


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a tensor or of a memory-mapped file.

    Attributes:
        matrix: The values.
        index: The rows of ``matrix``, or :obj:`None` for all.
        transform: Applied to the rows as they are read.
    """

    matrix: Tensor | NDArray[Any]
    index: Tensor | None = None
    transform: Callable[[Tensor], Tensor] | None = None

    @classmethod
    def read(cls, x: object, num_nodes: int, name: str) -> Self:
        """Checks the features of a store. A mapped file stays on disk."""
        if isinstance(x, np.memmap) and x.ndim == 2:
            if len(x) != num_nodes:
                raise ValueError(f'{name} has {len(x)} rows for {num_nodes} nodes')
            rows = cls(x)
        else:
            rows = cls(read_matrix(x, num_nodes, name).detach().cpu())
        if rows.matrix.shape[1] == 0:
            raise ValueError(f'{name} has no columns')
        for block in rows.blocks():
            check_finite(block, name)
        return rows

    def __len__(self) -> int:
        return len(self.matrix if self.index is None else self.index)

    @property
    def width(self) -> int:
        return self.take(slice(0)).size(1)

    def select(self, positions: Tensor) -> Self:
        """Some of these rows, still unread."""
        index = positions if self.index is None else self.index[positions]
        return replace(self, index=index)

    def take(self, positions: Tensor | slice) -> Tensor:
        """Reads rows as float32, or as float64 if their type has more digits."""
        index = positions if self.index is None else self.index[positions]
        if not isinstance(self.matrix, Tensor):
            key = index if isinstance(index, slice) else index.numpy()
            x = torch.from_numpy(np.array(self.matrix[key]))
        elif isinstance(index, slice):
            x = self.matrix[index]
        else:
            x = self.matrix.index_select(0, index)
        is_wide = x.dtype in (torch.float64, torch.int64, torch.int32)
        x = x.double() if is_wide else x.float()
        return x if self.transform is None else self.transform(x)

    def slices(self) -> list[slice]:
        """Splits the rows into blocks of bounded size. There is at least one."""
        step = min(ENTRIES_PER_BLOCK // self.matrix.shape[1] + 1, MAX_ROWS_PER_BLOCK)
        return [slice(first, first + step) for first in range(0, len(self) or 1, step)]

    def blocks(self) -> Iterator[Tensor]:
        return map(self.take, self.slices())

    def load(self) -> Tensor:
        """All the rows at once, which may share memory with ``matrix``."""
        if self.transform is None:
            return self.take(slice(None))
        empty = self.take(slice(0))
        out = empty.new_empty(len(self), empty.size(1))
        for part in self.slices():
            out[part] = self.take(part)
        return out

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each column's mean and variance as float64, from one pass."""
        origin = self.take(slice(1))[0]  # So that a large offset costs no digits.
        total, squares = torch.zeros(2, len(origin), dtype=torch.float64)
        for block in self.blocks():
            block = (block - origin).double()
            total += block.sum(dim=0)
            squares += block.square_().sum(dim=0)
        mean = total / len(self)
        return origin + mean, (squares / len(self) - mean.square()).clamp(min=0)


def sample(size: int, limit: int, seed: int) -> Tensor:
    """At most ``limit`` of the numbers below ``size``, sorted."""
    chosen = np.random.default_rng(seed).choice(size, min(size, limit), replace=False)
    return torch.from_numpy(np.sort(chosen))
