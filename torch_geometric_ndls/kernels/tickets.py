"""Lets threads share many short steps without returning to Python between them.

A step is split into chunks of rows, and ticket ``step * num_chunks + chunk`` can be
taken once all earlier steps are finished. No thread waits for a particular other one,
so the work gets done however few of them are running.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from .jit import inline, intrinsic
from .simd import Array, at
from .threads import ThreadPool

# The entries of a board. Those that change lie on different cache lines.
NUM_CHUNKS, END, NEXT, FINISHED = 0, 1, 16, 32
# A kernel returns after this many chunks, so that Ctrl-C is seen.
TICKETS_PER_CALL = 256
# A thread that waits for longer than a chunk should take gives up its core.
MAX_SPINS = 2**19


def share_steps(
    pool: ThreadPool,
    num_steps: int,
    num_chunks: int,
    work: Callable[[int, Array], None],
) -> None:
    """Calls ``work(thread, board)`` on the pool's threads until no ticket is left."""
    board = np.zeros(FINISHED + 1, np.int64)
    board[NUM_CHUNKS], board[END] = num_chunks, num_steps * num_chunks

    def keep_working(thread: int) -> None:
        work(thread, board)
        while board[NEXT] < board[END]:
            pool.check_running()
            time.sleep(0)
            work(thread, board)

    pool.map(keep_working, range(min(pool.size, num_chunks)))


@inline
def take_ticket(board: Array) -> tuple[int, int]:
    """Returns a step and a chunk to work on, or a step of -1 if there is none."""
    for _ in range(MAX_SPINS):
        ticket = _read(board, NEXT)
        if ticket == at(board, END):
            break
        step, chunk = divmod(ticket, at(board, NUM_CHUNKS))
        if _read(board, FINISHED) >= ticket - chunk and _claim(board, NEXT, ticket):
            return step, chunk
    return -1, 0


@inline
def finish_ticket(board: Array) -> None:
    """Publishes the rows that this thread wrote for its ticket."""
    while not _claim(board, FINISHED, _read(board, FINISHED)):
        pass


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    board = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(board.data, [args[1]])


@intrinsic
def _read(_: Any, board: Any, entry: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load_atomic(address, 'acquire', align=8)

    return types.int64(board, types.int64), emit


@intrinsic
def _claim(_: Any, board: Any, entry: Any, value: Any) -> Any:
    """Adds 1 to an entry if it still holds ``value``, and returns whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, old = _address(context, builder, signature, args), args[2]
        new = builder.add(old, old.type(1))
        return builder.extract_value(builder.cmpxchg(address, old, new, 'seq_cst'), 1)

    return types.boolean(board, types.int64, types.int64), emit
