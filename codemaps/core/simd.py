"""Vectors of numbers for kernels, where LLVM's own vectoriser fails: short rows, maxima, and searches.

A vector is `LANES` neighbours along the last axis of a C-contiguous array. Arithmetic and comparisons go lane by
lane, with another vector or a scalar. All of it is LLVM's portable vector code, so it runs on any CPU.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from codemaps.core.kernel import inlined

# numba keys its cache by these features too.
LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
# Each function below gets its arguments' types, and gives a signature and a function that builds the code.
intrinsic: Callable[..., Any] = extending.intrinsic
_INT, _LONG = ir.IntType(32), ir.IntType(64)
_FAST = ("contract", "reassoc", "nsz")


class Vector(types.Type):
    """numba's type for a vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")

    @property
    def llvm_name(self) -> str:
        return f"v{LANES}{'f' if self.dtype in types.real_domain else 'i'}{self.dtype.bitwidth}"


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


@intrinsic
def load(typing: Any, array: Any, *index: Any) -> Any:
    """The vector that starts at `index`. Lanes past the end of its row are not read, and hold 0."""
    vector = Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, whole, inside = _locate(context, builder, signature.args, values)
        zeros = context.get_value_type(vector)(None)
        result = cgutils.alloca_once(builder, zeros.type)
        with builder.if_else(whole, likely=True) as (then, otherwise):  # masks are slow on some CPUs
            with then:
                builder.store(builder.load(address, align=1), result)
            with otherwise:
                name = f"llvm.masked.load.{vector.llvm_name}.p0"
                builder.store(_call(builder, name, zeros.type, address, _INT(1), inside, zeros), result)
        return builder.load(result)

    return vector(array, _index_type(array, index)), build


@intrinsic
def load_whole(typing: Any, array: Any, *index: Any) -> Any:
    """As `load`, for a row that is known to have room for the vector."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_locate(context, builder, signature.args, values)[0], align=1)

    return Vector(array.dtype)(array, _index_type(array, index)), build


@intrinsic
def registers(typing: Any) -> Any:
    """Room for 16 vectors of float32, for `numba.carray`. They stay in registers if every index is a constant."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(context.get_value_type(Vector(types.float32)), 16))
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(), build


@intrinsic
def store(typing: Any, vector: Any, array: Any, *index: Any) -> Any:
    """Write the vector from `index` on. Lanes past the end of its row are dropped."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, whole, inside = _locate(context, builder, signature.args[1:], values[1:])
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(values[0], address, align=1)
            with otherwise:
                name = f"llvm.masked.store.{vector.llvm_name}.p0"
                _call(builder, name, ir.VoidType(), values[0], address, _INT(1), inside)

    return types.void(Vector(array.dtype), array, _index_type(array, index)), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return Vector(value)(value), lambda context, builder, signature, values: _spread(builder, values[0])


@intrinsic
def floats(typing: Any, vector: Any) -> Any:
    """Unsigned integers as float32."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.uitofp(values[0], context.get_value_type(signature.return_type))

    return Vector(types.float32)(vector), build


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes of floats."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero, name = values[0].type.element(0), f"llvm.vector.reduce.fadd.{vector.llvm_name}"
        return _call(builder, name, zero.type, zero, values[0], fastmath=_FAST)

    return vector.dtype(vector), build


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The maximum of the lanes of floats, none of which is NaN."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.{vector.llvm_name}"
        return _call(builder, name, values[0].type.element, values[0], fastmath=("nnan", "nsz"))

    return vector.dtype(vector), build


@intrinsic
def where(typing: Any, chosen: Any, first: Any, second: Any) -> Any:
    """As np.where, for the outcome of a comparison, a vector or scalar, and a vector."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], _as_vector(context, builder, values[1], first, second), values[2])

    return second(chosen, first, second), build


@intrinsic
def bits(typing: Any, chosen: Any) -> Any:
    """The outcome of a comparison as an int64, with lane 0 in its lowest bit."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), _LONG)

    return types.int64(chosen), build


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The position of the lowest set bit. `mask &= mask - 1` clears it."""
    return mask(mask), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.true_bit)


@inlined
def argmax(values: np.ndarray, count: int) -> np.uint64:
    """As values[:count].argmax(), for float32 where a vector's worth of -inf follows them."""
    peaks = splat(np.float32(-np.inf))
    for start in range(0, count, LANES):
        peaks = maximum(load_whole(values, start), peaks)
    peak = largest(peaks)
    for start in range(0, count, LANES):
        found = bits(load_whole(values, start) >= peak)
        if found:
            return np.uint64(start + lowest_bit(found))
    return np.uint64(0)


def _index_type(array: Any, index: tuple[Any, ...]) -> Any:
    if array.layout != "C" or len(index) != array.ndim:
        raise TypingError("a vector needs a C-contiguous array, and an index on each of its axes")
    return types.StarArgTuple(index)


def _locate(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any, Any]:
    """For an array and an index: the vector's address, whether it ends within its row, and which of its lanes do."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    left = builder.sub(builder.extract_value(array.shape, len(index) - 1), index[-1])
    lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
    return (
        builder.bitcast(first, context.get_value_type(Vector(kinds[0].dtype)).as_pointer()),
        builder.icmp_signed(">=", left, left.type(LANES)),
        builder.icmp_signed("<", lanes, _spread(builder, builder.trunc(left, _INT))),
    )


def _spread(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, LANES)(None))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if given == vector:
        return value
    return _spread(builder, context.cast(builder, value, given, vector.dtype))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    function = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), arguments, **options)


def _lanewise(function: Any, build: Callable[..., Any], result: Any = None) -> None:
    """Give `function` a meaning for two vectors, or for a vector and a scalar, which takes the vector's type."""

    @type_callable(function)
    def infer(typing: Any) -> Any:
        def typer(first: Any, second: Any) -> Vector | None:
            vectors = [each for each in dict.fromkeys((first, second)) if isinstance(each, Vector)]
            return Vector(result or vectors[0].dtype) if len(vectors) == 1 else None

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(each for each in signature.args if isinstance(each, Vector))
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, value, given, vector) for value, given in pairs))

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


def maximum(first: Any, second: Any) -> Any:
    """The larger of each pair of lanes, or the second if either is NaN."""
    raise NotImplementedError("only kernels have vectors")


# Floats have all of these, and integers only &, == and !=.
_lanewise(operator.and_, ir.IRBuilder.and_)
_lanewise(operator.add, partial(ir.IRBuilder.fadd, flags=_FAST))
_lanewise(operator.iadd, partial(ir.IRBuilder.fadd, flags=_FAST))
_lanewise(operator.sub, partial(ir.IRBuilder.fsub, flags=_FAST))
_lanewise(operator.mul, partial(ir.IRBuilder.fmul, flags=_FAST))
_lanewise(maximum, lambda builder, *pair: builder.select(builder.fcmp_ordered(">", *pair), *pair))
_lanewise(operator.lt, lambda builder, *pair: builder.fcmp_ordered("<", *pair), types.boolean)
_lanewise(operator.ge, lambda builder, *pair: builder.fcmp_ordered(">=", *pair), types.boolean)
_lanewise(operator.ne, lambda builder, *pair: builder.icmp_unsigned("!=", *pair), types.boolean)
_lanewise(operator.eq, lambda builder, *pair: builder.icmp_unsigned("==", *pair), types.boolean)
