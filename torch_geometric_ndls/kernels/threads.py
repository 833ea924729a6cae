"""Runs serial kernels side by side.

numba's own threads can overwrite torch's thread count and die in forked loader
workers. A pool that lives for one call does neither.
"""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self, TypeVar

import torch

T = TypeVar('T')
R = TypeVar('R')


class ThreadPool:
    """As many threads as :func:`torch.get_num_threads`, for one ``with`` block.

    Args:
        size: Another number of threads, the caller's included.
        parent: The pool on whose thread this one is used, and with which it stops.

    Example:
        >>> from torch_geometric_ndls.kernels.threads import ThreadPool
        >>> with ThreadPool() as pool:
        ...     pool.map(sum, [range(3), range(4)])
        [3, 6]
    """

    def __init__(
        self, size: int | None = None, parent: 'ThreadPool | None' = None
    ) -> None:
        self.size = size or torch.get_num_threads()
        self._executor: ThreadPoolExecutor | None = None
        self._parent = parent
        self._is_stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._is_stopped = True
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    def check_running(self) -> None:
        """Ends a long item early once an error or Ctrl-C has left the block."""
        if self._is_stopped:
            raise CancelledError
        if self._parent is not None:
            self._parent.check_running()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Returns ``function(item)`` for each item, in order.

        After an error or Ctrl-C, no further item is started.
        """
        queue = deque(enumerate(items))
        if self.size == 1 or len(queue) <= 1:
            return [function(item) for _, item in queue]
        self._executor = self._executor or ThreadPoolExecutor(self.size)
        results: dict[int, R] = {}

        def work() -> None:
            try:
                while True:
                    try:
                        position, item = queue.popleft()
                    except IndexError:
                        return
                    results[position] = function(item)
            finally:
                queue.clear()

        # The caller works too, so short jobs do not wait for a thread to wake.
        helpers = [
            self._executor.submit(work) for _ in range(min(self.size, len(queue)) - 1)
        ]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results[position] for position in range(len(results))]
