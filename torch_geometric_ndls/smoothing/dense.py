"""The LSI and smoothing by their definitions, on the dense matrices of a tiny graph.

The general way would spend nearly all its time on setting up. Rows are nodes here.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..graph.features import float_dtype
from .adjacency import Adjacency
from .ranges import Ranges, check_no_nan
from .request import Request, check_no_overflow
from .series import power_series
from .sparse import Array

MAX_DENSE_NODES = 64
STACK_SIZE = 16  # The powers that one call of NumPy works on; a power of two.


def is_tiny(adjacency: Adjacency) -> bool:
    return adjacency.num_nodes <= MAX_DENSE_NODES


def dense_hops(
    adjacency: Adjacency, r: float, eps: Sequence[float], max_hops: int
) -> Array:
    """The exact LSI for each ``eps`` and node."""
    degree = adjacency.degree
    reaches = np.sign(_first_powers(adjacency)[1])
    reaches = np.sign(np.linalg.matrix_power(reaches, MAX_DENSE_NODES // STACK_SIZE))
    limit = reaches * degree / (reaches @ degree)[:, None]
    gain = degree ** (2 * r)
    bounds = np.square(eps)[:, None, None] / gain

    hops = np.zeros((len(eps), len(degree)), np.int64)
    for first, powers in _powers(adjacency, max_hops):
        is_far = np.square(powers - limit) @ (1 / gain) >= bounds
        hops += np.logical_and.accumulate(is_far, axis=1).sum(axis=1) * (hops == first)
        if hops.max() < first + len(powers):
            break
    return hops


class DenseEngine:
    """Multiplies by the whole operator, as a float64 matrix on the CPU."""

    def __init__(self, request: Request) -> None:
        adjacency = request.adjacency
        # Indexed by output, wanted node, a single row for the product, and power.
        series = power_series(request.hops, request.first_hop)[:, :, None]
        rows = request.row_of[request.nodes]
        sums = sum(
            series[..., first : first + len(powers)] @ powers.swapaxes(0, 1)[rows]
            for first, powers in _powers(adjacency, series.shape[-1])
        )
        scale = adjacency.degree**request.r
        means = np.squeeze(sums, axis=2) * (scale[rows, None] / scale)
        operators = means.take(request.row_of, axis=2)
        share = request.input_share()
        wanted = 1 - share if request.normalize else (1 - share) * means.sum(axis=2)
        operators *= (wanted / operators.sum(axis=2))[..., None]
        operators[:, np.arange(len(request.nodes)), request.nodes] += share
        self.operators = torch.from_numpy(operators)

    def __call__(self, x: Tensor, name: str) -> list[Tensor]:
        """Returns one result per row of the request's hops, with gradients."""
        values = x.cpu().double()
        check_no_nan(values.numpy(force=True), name)
        results = self.operators @ values
        dtype = float_dtype(x)
        check_no_overflow(np.abs(results.numpy(force=True)).max(), dtype, name)
        return [results[i].to(dtype).to(x.device) for i in range(len(results))]

    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Does what :meth:`Engine.run` does."""
        for out, result in zip(outs, self(x, name), strict=True):
            out.copy_(result)


def _powers(adjacency: Adjacency, count: int) -> Iterator[tuple[int, Array]]:
    """Yields the powers below ``count`` in stacks, each with its first exponent."""
    stack, jump = _first_powers(adjacency)
    for first in range(0, count, STACK_SIZE):
        if first:
            stack = stack[: count - first] @ jump
        yield first, stack[: count - first]


@lru_cache(maxsize=1)  # Smoothing usually follows the LSI of the same graph.
def _first_powers(adjacency: Adjacency) -> tuple[Array, Array]:
    """The first stack of the walk's powers, and the power after it."""
    size = adjacency.num_nodes
    stack = np.zeros((STACK_SIZE * size, size))
    np.fill_diagonal(stack, 1)
    power = stack[:size].copy()
    rows = adjacency.row_of.repeat(adjacency.ptr[1:] - adjacency.ptr[:-1])
    power[rows, adjacency.index] = 1 if adjacency.weight is None else adjacency.weight
    power /= adjacency.degree[:, None]
    filled = size
    while filled < len(stack):
        stack[:filled].dot(power, stack[filled : 2 * filled])
        power = power.dot(power)
        filled *= 2
    return stack.reshape(STACK_SIZE, size, size), power
