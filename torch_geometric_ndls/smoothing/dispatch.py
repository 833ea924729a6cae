"""Turns a call into a request, and gives it to the engine that suits the input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ..kernels.memory import allocate_tensor, check_fits
from ..utils.checks import check_fraction
from ..utils.ranks import Ranks
from .adjacency import Adjacency, Array
from .dense import MAX_DENSE_NODES, DenseEngine
from .portable import TorchEngine
from .ranges import Ranges
from .reading import read_hops
from .request import Request, output_dtype
from .tiling import fixed_bytes

CORRECTION_BYTES_PER_NODE = 160  # Two float64 columns, their tiles and their result.


class Engine(Protocol):
    def run(self, x: Tensor, ranges: Ranges, outs: Sequence[Tensor], name: str) -> None:
        """Writes one result per row of the request's hops to ``outs``."""


def make_request(
    adjacency: Adjacency,
    span: range,
    r: float,
    hops: Sequence[int | Tensor],
    alpha: float,
    wanted: Tensor | None = None,
    memory_limit: int | None = None,
) -> Request:
    """Checks the settings for smoothing the nodes in ``span``."""
    check_fraction(alpha, 'alpha')
    table = np.zeros((len(hops), len(span)), np.int16)
    for row, counts in zip(table, hops, strict=True):
        row[:] = read_hops(counts, len(span)).numpy()
    row_of = adjacency.row_of[span.start : span.stop]
    table *= (adjacency.ptr[1:] > adjacency.ptr[:-1])[row_of]  # Isolated: keep as is.
    nodes: Array = np.arange(len(span), dtype=np.int32)
    if wanted is not None:
        nodes = wanted.int().numpy()
        table = table.take(nodes, axis=1)
    request = Request(adjacency, row_of, nodes, table, float(r), float(alpha))
    if len(span) == adjacency.num_nodes or table.size == 0:
        return request
    needed = fixed_bytes(request) + CORRECTION_BYTES_PER_NODE * adjacency.num_nodes
    check_fits(needed, memory_limit, 'Smoothing one node type', 'raise the limit')
    return replace(request, correction=_correct_for_other_types(request, span))


def make_engine(
    request: Request,
    x: Tensor,
    device: torch.device | str | None,
    budget: int | None = None,
) -> Engine:
    """A compiled engine where one applies, and else the torch engine."""
    device = x.device if device is None else torch.device(device)
    if not _has_float64(device):
        device = torch.device('cpu')
    if not device.type == x.device.type == 'cpu' or x.requires_grad:
        return TorchEngine(request, x.dtype, device, budget)
    if request.adjacency.num_nodes <= MAX_DENSE_NODES:
        return DenseEngine(request)

    from .cpu import CpuEngine

    return CpuEngine(request, x.dtype, budget)


def smooth_in_memory(
    request: Request,
    x: Tensor,
    device: torch.device | str | None,
    group: ProcessGroup | None,
    name: str,
) -> list[Tensor]:
    """Returns the request's outputs for a dense matrix, on the matrix's device."""
    x = x if torch.is_grad_enabled() else x.detach()
    if x.requires_grad and group is not None:
        raise ValueError(f'Gradients do not pass between ranks: detach {name}')
    shape, dtype = (len(request.nodes), x.size(1)), output_dtype(x)
    if 0 in shape or len(request.hops) == 0:
        return [x[: shape[0]].to(dtype, copy=True) for _ in request.hops]

    if not _has_float64(x.device):
        results = smooth_in_memory(request, x.cpu(), device, group, name)
        return [result.to(x.device) for result in results]

    ranks = Ranks(group)
    with ranks.together():
        ranges = Ranges.scan(x, name)
    ranks.check_same(lambda: request.describe(x))
    outs = [
        allocate_tensor(shape, dtype) if x.is_cpu else x.new_empty(shape, dtype=dtype)
        for _ in request.hops
    ]
    engine = make_engine(request, x, device)
    if group is None:
        engine.run(x, ranges, outs, name)
        return outs
    with ranks.together():
        mine = ranks.columns(x.size(1))[ranks.rank]
        if mine.start < mine.stop:
            engine.run(x[:, mine], ranges[mine], [out[:, mine] for out in outs], name)
    for out in outs:
        ranks.exchange_columns(out)
    return outs


def _has_float64(device: torch.device) -> bool:
    """MPS has none, and so cannot keep the bound on rounding. The CPU stands in."""
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def _correct_for_other_types(request: Request, span: range) -> Array:
    """``S(1) / S(m)``, which gives back the share that other node types hold."""
    adjacency = request.adjacency
    marks = torch.zeros(adjacency.num_nodes, 2, dtype=torch.float64, device='cpu')
    marks[:, 0] = marks[span.start : span.stop, 1] = 1
    whole = replace(
        request, row_of=adjacency.row_of, nodes=request.nodes + span.start, alpha=0.0
    )
    shares = torch.stack(smooth_in_memory(whole, marks, None, None, 'the node types'))
    return (shares[..., 0] / shares[..., 1]).numpy()
