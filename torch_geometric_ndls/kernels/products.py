"""Products of float32 matrices whose widths are multiples of ``LANES``.

A head of the HGT layer is only a few vectors wide, so a library call or a plain loop
would spend its time on set-up and remainders. Nothing checks bounds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .jit import inline, kernel
from .simd import Lanes, at, fma, load, store, zeros

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
SomeRows = tuple[Floats, Indices]  # A matrix, and row numbers in it.

LANES = 16
NARROW, WIDE = (np.float32(0),) * LANES, (np.float32(0),) * (2 * LANES)


@kernel
def multiply(out: SomeRows, a: SomeRows, b: SomeRows, columns: int, add: bool) -> None:
    """Writes or adds ``a @ b`` to the leading columns of ``out``, whose rows differ.

    Only ``a`` may have gaps between its columns. Those that ``b`` has no row for are
    left out.
    """
    for first in range(0, len(out[1]), 8):
        for column in range(0, columns - LANES, 2 * LANES):
            _eight_rows(out, a, b, first, column, add, WIDE)
        if columns % (2 * LANES):
            _eight_rows(out, a, b, first, columns - LANES, add, NARROW)


@kernel
def new_tile(rows: int, heads: int, width: int) -> Floats:
    """An array of zeros in which no vector straddles two cache lines."""
    size = rows * heads * width
    memory = np.zeros(size + LANES, np.float32)
    start = LANES - np.int64(memory.ctypes.data) // 4 % LANES
    return memory[start : start + size].reshape(rows, heads, width)


@inline
def _eight_rows(
    out: SomeRows,
    a: SomeRows,
    b: SomeRows,
    first: int,
    column: int,
    add: bool,
    lanes: Lanes,
) -> None:
    """Eight sums in registers are enough to hide the latency of a multiply-add."""
    last, zero = len(out[1]) - 1, zeros(lanes)
    upper, lower = _four(a[1], first, last), _four(a[1], first + 4, last)
    top = bottom = zero, zero, zero, zero
    for term in range(len(b[1])):
        right = load(b[0], (at(b[1], term), column), lanes)
        top = _add_term(top, a[0], upper, term, right)
        bottom = _add_term(bottom, a[0], lower, term, right)
    totals = top + bottom
    for step in range(8):
        if first + step <= last:
            index = at(out[1], first + step), column
            before = load(out[0], index, lanes) if add else zero
            store(out[0], index, totals[step] + before)


@inline
def _four(rows: Indices, first: int, last: int) -> Any:
    """Four entries from ``first`` on. Those past the ``last`` repeat it."""
    return (
        at(rows, min(first, last)),
        at(rows, min(first + 1, last)),
        at(rows, min(first + 2, last)),
        at(rows, min(first + 3, last)),
    )


@inline
def _add_term(totals: Any, a: Floats, rows: Any, term: int, right: Any) -> Any:
    return (
        fma(right, at(a, (rows[0], term)), totals[0]),
        fma(right, at(a, (rows[1], term)), totals[1]),
        fma(right, at(a, (rows[2], term)), totals[2]),
        fma(right, at(a, (rows[3], term)), totals[3]),
    )
