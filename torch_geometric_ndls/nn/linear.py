"""A linear map that is faster than torch's on AMD's CPUs with AVX-512.

torch multiplies float32 matrices with MKL, which uses AVX-512 on Intel's CPUs only.
On one thread our kernel is the fastest. On more it is oneDNN, which runs on torch's
own threads. That compiles and keeps code for every new shape, and sampled batches all
differ, so it gets a round number of rows, and MKL the few that remain.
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
        and x.dtype == weight.dtype == bias.dtype == torch.float32
        and weight.shape == (len(bias), x.size(1))
        and not torch.is_autocast_enabled('cpu')
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and torch.backends.cpu.get_cpu_capability() == 'AVX512'
    ):
        inputs = x.contiguous(), weight, bias.contiguous()
        out: Tensor = _Linear.apply(*inputs)  # type: ignore[no-untyped-call]
        return out
    return F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _by_rows(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # The fast products have no derivative.
            return d_out @ weight, d_out.T @ x, d_out.sum(0)
        d_out = d_out.contiguous()
        d_x = _by_rows(d_out, weight.T, None) if ctx.needs_input_grad[0] else None
        d_weight = _over_rows(d_out, x) if ctx.needs_input_grad[1] else None
        return d_x, d_weight, d_out.sum(0)


def _by_rows(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``x @ weight.T + bias``."""
    if _suits_kernel(len(weight)):
        return _kernel(x, weight.T, bias)
    split = _round_down(len(x))
    out = _one_dnn(x[:split], weight, bias)
    if split == len(x):
        return out
    return torch.cat([out, F.linear(x[split:], weight, bias)])


def _over_rows(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b``."""
    if _suits_kernel(b.size(1)):
        return _kernel(a.T, b, None)
    # oneDNN copies its first operand to transpose it, so that is the narrower.
    if _suits_kernel(a.size(1)) or a.size(1) > b.size(1):
        return _over_rows(b, a).T
    split = _round_down(len(a))
    out = _one_dnn(a[:split].T, b[:split].T, None)
    return out.addmm_(a[split:].T, b[split:]) if split < len(a) else out


def _suits_kernel(columns: int) -> bool:
    from ..kernels.blocks import LANES

    return torch.get_num_threads() == 1 and columns % LANES == 0


def _kernel(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    from ..kernels.blocks import product

    out = a.new_empty(len(a), b.size(1))
    bias = a.new_zeros(b.size(1)) if bias is None else bias
    product(*(t.numpy(force=True) for t in (out, a, b.contiguous(), bias)))
    return out


def _round_down(rows: int) -> int:
    """Rounds a number of rows down to one of eight values per doubling."""
    return rows - rows % (1 << max(rows.bit_length() - 4, 5))


def _one_dnn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, 'none', [], '')
    return out
