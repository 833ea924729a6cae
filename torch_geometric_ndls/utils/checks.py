"""Checks of the settings, shared by the functions, the operator and the transforms."""

from numbers import Integral, Real

import torch
from torch import Tensor

from ..graph.features import is_integer

MAX_HOPS = 2**15 - 1


def check_eps(eps: float) -> None:
    if not (isinstance(eps, Real) and eps > 0):
        raise ValueError(f'eps must be a positive number (got {eps!r})')


def check_fraction(value: float, name: str) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f'{name} must be a number from 0 to 1 (got {value!r})')


def check_count(value: int, least: int, name: str) -> None:
    if not (isinstance(value, Integral) and value >= least):
        raise ValueError(
            f'{name} must be an integer of at least {least} (got {value!r})'
        )


def check_memory_limit(limit: int | None) -> None:
    if not (limit is None or (isinstance(limit, Real) and limit > 0)):
        raise ValueError(f'memory_limit must be a number of bytes (got {limit!r})')


def read_rows(rows: Tensor, num_nodes: int) -> Tensor:
    """Returns the int64 row numbers that a mask or an index selects, on the CPU."""
    rows = torch.as_tensor(rows).cpu()
    if rows.shape in ((num_nodes,), (num_nodes, 1)) and (
        rows.dtype == torch.bool
        # As an index, these would be the first two nodes over and over.
        or (num_nodes > 2 and ((rows == 0) | (rows == 1)).all())
    ):
        return rows.nonzero()[:, 0]
    if rows.dim() != 1 or not is_integer(rows):
        raise ValueError(f'rows must be a mask of {num_nodes} nodes, or their numbers')
    rows = rows.long()
    if ((rows < 0) | (rows >= num_nodes)).any():
        raise ValueError(f'rows must be from 0 to {num_nodes - 1}')
    return rows
