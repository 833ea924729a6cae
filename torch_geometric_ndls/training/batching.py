"""Says which rows make up each batch, from the batch's number alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..utils.checks import check_count
from ..utils.seeding import seeded

MAX_DEFAULT_STEPS = 10_000


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The size of batches. :func:`pretrain` and :func:`finetune` take these keywords.

    Args:
        batch_size: The greatest number of targets.
        depth: The layers that :class:`BudgetSampler` draws.
        width: The nodes it draws per type and layer.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> model = pretrain(data, batch_size=4, depth=2, width=8, max_steps=2)
    """

    batch_size: int = 256
    depth: int = 3
    width: int = 256

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_count(value, 1, name)


class ShuffledRows:
    """Deals ``rows`` into even batches, in a new order each epoch."""

    def __init__(self, rows: Tensor, batch_size: int, seed: int) -> None:
        self.rows, self.seed = rows, seed
        self.per_epoch = math.ceil(len(rows) / batch_size)
        self._epoch, self._order = -1, rows

    def __getitem__(self, number: int) -> Tensor:
        epoch, part = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            with seeded(self.seed, epoch):
                self._epoch, self._order = epoch, torch.randperm(len(self.rows))
        return self.rows[self._order[part :: self.per_epoch]]


def default_steps(wanted: int, least: int) -> int:
    """The length of a run whose user gave none."""
    return min(max(wanted, least), MAX_DEFAULT_STEPS)


def even_parts(rows: Tensor, size: int) -> tuple[Tensor, ...]:
    """Cuts ``rows`` into the fewest parts of at most ``size``, all about as long."""
    return rows.tensor_split(math.ceil(len(rows) / size)) if len(rows) else ()
