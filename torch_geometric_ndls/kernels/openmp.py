"""Runs kernels that last a millisecond, between torch's operations, on torch's threads.

After an operation those threads spin for a while, so threads of ours would only take
turns with them. ``GOMP_parallel`` is how compiled programs start a parallel region, and
every OpenMP runtime outside Windows has it.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch

from .threads import ThreadPool

T = TypeVar('T')
R = TypeVar('R')

_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def map_on_torch_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Returns ``function(item)`` for each item. It must not call torch."""
    threads, parallel = torch.get_num_threads(), _find_runtime()
    # Every thread of a region needs the GIL once, whether it finds work or not.
    if parallel is None or not 1 < threads <= 2 * len(items) or len(items) == 1:
        with ThreadPool() as pool:
            return pool.map(function, items)

    pending, results, errors = iter(range(len(items))), {}, []

    def work(_: object) -> None:
        try:
            for position in pending:
                results[position] = function(items[position])
        except BaseException as error:  # ctypes would only print it.
            errors.append(error)

    parallel(_Region(work), None, threads, 0)
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(items))]


@cache
def _find_runtime() -> Any:
    """torch loads its OpenMP runtime among the process's global symbols."""
    try:
        return ctypes.CDLL(None).GOMP_parallel
    except (AttributeError, OSError, TypeError):
        return None
