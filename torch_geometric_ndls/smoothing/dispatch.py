"""Turns a call into a request, and gives it to the engine that suits the input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ..graph.features import float_dtype
from ..kernels.memory import CPU, allocate_tensor, check_fits
from ..utils.checks import check_fraction
from ..utils.ranks import Ranks
from .adjacency import Adjacency
from .dense import DenseEngine, is_tiny
from .engine import Engine
from .gradient import Smooth
from .ranges import Ranges
from .reading import read_hops
from .request import Request
from .sparse import Array

CORRECTION_BYTES_PER_NODE = 160  # Two float64 columns, their tiles and their result.


def make_request(
    adjacency: Adjacency,
    span: range,
    r: float,
    hops: Sequence[int | Tensor],
    alpha: float,
    normalize: bool = False,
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
    request = Request(
        adjacency, row_of, nodes, table, float(r), float(alpha), normalize
    )
    is_whole = len(span) == adjacency.num_nodes and not (normalize and r > 0)
    if is_whole or table.size == 0 or is_tiny(adjacency):  # Dense rows sum themselves.
        return request
    needed = request.fixed_bytes + CORRECTION_BYTES_PER_NODE * adjacency.num_nodes
    check_fits(needed, memory_limit, 'Scaling the rows', 'raise the limit')
    return replace(request, correction=_correction(request, span))


def make_engine(
    request: Request,
    dtype: torch.dtype,
    device: torch.device,
    budget: int | None = None,
) -> Engine | DenseEngine:
    """The engine for input of one type; see :class:`Engine`."""
    if is_tiny(request.adjacency):
        return DenseEngine(request)
    return Engine(request, dtype, device, budget)


def smooth_in_memory(
    request: Request,
    x: Tensor,
    device: torch.device,
    group: ProcessGroup | None,
    name: str,
) -> list[Tensor]:
    """Returns the request's outputs for a dense matrix, on the matrix's device."""
    if request.hops.size == 0 or x.size(1) == 0:
        rows = x[: len(request.nodes)]
        return [rows.to(float_dtype(x), copy=True) for _ in request.hops]
    if is_tiny(request.adjacency) and group is None:
        return DenseEngine(request)(x, name)

    run = partial(_run, request, device=device, ranks=Ranks(group), name=name)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return run(x.detach())
    if group is not None:
        raise ValueError(f'Gradients do not pass between ranks: detach {name}')
    return list(Smooth.apply(x, request, device, run))  # type: ignore[no-untyped-call]


def _run(
    request: Request, x: Tensor, device: torch.device, ranks: Ranks, name: str
) -> list[Tensor]:
    """Each rank smooths its own columns, and all receive the others'."""
    with ranks.together():
        ranges = Ranges.scan(x, name)
    ranks.check_same(lambda: request.describe(x))
    shape = len(request.nodes), x.size(1)
    dtype = float_dtype(x)
    outs = [allocate_tensor(shape, dtype, x.device) for _ in request.hops]
    mine = ranks.columns(x.size(1))[ranks.rank]
    with ranks.together():
        if mine.start < mine.stop:
            engine = make_engine(request, dtype, device)
            engine.run(x[:, mine], ranges[mine], [out[:, mine] for out in outs], name)
    for out in outs if ranks.size > 1 else ():
        ranks.exchange_columns(out)
    return outs


def _correction(request: Request, span: range) -> Array:
    """``S(1) / S(m)``, which gives back the share that other node types hold.

    If rows are to sum to 1, it is ``1 / S(m)``.
    """
    adjacency = request.adjacency
    marks = torch.zeros(adjacency.num_nodes, 2, dtype=torch.float64, device='cpu')
    marks[:, 0] = marks[span.start : span.stop, 1] = 1
    whole = replace(
        request,
        row_of=adjacency.row_of,
        nodes=request.nodes + span.start,
        alpha=0.0,
        normalize=False,
    )
    shares = torch.stack(smooth_in_memory(whole, marks, CPU, None, 'the node types'))
    return ((1 if request.normalize else shares[..., 0]) / shares[..., 1]).numpy()
