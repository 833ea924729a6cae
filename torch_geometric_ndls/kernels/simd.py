"""A vector type for kernels, so that one row of a tile stays in registers.

numba keeps arrays in memory and cannot see that a tile's width is constant. These
intrinsics use LLVM's portable vectors, which each CPU splits into what it has:
AVX-512, AVX2, SSE or NEON. The width travels in the type of ``lanes``, a tuple of
one zero per column. Nothing here checks bounds or wraps negative indices.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    models,
    register_model,
    type_callable,
)

from .jit import intrinsic
from .memory import CACHE_LINE

INT32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of ``count`` floats. It has ``+``, ``-`` and ``*``."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        element = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(element, count)
        self.itemsize = dtype.bitwidth // 8
        self.suffix = f'v{count}f{dtype.bitwidth}'
        super().__init__(f'Vector({dtype}, {count})')


register_model(Vector)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm)
)


def _vector_type(arguments: Any) -> Vector | None:
    for kind in arguments:
        if isinstance(kind, Vector):
            return kind
        if isinstance(kind, types.UniTuple):
            return Vector(kind.dtype, kind.count)
    return None


class _Call:
    """One call of an intrinsic, while its instructions are being written."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.args = signature.args, args
        self.type: Any = _vector_type(signature.args)

    def vector(self, position: int) -> Any:
        """An argument as a vector; a number is repeated in every lane."""
        value, kind = self.args[position], self.types[position]
        if isinstance(kind, Vector):
            return value
        value = self.context.cast(self.builder, value, kind, self.type.dtype)
        first = self.builder.insert_element(self.type.llvm(None), value, INT32(0))
        lane_zero = ir.VectorType(INT32, self.type.count)(None)
        return self.builder.shuffle_vector(first, first, lane_zero)

    def address(self) -> Any:
        """Where ``array[row]`` starts, these being the first two arguments."""
        builder, kind = self.builder, self.types[0]
        array = self.context.make_array(kind)(self.context, builder, self.args[0])
        row = self.context.cast(builder, self.args[1], self.types[1], types.intp)
        if kind.ndim == 1:
            return builder.gep(array.data, [row])
        offset = builder.mul(row, builder.extract_value(array.strides, 0))
        pointer = self.type.llvm.as_pointer()
        return cgutils.pointer_add(builder, array.data, offset, pointer)

    def llvm(self, name: str, result: Any, *args: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, args, **options)

    def math(self, name: str, *args: Any) -> Any:
        return self.llvm(f'llvm.{name}.{self.type.suffix}', self.type.llvm, *args)

    def pick(self, comparison: str) -> Any:
        a, b = self.args
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), a, b)


def _define(result: Any, emit: Callable[[_Call], Any], *arguments: Any) -> Any:
    return result(*arguments), lambda *call: emit(_Call(*call))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, Vector) else None)

    def lower(*args: Any) -> Any:
        call = _Call(*args)
        return getattr(call.builder, instruction)(call.vector(0), call.vector(1))

    lower_builtin(function, Vector, Vector)(lower)
    lower_builtin(function, Vector, types.Number)(lower)


_define_operator(operator.add, 'fadd')
_define_operator(operator.sub, 'fsub')
_define_operator(operator.mul, 'fmul')


@intrinsic
def at(_: Any, array: Any, position: Any) -> Any:
    """``array[position]`` of a contiguous vector."""
    return _define(array.dtype, lambda c: c.builder.load(c.address()), array, position)


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """A vector of zeros."""
    return _define(_vector_type([lanes]), lambda c: c.type.llvm(None), lanes)


@intrinsic
def load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """The start of a row, whose columns must be adjacent in memory."""

    def emit(call: _Call) -> Any:
        return call.builder.load(call.address(), align=call.type.itemsize)

    return _define(_vector_type([lanes]), emit, matrix, row, lanes)


@intrinsic
def store(_: Any, matrix: Any, row: Any, value: Any) -> Any:
    """Overwrites the start of a row."""

    def emit(call: _Call) -> None:
        call.builder.store(call.vector(2), call.address(), align=call.type.itemsize)

    return _define(types.void, emit, matrix, row, value)


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Asks the CPU to bring the start of a row into its cache."""

    def emit(call: _Call) -> None:
        start, read, keep, data = call.address(), INT32(0), INT32(3), INT32(1)
        for offset in range(0, call.type.count * call.type.itemsize, CACHE_LINE):
            line = cgutils.pointer_add(call.builder, start, offset, cgutils.voidptr_t)
            call.llvm('llvm.prefetch.p0', ir.VoidType(), line, read, keep, data)

    return _define(types.void, emit, matrix, row, lanes)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""

    def emit(call: _Call) -> Any:
        return call.math('fmuladd', *map(call.vector, range(3)))

    return _define(a, emit, a, b, c)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    """The magnitude of each lane."""
    return _define(a, lambda c: c.math('fabs', c.vector(0)), a)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser value in each lane."""
    return _define(a, lambda c: c.pick('<'), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater value in each lane."""
    return _define(a, lambda c: c.pick('>'), a, b)


@intrinsic
def flush(_: Any, a: Any) -> Any:
    """Zeroes the lanes that are close to denormal, on which CPUs are slow."""

    def emit(call: _Call) -> Any:
        tiny = a.llvm([1e-30 if a.itemsize == 4 else 1e-300] * a.count)
        is_tiny = call.builder.fcmp_ordered('<', call.math('fabs', *call.args), tiny)
        return call.builder.select(is_tiny, a.llvm(None), *call.args)

    return _define(a, emit, a)


@intrinsic
def lane_sum(_: Any, a: Any) -> Any:
    """The sum of all lanes."""

    def emit(call: _Call) -> Any:
        name, element = f'llvm.vector.reduce.fadd.{a.suffix}', a.llvm.element
        return call.llvm(name, element, element(0), *call.args, fastmath=('reassoc',))

    return _define(a.dtype, emit, a)
