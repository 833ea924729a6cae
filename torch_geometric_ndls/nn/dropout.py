"""Dropout that is cheap on the CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = 1 << 16


def fast_dropout(x: Tensor, p: float) -> Tensor:
    """Training-time dropout, with ``p`` rounded to a multiple of ``2 ** -16``.

    torch's CPU dropout draws a random number for every entry, which takes longer
    than a linear layer. This cuts each 64-bit draw into four.
    """
    dropped = round(p * LEVELS)
    if dropped == 0:
        return x
    if not x.is_cpu or dropped == LEVELS:
        return F.dropout(x, p)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.long)
    bits.random_(torch.iinfo(torch.long).min, None)
    draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
    # Comparing in floats is vectorised, and converting from bool is not.
    kept = draws.float().ge_(dropped - LEVELS // 2)
    return x * kept.mul_(LEVELS / (LEVELS - dropped)).to(x.dtype)
