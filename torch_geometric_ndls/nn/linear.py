"""A linear layer that is faster than torch's on AMD's CPUs with AVX-512."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.openmp import map_on_torch_threads

# The least multiply-adds that repay a call from Python, on one thread and on several.
LEAST_TERMS, LEAST_SHARED_TERMS = 1 << 21, 1 << 26
MAX_THREADS = 4  # Each of them needs the GIL for a moment, which MKL's do not.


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
        threads = torch.get_num_threads()
        least = LEAST_TERMS if threads == 1 else LEAST_SHARED_TERMS
        return (
            x.is_cpu
            and x.shape[1:] == self.weight.shape[1:]
            and len(x) * self.weight.numel() >= least
            and x.dtype == self.weight.dtype == torch.float32
            and self.bias is not None
            and threads <= MAX_THREADS
            and not torch.is_autocast_enabled('cpu')
            and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
            and _is_amd_with_avx512()
        )


class LazyLinear(torch.nn.LazyLinear):
    """Becomes a :class:`Linear` as wide as its first input."""

    cls_to_become = Linear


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
    count = torch.get_num_threads()
    parts = [
        slice(len(a) * i // count, len(a) * (i + 1) // count) for i in range(count)
    ]
    map_on_torch_threads(lambda p: product(target[p], left[p], right, start), parts)
    return out


def _array(values: Tensor) -> NDArray[np.float32]:
    return values.detach().contiguous().numpy()


@cache
def _is_amd_with_avx512() -> bool:
    from llvmlite.binding import get_host_cpu_name

    has_avx512 = torch.backends.cpu.get_cpu_capability() == 'AVX512'
    return has_avx512 and get_host_cpu_name().startswith('znver')
