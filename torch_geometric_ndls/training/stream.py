"""Makes each step's batch, ahead of time where that keeps a device busy."""

from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from signal import Signals
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ..utils.seeding import seeded
from .interrupts import ignore


def stream_batches(
    make: Callable[[int], Any],
    numbers: range,
    seed: tuple[int, ...],
    num_workers: int,
    prefetch: bool,
    ignored: Collection[Signals] = (),
) -> Generator[Any, None, None]:
    """The batches with these numbers. Each is seeded from its own, whoever makes it.

    Workers outlive the signals ``ignored``, which may reach a whole process group.
    """
    batches = _SeededBatches(make, seed)
    if num_workers:
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=numbers,
            num_workers=num_workers,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            worker_init_fn=partial(ignore, ignored),
        )
    elif prefetch:
        with ThreadPoolExecutor(1, 'prefetch') as thread:
            jobs = (thread.submit(batches.__getitem__, number) for number in numbers)
            # Taking them in pairs starts each job before the last one's batch is used.
            yield from (job.result() for job, _ in pairwise(chain(jobs, [Future()])))
    else:
        yield from map(batches.__getitem__, numbers)


@dataclass
class _SeededBatches(Dataset[Any]):
    make: Callable[[int], Any]
    seed: tuple[int, ...]

    def __getitem__(self, index: int) -> Any:
        with seeded(*self.seed, index):
            return self.make(index)


def _unchanged(batch: Any) -> Any:
    return batch
