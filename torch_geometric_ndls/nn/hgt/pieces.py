"""Runs row-wise steps in pieces, so that a whole graph needs no large temporaries."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...kernels.memory import allocate_tensor

PIECE_ROWS = 4096

# A function that treats each row on its own, and its arguments.
Job = tuple[Callable[..., Tensor], Sequence[Tensor]]


def map_rows(*jobs: Job) -> Tensor:
    """Concatenates the matrices that the jobs return."""
    total = sum(len(tensors[0]) for _, tensors in jobs)
    # A backward pass would keep the temporaries in any case.
    if torch.is_grad_enabled() or total <= PIECE_ROWS or not jobs[0][1][0].is_cpu:
        parts = [function(*tensors) for function, tensors in jobs]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    out, start = None, 0
    for function, tensors in jobs:
        for piece in zip(*(t.split(PIECE_ROWS) for t in tensors), strict=True):
            part = function(*piece)
            if out is None:
                out = allocate_tensor((total, part.size(1)), part.dtype)
            out[start : start + len(part)] = part
            start += len(part)
    assert out is not None
    return out
