"""Runs serial kernels side by side.

numba's own threads can overwrite torch's thread count and die in forked loader
workers. A pool that lives for one call does neither.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import torch

T = TypeVar('T')
R = TypeVar('R')


class ThreadPool:
    """As many threads as :func:`torch.get_num_threads`, for one ``with`` block.

    Example:
        >>> with ThreadPool() as pool:
        ...     sums = pool.map(sum_rows, chunks)
    """

    def __init__(self) -> None:
        self.size = torch.get_num_threads()
        self._executor = ThreadPoolExecutor(self.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Returns ``function(item)`` for each item, in order."""
        items = list(items)
        if self.size == 1 or len(items) == 1:
            return [function(item) for item in items]
        return list(self._executor.map(function, items))
