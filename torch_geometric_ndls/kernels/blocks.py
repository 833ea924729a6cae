"""Vector arithmetic on float32 matrices, for the HGT layer.

A head is only a few vectors wide. Plain loops of that length spend their time on
set-up and remainders, so widths here are multiples of ``LANES``. Unlike in ``simd``,
they are read at run time, and one compilation serves all. Nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

from .jit import kernel
from .simd import Vector

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Rows = tuple[Floats, Indices]  # Some rows of a matrix.

LANES = 16
BLOCK_ROWS = 8  # Enough independent sums to hide the latency of a multiply-add.
# A large product works on pieces of this many rows, terms and columns in the cache.
PIECE = 256, 128, 256

_VECTOR = Vector(types.float32, LANES)
_INDEX = ir.IntType(64)
# Callers leave out the first argument, which numba's annotations do not know.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class _Array:
    """Writes the instructions that read and update one array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.length = builder.extract_value(self.array.shape, 0)

    def item(self, *index: Any) -> Any:
        return self.builder.load(self.address(index))

    def load(self, vector: Any, *index: Any) -> Any:
        address = self.builder.bitcast(self.address(index), vector.as_pointer())
        return self.builder.load(address, align=4)

    def store(self, value: Any, *index: Any) -> None:
        address = self.builder.bitcast(self.address(index), value.type.as_pointer())
        self.builder.store(value, address, align=4)

    def address(self, index: Any) -> Any:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.array, index
        )


def _arguments(context: Any, builder: Any, kinds: Any, args: Any) -> list[Any]:
    return [
        _Array(context, builder, kind, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(kinds, args, strict=True)
    ]


@intrinsic
def read(_: Any, table: Any, row: Any, head: Any, column: Any) -> Any:
    """The vector that starts at ``table[row, head, column]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table, *index = _arguments(context, builder, signature.args, args)
        return table.load(_VECTOR.llvm, *index)

    return _VECTOR(table, *[types.int64] * 3), emit


@intrinsic
def write(_: Any, table: Any, row: Any, head: Any, column: Any, vector: Any) -> Any:
    """Overwrites the vector that starts at ``table[row, head, column]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, *index, vector = _arguments(context, builder, signature.args, args)
        table.store(vector, *index)

    return types.void(table, *[types.int64] * 3, _VECTOR), emit


@intrinsic
def prefetch(_: Any, table: Any, row: Any, head: Any, column: Any) -> Any:
    """Asks the CPU to bring ``table[row, head, column]`` into its cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, *index = _arguments(context, builder, signature.args, args)
        line = builder.bitcast(table.address(index), cgutils.voidptr_t)
        read, keep, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [line.type, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, 'llvm.prefetch.p0')
        builder.call(call, [line, read, keep, data])

    return types.void(table, *[types.int64] * 3), emit


def _block_of(lanes: int) -> Any:
    """Defines a step of :func:`multiply` that keeps its sums in registers."""
    vector = ir.VectorType(ir.FloatType(), lanes)
    lane_zero = ir.VectorType(ir.IntType(32), lanes)(None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (out, out_rows), (a, a_rows), (b, b_rows) = (
            _arguments(context, builder, kinds, cgutils.unpack_tuple(builder, pair))
            for kinds, pair in zip(signature.args[:3], args, strict=False)
        )
        first, column, add = args[3:]
        # Places past the end repeat the last row, and so store the same sum again.
        last = builder.sub(out_rows.length, _INDEX(1))
        places = [builder.add(first, _INDEX(step)) for step in range(BLOCK_ROWS)]
        places = [
            builder.select(builder.icmp_signed('<', place, last), place, last)
            for place in places
        ]
        sources = [a_rows.item(place) for place in places]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in places]
        with cgutils.for_range(builder, b_rows.length) as loop:
            right = b.load(vector, b_rows.item(loop.index), column)
            for source, total in zip(sources, totals, strict=True):
                left = a.item(source, loop.index)
                left = builder.insert_element(vector(None), left, _INDEX(0))
                left = builder.shuffle_vector(left, left, lane_zero)
                term = builder.fmul(left, right, flags=['contract'])
                term = builder.fadd(term, builder.load(total), flags=['contract'])
                builder.store(term, total)
        targets = [out_rows.item(place) for place in places]
        with builder.if_then(add):
            for target, total in zip(targets, totals, strict=True):
                before = out.load(vector, target, column)
                builder.store(builder.fadd(builder.load(total), before), total)
        for target, total in zip(targets, totals, strict=True):
            out.store(builder.load(total), target, column)

    @intrinsic
    def block(
        _: Any, out: Any, a: Any, b: Any, first: Any, column: Any, add: Any
    ) -> Any:
        return types.void(out, a, b, types.int64, types.int64, types.boolean), emit

    return block


_narrow_block, _wide_block = _block_of(LANES), _block_of(2 * LANES)


@kernel
def multiply(out: Rows, a: Rows, b: Rows, columns: int, add: bool) -> None:
    """Writes or adds ``a @ b`` to the leading columns of ``out``, whose rows differ.

    Only ``a`` may have gaps between its columns. Those that ``b`` has no row for are
    left out.
    """
    for first in range(0, len(out[1]), BLOCK_ROWS):
        for column in range(0, columns - LANES, 2 * LANES):
            _wide_block(out, a, b, first, column, add)
        if columns % (2 * LANES):
            _narrow_block(out, a, b, first, columns - LANES, add)


@kernel
def product(out: Floats, a: Floats, b: Floats, bias: Floats) -> None:
    """``out = a @ b + bias``."""
    depth, width = b.shape
    for first in range(0, len(a), PIECE[0]):
        rows = np.arange(first, min(first + PIECE[0], len(a)))
        for row in rows:
            for column in range(width):
                out[row, column] = bias[column]
        for j in range(0, width, PIECE[2]):
            target, right = (out[:, j:], rows), b[:, j:]
            for k in range(0, depth, PIECE[1]):
                terms = np.arange(k, min(k + PIECE[1], depth))
                left = a[0:, k:], rows
                multiply(target, left, (right, terms), min(PIECE[2], width - j), True)


@kernel
def new_tile(rows: int, heads: int, width: int) -> Floats:
    """An array of zeros in which no vector straddles two cache lines."""
    size = rows * heads * width
    memory = np.zeros(size + LANES, np.float32)
    start = LANES - np.int64(memory.ctypes.data) // 4 % LANES
    return memory[start : start + size].reshape(rows, heads, width)
