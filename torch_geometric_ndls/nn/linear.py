"""A linear layer that is faster than torch's on AMD's CPUs with AVX-512."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.threads import ThreadPool

LEAST_ROWS = 128
# The least multiply-adds for a thread; see `THREAD_ENTRIES` in the attention.
THREAD_TERMS = 1 << 27
MKL_THREADS = 2  # One thread of ours is at least as fast as this many of MKL.


class Linear(torch.nn.Linear):
    """:class:`torch.nn.Linear`, with our own matrix product where that is faster.

    torch multiplies float32 matrices with MKL, which uses AVX-512 on Intel's CPUs only.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and self._suits_kernel(input):
            out: Tensor = _Product.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
            return out
        return super().forward(input)

    def _suits_kernel(self, x: Tensor) -> bool:
        return (
            x.is_cpu
            and x.shape[1:] == self.weight.shape[1:]
            and len(x) >= LEAST_ROWS
            and x.dtype == self.weight.dtype == torch.float32
            and self.bias is not None
            and torch.get_num_threads()
            <= MKL_THREADS * _worthwhile(x, self.out_features)
            and not torch.is_autocast_enabled('cpu')
            and not torch.jit.is_tracing()
            and _is_amd_with_avx512()
        )


class LazyLinear(torch.nn.LazyLinear):
    """Becomes a :class:`Linear` as wide as its first input."""

    cls_to_become = Linear  # type: ignore[assignment]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        d_out = d_out.contiguous()
        d_x = _multiply(d_out, weight) if ctx.needs_input_grad[0] else None
        d_weight = _multiply(d_out.T, x) if ctx.needs_input_grad[1] else None
        return d_x, d_weight, d_out.sum(0)


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b + bias``."""
    from ..kernels.products import LANES, product

    if b.size(1) % LANES or torch.is_grad_enabled():  # The kernel has no derivative.
        return a @ b if bias is None else torch.addmm(bias, a, b)
    out = a.new_empty(len(a), b.size(1))
    start = np.zeros(b.size(1), np.float32) if bias is None else _array(bias)
    left, right, target = a.detach().numpy(), _array(b), out.numpy()
    count = min(_worthwhile(a, b.size(1)), torch.get_num_threads())
    parts = [
        slice(len(a) * i // count, len(a) * (i + 1) // count) for i in range(count)
    ]
    with ThreadPool(count) as pool:
        pool.map(lambda rows: product(target[rows], left[rows], right, start), parts)
    return out


def _array(values: Tensor) -> NDArray[np.float32]:
    return values.detach().contiguous().numpy()


def _worthwhile(a: Tensor, columns: int) -> int:
    """How many threads a product can keep busy."""
    return max(a.numel() * columns // THREAD_TERMS, 1)


@cache
def _is_amd_with_avx512() -> bool:
    from llvmlite.binding import get_host_cpu_name

    has_avx512 = torch.backends.cpu.get_cpu_capability() == 'AVX512'
    return has_avx512 and get_host_cpu_name().startswith('znver')
