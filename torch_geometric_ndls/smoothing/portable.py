"""The torch engine, for other devices and for input that needs gradients."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .adjacency import Array
from .ranges import Ranges
from .request import FADING_HOPS, Request, check_no_overflow, output_dtype

BLOCK = 64
LIVE_TILES = 10  # Per output: the input, two steps, the sums, and temporaries.
FREE_MEMORY_SHARE = 0.8
DEFAULT_WIDTH = 64


class TorchEngine:
    """Smooths tiles of columns on a device, by plain powers of the walk."""

    def __init__(
        self,
        request: Request,
        dtype: torch.dtype,
        device: torch.device,
        budget: int | None = None,
    ) -> None:
        self.request, self.device, self.budget = request, device, budget
        self.arithmetic = request.arithmetic(dtype)
        (ptr, index, inverse_degree), weight = request.adjacency.operands(
            self.arithmetic
        )
        self.inverse_degree = self._floats(inverse_degree)[:, None]
        self.dtype = self.inverse_degree.dtype
        self.levels = [
            (self._move(entries), self._move(bounds))
            for entries, bounds in _split_rows(index[: ptr[-1]], ptr)
        ]
        self.weight = None if weight is None else self._floats(weight)

        self.row_of, self.nodes = self._move(request.row_of), self._move(request.nodes)
        hops = np.zeros((len(request.hops), request.adjacency.num_nodes, 1), np.int32)
        hops[:, request.row_of[request.nodes], 0] = request.hops
        self.hops, self.max_hops = self._move(hops), int(hops.max())
        self.input_factor = self._floats(request.input_factor())[:, None]
        self.output_factor = self._floats(
            request.output_factor() / (request.hops + 1.0)
        )

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the request's hops to ``outs``."""
        width = self._width()
        for first in range(0, x.size(1), width):
            columns = slice(first, first + width)
            results, is_sound = self._smooth(x[:, columns], ranges[columns])
            greatest = float(results.detach().abs().max())
            check_no_overflow(greatest, output_dtype(x), name)
            for out, result in zip(outs, results, strict=True):
                out[:, columns] = result
            if not is_sound and self.dtype != torch.float64:
                del results, result
                redone = [out[:, columns] for out in outs]
                self._in_float64.run(x[:, columns], ranges[columns], redone, name)

    @cached_property
    def _in_float64(self) -> 'TorchEngine':
        return TorchEngine(self.request, torch.float64, self.device, self.budget)

    def walk(self, values: Tensor) -> Tensor:
        """One step of the random walk."""
        total, weight = values, self.weight
        for entries, bounds in self.levels:
            total = embedding_bag(
                entries,
                total,
                bounds,
                mode='sum',
                per_sample_weights=weight,
                include_last_offset=True,
            )
            weight = None
        return (total + values) * self.inverse_degree

    def _smooth(self, x: Tensor, ranges: Ranges) -> tuple[Tensor, bool]:
        """The outputs for a tile, and whether their rounding is within its bound."""
        request, x = self.request, x.to(self.device, self.dtype)
        centre = self._floats(ranges.centre(request.r))
        scale = self._floats(ranges.scale(request.r, self.arithmetic))
        start = x.new_zeros(request.adjacency.num_nodes, x.size(1))
        start[self.row_of] = (x - centre) * scale * self.input_factor
        sums = _SumOfHops.apply(start, self)  # type: ignore[no-untyped-call]
        sums = sums[:, self.row_of[self.nodes]]
        factor, kept = self.output_factor[..., None], x[self.nodes]
        results = (sums * factor / scale + centre).lerp(kept, request.alpha)
        results = torch.where(factor == 0, kept, results)
        peaks = results.detach().abs().amax(dim=1) * scale
        return results, self._fades(start.detach(), peaks.numpy(force=True))

    def _fades(self, values: Tensor, peaks: Array) -> bool:
        """Whether the hops soon fall to a size that rounding the results can bear."""
        limit = self.request.max_growth(peaks)
        for _ in range(FADING_HOPS):
            values = self.walk(values)
            remainder = (values[self.row_of] / self.input_factor).abs().amax(dim=0)
            if (remainder.numpy(force=True) <= limit).all():
                return True
        return False

    def _width(self) -> int:
        """The most columns whose steps, sums and partial sums fit the budget."""
        budget = self.budget
        if self.device.type == 'cuda':
            free, _ = torch.cuda.mem_get_info(self.device)
            free += torch.cuda.memory_reserved(self.device)  # torch reuses its cache.
            free -= torch.cuda.memory_allocated(self.device)
            budget = int(FREE_MEMORY_SHARE * free)
        if budget is None:
            return DEFAULT_WIDTH
        rows = LIVE_TILES * self.hops.numel()
        rows += sum(len(bounds) for _, bounds in self.levels)
        return max(budget // (rows * self.dtype.itemsize), 1)

    def _floats(self, array: Array) -> Tensor:
        return self._move(array.astype(self.arithmetic))

    def _move(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


class _SumOfHops(torch.autograd.Function):
    """Sums each row's hops. Being linear, it keeps no hop for the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, engine: TorchEngine) -> Tensor:
        ctx.engine = engine
        sums = values.repeat(len(engine.hops), 1, 1)
        for hop in range(1, engine.max_hops + 1):
            values = engine.walk(values)
            sums.addcmul_(values, (engine.hops >= hop).to(values.dtype))
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        # Horner's rule on the transposed walk, which is D P D⁻¹.
        engine: TorchEngine = ctx.engine
        grad = grad * engine.inverse_degree
        total = (grad * (engine.hops >= engine.max_hops)).sum(dim=0)
        for hop in reversed(range(engine.max_hops)):
            total = engine.walk(total) + (grad * (engine.hops >= hop)).sum(dim=0)
        return total / engine.inverse_degree, None


def _split_rows(entries: Array, ptr: Array) -> list[tuple[Array, Array]]:
    """Turns one sum per row into levels of sums with at most ``BLOCK`` terms each.

    A running float32 sum over a hub would lose its digits.
    """
    levels = []
    dtype = np.int32 if ptr[-1] < 2**31 else np.int64
    while (counts := np.diff(ptr)).max() > BLOCK:
        blocks = -(-counts // BLOCK)
        block_ptr = np.concatenate([[0], blocks.cumsum()])
        starts = np.repeat(ptr[:-1] - BLOCK * block_ptr[:-1], blocks)
        starts += BLOCK * np.arange(len(starts))
        levels.append((entries, np.append(starts, ptr[-1])))
        entries, ptr = np.arange(len(starts)), block_ptr
    levels.append((entries, ptr))
    return [(entries.astype(dtype), ptr.astype(dtype)) for entries, ptr in levels]
