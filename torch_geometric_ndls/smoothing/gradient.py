"""The gradient of smoothing, which is linear and so keeps no hop for it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .request import Request
from .walk import Walk, make_walk

WIDTH = 64  # The columns that go back through the hops together.


class Smooth(torch.autograd.Function):
    """Attaches the gradient to the outputs that ``run`` computes for a request."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        request: Request,
        device: torch.device,
        run: Callable[[Tensor], list[Tensor]],
    ) -> tuple[Tensor, ...]:
        ctx.request = request
        ctx.device = device
        return tuple(run(x.detach()))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        dtype = ctx.request.arithmetic(grads[0].dtype)
        walk = make_walk(ctx.request.adjacency, dtype, ctx.device)
        tiles = [
            _transposed(ctx.request, walk, tile.to(walk.device).to(dtype))
            .to(tile.dtype)
            .to(tile.device)
            for tile in torch.stack(grads).split(WIDTH, dim=2)
        ]
        return torch.cat(tiles, dim=1), None, None, None


def _transposed(request: Request, walk: Walk, grads: Tensor) -> Tensor:
    """Horner's rule on the transposed walk, which is :math:`D P D^{-1}`."""
    degree = request.adjacency.degree
    rows = request.row_of[request.nodes]
    share = request.input_share()
    counts = (request.hops + 1.0 - request.first_hop).clip(min=1)
    factor = (1 - share) * request.output_factor() / counts / degree[rows]
    terms = grads.new_zeros(len(grads), len(degree), grads.size(2))
    terms[:, walk.indices(rows)] = grads * walk.floats(factor)[..., None]

    hops = walk.indices(request.by_row(request.hops))[..., None]
    total = torch.zeros_like(terms[0])
    for hop in range(int(request.hops.max()), -1, -1):
        total = walk.multiply(total, as_kernel=False)
        if hop >= request.first_hop:
            total = total + (terms * (hops >= hop)).sum(dim=0)
    factor = degree[request.row_of] * request.input_factor()
    total = total[walk.indices(request.row_of)] * walk.floats(factor)[:, None]
    mixed = (grads * walk.floats(share)[..., None]).sum(dim=0)
    return total.index_add(0, walk.indices(request.nodes), mixed)
