"""Makes each step's batch, ahead of time where that keeps a device busy."""

from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from signal import Signals
from typing import Any

import torch
from torch.utils.data import DataLoader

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
    make = partial(_make_seeded, make, seed)
    if num_workers:
        yield from DataLoader(
            numbers,  # type: ignore[arg-type]
            batch_size=None,
            num_workers=num_workers,
            collate_fn=make,
            generator=torch.Generator(),
            worker_init_fn=partial(ignore, ignored),
        )
    elif prefetch:
        with ThreadPoolExecutor(1, 'prefetch') as thread:
            jobs = (thread.submit(make, number) for number in numbers)
            # Taking them in pairs starts each job before the last one's batch is used.
            yield from (job.result() for job, _ in pairwise(chain(jobs, [Future()])))
    else:
        yield from map(make, numbers)


def _make_seeded(make: Callable[[int], Any], seed: tuple[int, ...], number: int) -> Any:
    with seeded(*seed, number):
        return make(number)
