"""This process's place among those that work together, which may be alone."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Self, TypeVar, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

ENTRIES_PER_MESSAGE = 2**22

T = TypeVar('T')


class Ranks:
    """The processes of ``group``, or this one alone for :obj:`None`."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank = 0 if group is None else group.rank()
        self.size = 1 if group is None else group.size()
        self.device = _message_device(group)

    @classmethod
    def world(cls) -> Self:
        """All processes, if :mod:`torch.distributed` is initialised."""
        return cls(dist.group.WORLD if dist.is_initialized() else None)

    def any(self, flag: bool) -> bool:
        """Whether any rank has raised the flag."""
        if self.group is None:
            return flag
        count = torch.tensor(int(flag), device=self.device)
        dist.all_reduce(count, group=self.group)
        return bool(count)

    def first(self, value: T) -> T:
        """Rank 0's value, which must be fit for JSON."""
        if self.group is None:
            return value
        return cast(T, json.loads(self._gather(json.dumps(value))[0]))

    def columns(self, num_columns: int) -> list[slice]:
        """Each rank's columns."""
        bounds = [num_columns * rank // self.size for rank in range(self.size + 1)]
        return [slice(*pair) for pair in pairwise(bounds)]

    def exchange_columns(self, out: Tensor) -> None:
        """Completes ``out``, of which each rank has filled its own columns."""
        for owner, columns in enumerate(self.columns(out.size(1))):
            if columns.start == columns.stop:
                continue
            for block in out[:, columns].split(ENTRIES_PER_MESSAGE // out.size(1) + 1):
                message = block.to(self.device).contiguous()
                dist.broadcast(message, group=self.group, group_src=owner)
                block.copy_(message)

    def check_same(self, describe: Callable[[], Mapping[str, object]]) -> None:
        """Refuses to go on unless all ranks were given the same job."""
        if self.group is not None:
            jobs = [json.loads(text) for text in self._gather(json.dumps(describe()))]
            if keys := [
                k for k in jobs[0] if any(job[k] != jobs[0][k] for job in jobs)
            ]:
                raise ValueError(f'The ranks differ in their {", ".join(keys)}')

    @contextmanager
    def together(self) -> Iterator[None]:
        """Waits for all ranks at the end, and fails on all if one of them fails."""
        try:
            yield
        except Exception as error:
            self._gather(repr(error))
            raise
        for rank, failure in enumerate(self._gather('')):
            if failure:
                raise RuntimeError(f'The job failed on rank {rank}: {failure}')

    def _gather(self, text: str) -> list[str]:
        """As tensors, since object collectives cannot be told which GPU to use."""
        if self.group is None:
            return [text]
        data = torch.tensor(list(text.encode()), dtype=torch.uint8, device=self.device)
        length = torch.tensor(len(data) + 1, device=self.device)
        dist.all_reduce(length, dist.ReduceOp.MAX, group=self.group)
        parts = [data.new_empty(int(length)) for _ in range(self.size)]
        dist.all_gather(parts, F.pad(data, (0, int(length) - len(data))), self.group)
        return [bytes(part.tolist()).rstrip(b'\0').decode() for part in parts]


def _message_device(group: dist.ProcessGroup | None) -> torch.device:
    """The CPU if the group has a backend for it, or else this rank's accelerator."""
    config = 'cpu' if group is None else dist.get_backend_config(group)
    kinds = [entry.partition(':')[0] for entry in config.split(',')]
    if 'cpu' in kinds:
        return torch.device('cpu')
    return torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())
