"""Turns a call into a request, and gives it to the engine that suits the input."""

from functools import partial

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ..graph.features import float_dtype
from ..kernels.memory import allocate_tensor
from ..utils.ranks import Ranks
from .dense import DenseEngine, is_tiny
from .engine import Engine
from .gradient import Smooth
from .ranges import Ranges
from .request import Request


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
