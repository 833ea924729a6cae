"""A vector type for kernels, so that part of a row stays in registers.

numba keeps arrays in memory and cannot see that a width is constant. These intrinsics
use LLVM's portable vectors, which each CPU splits into what it has: AVX-512, AVX2, SSE
or NEON. The width travels in the type of ``lanes``, a tuple of one zero per column.

An ``index`` is a number or a tuple, and the axes that it leaves out start at 0.
Nothing here checks bounds or wraps negative indices.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from .jit import inline, intrinsic

Array = NDArray[Any]
Lanes = tuple[Any, ...]

CACHE_LINE = 64
INT32 = ir.IntType(32)


class Vector(types.Type):
    """The numba type of ``count`` floats. It has ``+``, ``-``, ``*`` and ``/``."""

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


def _vector_type(*arguments: Any) -> Vector | None:
    for kind in arguments:
        if isinstance(kind, Vector):
            return kind
        if isinstance(kind, types.UniTuple) and isinstance(kind.dtype, types.Float):
            return Vector(kind.dtype, kind.count)
    return None


class _Call:
    """One call of an intrinsic, while its instructions are being written."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.args = signature.args, args
        self.type: Any = _vector_type(*signature.args)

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
        """Where ``array[index]`` starts, these being the first two arguments."""
        context, builder, kind = self.context, self.builder, self.types[0]
        array = context.make_array(kind)(context, builder, self.args[0])
        kinds, values = self.types[1:2], self.args[1:2]
        if isinstance(kinds[0], types.BaseTuple):
            kinds, values = kinds[0], cgutils.unpack_tuple(builder, values[0])
        index = [cgutils.intp_t(0)] * kind.ndim
        for axis, value in enumerate(values):
            index[axis] = context.cast(builder, value, kinds[axis], types.intp)
        item = cgutils.get_item_pointer(context, builder, kind, array, index)
        return builder.bitcast(item, self.type.llvm.as_pointer()) if self.type else item

    def llvm(self, name: str, result: Any, *args: Any, **options: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, args, **options)

    def math(self, name: str, *args: Any) -> Any:
        return self.llvm(f'llvm.{name}.{self.type.suffix}', self.type.llvm, *args)

    def pick(self, comparison: str, a: Any, b: Any, yes: Any, no: Any) -> Any:
        holds = self.builder.fcmp_ordered(comparison, a, b)
        return self.builder.select(holds, yes, no)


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
_define_operator(operator.truediv, 'fdiv')


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """The number ``array[index]``."""
    return _define(array.dtype, lambda c: c.builder.load(c.address()), array, index)


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """A vector of zeros."""
    return _define(_vector_type(lanes), lambda c: c.type.llvm(None), lanes)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The vector that starts at ``array[index]``. Columns must be adjacent."""

    def emit(call: _Call) -> Any:
        return call.builder.load(call.address(), align=call.type.itemsize)

    return _define(_vector_type(lanes), emit, array, index, lanes)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrites the vector that starts at ``array[index]``."""

    def emit(call: _Call) -> None:
        call.builder.store(call.vector(2), call.address(), align=call.type.itemsize)

    return _define(types.void, emit, array, index, value)


@intrinsic
def prefetch(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Asks the CPU to bring the vector at ``array[index]`` into its cache."""

    def emit(call: _Call) -> None:
        start, read, keep, data = call.address(), INT32(0), INT32(3), INT32(1)
        for offset in range(0, call.type.count * call.type.itemsize, CACHE_LINE):
            line = cgutils.pointer_add(call.builder, start, offset, cgutils.voidptr_t)
            call.llvm('llvm.prefetch.p0', ir.VoidType(), line, read, keep, data)

    return _define(types.void, emit, array, index, lanes)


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
    """The lesser value in each lane, or ``b`` if one is NaN."""
    return _define(a, lambda c: c.pick('<', *c.args, *c.args), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater value in each lane, or ``b`` if one is NaN."""
    return _define(a, lambda c: c.pick('>', *c.args, *c.args), a, b)


@intrinsic
def if_at_most(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """``yes if a <= b else no`` in each lane. A NaN gives ``no``."""
    return _define(a, lambda c: c.pick('<=', *map(c.vector, range(4))), a, b, yes, no)


@intrinsic
def flush(_: Any, a: Any) -> Any:
    """Zeroes the lanes that are close to denormal, on which CPUs are slow."""

    def emit(call: _Call) -> Any:
        tiny = a.llvm([1e-30 if a.itemsize == 4 else 1e-300] * a.count)
        magnitude = call.math('fabs', *call.args)
        return call.pick('<=', magnitude, tiny, a.llvm(None), *call.args)

    return _define(a, emit, a)


@intrinsic
def lane_sum(_: Any, a: Any) -> Any:
    """The sum of all lanes, by adding the two halves until one lane is left."""

    def emit(call: _Call) -> Any:
        total, count = call.args[0], a.count
        while count := count // 2:
            picks = (list(range(first, first + count)) for first in (0, count))
            masks = map(ir.VectorType(INT32, count), picks)
            halves = (call.builder.shuffle_vector(total, total, m) for m in masks)
            total = call.builder.fadd(*halves)
        return call.builder.extract_element(total, INT32(0))

    return _define(a.dtype, emit, a)


@inline
def add_compensated(total: Any, lost: Any, term: Any) -> tuple[Any, Any]:
    """A step of Kahan's summation: the new total, and what rounding has lost."""
    term = term - lost
    updated = total + term
    return updated, (updated - total) - term
