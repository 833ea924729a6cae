"""A linear map that uses the faster of torch's two float32 libraries on the CPU.

torch multiplies float32 matrices with MKL, which uses AVX-512 on Intel's CPUs only.
oneDNN uses it on AMD's as well, and is twice as fast there. But it compiles and keeps
code for every new shape, and sampled batches all differ. So it gets a round number of
rows, and MKL the few that remain.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_ROWS = 128


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """:func:`torch.nn.functional.linear` for a matrix ``x``."""
    if (
        x.is_cpu
        and len(x) >= LEAST_ROWS
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled('cpu')
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and torch.backends.cpu.get_cpu_capability() == 'AVX512'
    ):
        out: Tensor = _Linear.apply(x.contiguous(), weight, bias)  # type: ignore[no-untyped-call]
        return out
    return F.linear(x, weight, bias)


def round_down(rows: int) -> int:
    """Rounds a number of rows down to one of eight values per doubling."""
    return rows - rows % _step(rows)


def round_up(rows: int) -> int:
    """The least number from ``rows`` on that :func:`round_down` leaves as it is."""
    return rows + -rows % _step(rows)


def _step(rows: int) -> int:
    return 1 << max(rows.bit_length() - 4, 5)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _by_rows(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # oneDNN's product has no derivative.
            return d_out @ weight, d_out.T @ x, d_out.sum(0)
        d_out = d_out.contiguous()
        d_x = d_weight = None
        if ctx.needs_input_grad[0]:
            d_x = _by_rows(d_out, weight.T, None)
        if ctx.needs_input_grad[1]:
            d_weight = _over_rows(d_out, x)
        return d_x, d_weight, d_out.sum(0)


def _by_rows(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    split = round_down(len(x))
    out = _one_dnn(x[:split], weight, bias)
    if split == len(x):
        return out
    return torch.cat([out, F.linear(x[split:], weight, bias)])


def _over_rows(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b``."""
    if a.size(1) > b.size(1):  # oneDNN's first operand is copied to transpose it.
        return _over_rows(b, a).T
    split = round_down(len(a))
    out = _one_dnn(a[:split].T, b[:split].T, None)
    return out.addmm_(a[split:].T, b[split:]) if split < len(a) else out


def _one_dnn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, 'none', [], '')
    return out
