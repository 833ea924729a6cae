"""Shares the columns of one smoothing job among the ranks of a process group."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise

import torch
import torch.distributed as dist
from torch import Tensor

ENTRIES_PER_MESSAGE = 2**22


class Ranks:
    """The processes of ``group``, or this one alone for :obj:`None`."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group = group
        self.rank = 0 if group is None else group.rank()
        self.size = 1 if group is None else group.size()
        is_nccl = group is not None and dist.get_backend(group) == 'nccl'
        self.device = torch.device('cuda' if is_nccl else 'cpu')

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
                raise RuntimeError(f'Smoothing failed on rank {rank}: {failure}')

    def _gather(self, text: str) -> list[str]:
        texts = [text] * self.size
        if self.group is not None:
            dist.all_gather_object(texts, text, group=self.group)
        return texts
