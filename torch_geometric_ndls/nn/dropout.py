"""Dropout that is cheap on the CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor


def fast_dropout(x: Tensor, p: float) -> Tensor:
    """Training-time dropout that takes one seed from torch's global generator.

    torch's CPU dropout draws a random number for every entry, which takes longer
    than a linear layer.
    """
    if not x.is_cpu or not 0 < p < 1 or torch.compiler.is_compiling():
        return F.dropout(x, p)
    from ..kernels.dropout import fill_mask

    mask = x.new_empty(x.shape, dtype=torch.float32)
    fill_mask(mask.view(-1).numpy(), p, int(torch.randint(1 << 62, (), device='cpu')))
    return x * mask.to(x.dtype)
