"""Vector arithmetic on small float32 matrices, for the attention kernels.

A head is only a few vectors wide. Plain loops of that length spend their time on
set-up and remainders, so these intrinsics take matrices whose width is a multiple of
``LANES`` and emit LLVM's portable vectors. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from .jit import kernel

Floats = NDArray[np.float32]

LANES = 16
BLOCK_ROWS = 8  # Enough independent sums to hide the latency of a multiply-add.

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(64)


class _Matrix:
    """Writes the instructions that read and update one matrix."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.width = builder.extract_value(self.array.shape, 1)

    def address(self, row: Any, column: Any) -> Any:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.array, [row, column]
        )

    def load(self, row: Any, column: Any) -> Any:
        return self.builder.load(self._vector_address(row, column), align=4)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        self.builder.store(vector, self._vector_address(row, column), align=4)

    def _vector_address(self, row: Any, column: Any) -> Any:
        return self.builder.bitcast(self.address(row, column), _VECTOR.as_pointer())


def _arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        _Matrix(context, builder, kind, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    lane_zero = ir.VectorType(ir.IntType(32), LANES)(None)
    return builder.shuffle_vector(first, first, lane_zero)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    flags = ['contract']
    return builder.fadd(builder.fmul(a, b, flags=flags), c, flags=flags)


def _columns(builder: Any, a: _Matrix, b: _Matrix) -> Any:
    """A loop over the vectors of the narrower of two matrices."""
    width = builder.select(builder.icmp_signed('<', a.width, b.width), a.width, b.width)
    return cgutils.for_range_slice(builder, _INDEX(0), width, _INDEX(LANES))


@intrinsic
def dot(_: Any, a: Any, i: Any, offset: Any, b: Any, j: Any) -> Any:
    """The product of ``a[i, offset:]`` and ``b[j]``, over the narrower matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, i, offset, b, j = _arguments(context, builder, signature, args)
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        with _columns(builder, a, b) as (column, _):
            left, right = a.load(i, builder.add(column, offset)), b.load(j, column)
            updated = _multiply_add(builder, left, right, builder.load(total))
            builder.store(updated, total)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        name = f'llvm.vector.reduce.fadd.v{LANES}f32'
        add_lanes = cgutils.get_or_insert_function(builder.module, kind, name)
        terms = [ir.FloatType()(-0.0), builder.load(total)]
        return builder.call(add_lanes, terms, fastmath=['reassoc'])

    return types.float32(a, types.int64, types.int64, b, types.int64), emit


@intrinsic
def add_row(_: Any, a: Any, i: Any, offset: Any, b: Any, j: Any, scale: Any) -> Any:
    """``a[i, offset:] += scale * b[j]``, over the narrower matrix."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, i, offset, b, j, scale = _arguments(context, builder, signature, args)
        scale = _repeat(builder, scale)
        with _columns(builder, a, b) as (column, _):
            target = builder.add(column, offset)
            total = _multiply_add(builder, scale, b.load(j, column), a.load(i, target))
            a.store(i, target, total)

    index = types.int64
    return types.void(a, index, index, b, index, types.float32), emit


@intrinsic
def _add_block(_: Any, out: Any, a: Any, b: Any, i: Any, j: Any, depth: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, a, b, i, j, depth = _arguments(context, builder, signature, args)
        rows = [builder.add(i, _INDEX(step)) for step in range(BLOCK_ROWS)]
        totals = [cgutils.alloca_once_value(builder, out.load(row, j)) for row in rows]
        with cgutils.for_range(builder, depth) as loop:
            right = b.load(loop.index, j)
            for row, total in zip(rows, totals, strict=True):
                left = _repeat(builder, builder.load(a.address(row, loop.index)))
                updated = _multiply_add(builder, left, right, builder.load(total))
                builder.store(updated, total)
        for row, total in zip(rows, totals, strict=True):
            out.store(row, j, builder.load(total))

    return types.void(out, a, b, types.int64, types.int64, types.int64), emit


@kernel
def add_product(out: Floats, a: Floats, b: Floats, rows: int, depth: int) -> None:
    """``out[:rows] += a[:rows, :depth] @ b[:depth]``, in whole blocks of rows."""
    for i in range(0, rows, BLOCK_ROWS):
        for j in range(0, out.shape[1], LANES):
            _add_block(out, a, b, i, j, depth)


@kernel
def new_tile(rows: int, width: int) -> Floats:
    """A matrix of zeros in which no vector straddles two cache lines."""
    memory = np.zeros(rows * width + LANES, np.float32)
    start = LANES - np.int64(memory.ctypes.data) // 4 % LANES
    return memory[start : start + rows * width].reshape(rows, width)


@kernel
def clear(tile: Floats, rows: int) -> None:
    """``tile[:rows] = 0``, in whole blocks of rows."""
    entries = tile.reshape(-1)
    for entry in range(-(-rows // BLOCK_ROWS) * BLOCK_ROWS * tile.shape[1]):
        entries[entry] = 0
