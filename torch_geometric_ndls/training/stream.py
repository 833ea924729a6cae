"""Makes each step's batch, ahead of time where there are workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..utils.seeding import seeded
from .interrupts import ignore_interrupt
from .ranks import num_ranks, rank


def stream_batches(
    make: Callable[[int], Any], steps: range, seed: tuple[int, ...], num_workers: int
) -> Iterator[Any]:
    """This rank's batches. Each is seeded from its number, whoever makes it."""
    ranks = num_ranks()
    loader = DataLoader(
        _SeededBatches(make, seed),
        batch_size=None,
        sampler=range(steps.start * ranks + rank(), steps.stop * ranks, ranks),
        num_workers=num_workers,
        collate_fn=_unchanged,
        generator=torch.Generator(),
        worker_init_fn=ignore_interrupt,
    )
    return iter(loader)


@dataclass
class _SeededBatches(Dataset[Any]):
    make: Callable[[int], Any]
    seed: tuple[int, ...]

    def __getitem__(self, index: int) -> Any:
        with seeded(*self.seed, index):
            return self.make(index)


def _unchanged(batch: Any) -> Any:
    return batch
