"""A linear map that is faster than torch's on one or two cores with AVX-512.

torch multiplies float32 matrices with MKL, which uses AVX-512 on Intel's CPUs only.
Our kernel uses it on AMD's as well, and is twice as fast there. With more threads
MKL's are the better ones, as they are already awake.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..kernels.threads import ThreadPool

LEAST_ROWS = 128
MOST_THREADS = 2
# A product of this many multiply-adds is shared between threads.
THREAD_WORK = 1 << 27


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """:func:`torch.nn.functional.linear` for a matrix ``x``."""
    if (
        x.is_cpu
        and len(x) >= LEAST_ROWS
        and x.dtype == weight.dtype == bias.dtype == torch.float32
        and not torch.is_autocast_enabled('cpu')
        and torch.get_num_threads() <= MOST_THREADS
        and torch.backends.cpu.get_cpu_capability() == 'AVX512'
    ):
        out: Tensor = _Linear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
        return out
    return F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        from ..kernels.blocks import LANES

        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # The kernel has no derivative.
            return d_out @ weight, d_out.T @ x, d_out.sum(0)
        d_out = d_out.contiguous()
        d_x = _product(d_out, weight) if ctx.needs_input_grad[0] else None
        d_weight = None
        if ctx.needs_input_grad[1]:
            ragged = x.size(1) % LANES
            d_weight = _product(x.T, d_out).T if ragged else _product(d_out.T, x)
        return d_x, d_weight, d_out.sum(0)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b + bias``."""
    from ..kernels.blocks import LANES, product

    (rows, depth), columns = a.shape, b.size(1)
    if bias is None:
        bias = a.new_zeros(columns)
    if columns % LANES or depth != len(b) or bias.shape != (columns,):
        return torch.addmm(bias, a, b)
    out = a.new_empty(rows, columns)
    arrays = (t.numpy(force=True) for t in (out, a, b.contiguous(), bias))
    run: Callable[..., None] = partial(product, *arrays)
    if rows * depth * columns < THREAD_WORK:
        run(0, rows)
        return out
    with ThreadPool() as pool:
        cuts = [rows * part // pool.size for part in range(pool.size + 1)]
        pool.starmap(run, pairwise(cuts))
    return out
