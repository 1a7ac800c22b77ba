"""Explicit vectors for numba, as LLVM's portable vector type.

LLVM splits a vector over as many registers as it needs, so one kernel serves every processor.
Arithmetic operators work lane by lane, on two vectors or on a vector and a number. Nothing is
reassociated, so a result depends on its operands alone. Indices are not checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nmtkit.kernels.compiler import inline

LANES = 16
INT32 = ir.IntType(32)
# GELU's tanh form is x * sigmoid(a * x**3 + b * x), with these for a and b.
GELU_POLYNOMIAL = 0.0713548162726, 1.5957691216057


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Emit a choice of lanes from two vectors laid end to end."""
    mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def by_register(builder: Any, emit: Callable[..., Any], lanes: int, vectors: Sequence[Any]) -> Any:
    """Emit an instruction that takes only `lanes` lanes, for each part of wider vectors."""
    registers = [
        emit(builder, *(shuffle(builder, v, v, range(first, first + lanes)) for v in vectors))
        for first in range(0, vectors[0].type.count, lanes)
    ]
    while len(registers) > 1:
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return registers[0]


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of array[index], which are a call's first two arguments."""
    array_type, index_type = signature.args[:2]
    array, index = arguments[:2]
    if isinstance(index_type, types.BaseTuple):
        indices = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True)
    else:
        indices = zip([index], [index_type], strict=True)
    offsets = [context.cast(builder, value, kind, types.intp) for value, kind in indices]
    fields = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, fields, offsets)


@intrinsic(prefer_literal=True)
def load_lanes(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` (a constant) adjacent elements, from array[index] on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), emit


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    signature, emit = load_lanes._defn(typing_context, array, index, types.literal(LANES))
    return signature.return_type(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, signature, arguments)
        value = arguments[2]
        builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)

    return (types.void(array, index, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching array[index], which may lie out of bounds, into the second-level cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, signature, arguments)
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return types.void(array, index), emit


@intrinsic
def touch(_: Any, array: Any, index: Any) -> Any:
    """Read array[index] for the sake of caching it. A processor may drop a mere prefetch."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.load_atomic(
            address(context, builder, signature, arguments), "monotonic", array.dtype.bitwidth // 8
        )

    return types.void(array, index), emit


@intrinsic(prefer_literal=True)
def splat_lanes(_: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, arguments[0], signature.return_type.lanes)

    return Vector(value, lanes.literal_value)(value, lanes), emit


@inline
def splat(value: float) -> Any:
    return splat_lanes(np.float32(value), LANES)


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Like astype, between float32 and integers; floats round to the nearest integer."""
    result = Vector(dtype.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, wanted = arguments[0], context.get_value_type(result)
        if result.dtype == types.float32:
            return builder.sitofp(value, wanted)
        if vector.dtype == types.float32:
            return builder.fptosi(_lanewise(builder, "rint", value), wanted)
        if result.dtype.bitwidth < vector.dtype.bitwidth:
            return builder.trunc(value, wanted)
        return (builder.sext if vector.dtype.signed else builder.zext)(value, wanted)

    return result(vector, dtype), emit


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Like view: the same bits as another type."""
    result = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def from_half(_: Any, bits: Any) -> Any:
    """float16, which numba can only hold as uint16, to float32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = builder.bitcast(arguments[0], ir.VectorType(ir.HalfType(), bits.lanes))
        return builder.fpext(half, ir.VectorType(ir.FloatType(), bits.lanes))

    return Vector(types.float32, bits.lanes)(bits), emit


@intrinsic
def to_half(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = builder.fptrunc(arguments[0], ir.VectorType(ir.HalfType(), vector.lanes))
        return builder.bitcast(half, ir.VectorType(ir.IntType(16), vector.lanes))

    return Vector(types.uint16, vector.lanes)(vector), emit


def _lanewise(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    return call(builder, f"llvm.{name}.v{vector.count}f32", vector, *operands)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


def _emit_lanewise(on_floats: Any, on_integers: Any = None) -> Any:
    """A code generator for an operation on vectors, to whose type numbers are broadcast."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        operands = [
            value
            if isinstance(kind, Vector)
            else broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return (on_floats if vector.dtype == types.float32 else on_integers)(builder, *operands)

    return emit


def _common_vector(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(operators: Sequence[Any], on_floats: Any, on_integers: Any = None) -> None:
    emit = _emit_lanewise(on_floats, on_integers)
    for each in operators:
        type_callable(each)(lambda _: lambda first, second: _common_vector(first, second))
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(each, *operands)(emit)


_define([operator.add, operator.iadd], ir.IRBuilder.fadd, ir.IRBuilder.add)
_define([operator.sub, operator.isub], ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define([operator.mul, operator.imul], ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define([operator.truediv], ir.IRBuilder.fdiv)
_define([operator.lshift], None, ir.IRBuilder.shl)
_define([operator.rshift], None, ir.IRBuilder.lshr)
_define([operator.and_], None, ir.IRBuilder.and_)
_define([operator.xor, operator.ixor], None, ir.IRBuilder.xor)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    return first(first, second), _emit_lanewise(_larger)


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    return first(first, second), _emit_lanewise(_smaller)


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return vector(vector), _emit_lanewise(lambda builder, x: _lanewise(builder, "fabs", x))


@intrinsic
def fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first * second + addend."""
    emit = _emit_lanewise(lambda builder, *operands: _lanewise(builder, "fmuladd", *operands))
    return first(first, second, addend), emit


@intrinsic(prefer_literal=True)
def swap(_: Any, vector: Any, distance: Any) -> Any:
    """Exchange each lane with the one `distance` (a constant power of two) away."""
    lanes = [lane ^ distance.literal_value for lane in range(vector.lanes)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return shuffle(builder, arguments[0], arguments[0], lanes)

    return vector(vector, distance), emit


def _emit_reduction(combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        while (count := value.type.count) > 1:
            low = shuffle(builder, value, value, range(count // 2))
            value = combine(builder, low, shuffle(builder, value, value, range(count // 2, count)))
        return builder.extract_element(value, INT32(0))

    return emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    add = ir.IRBuilder.fadd if vector.dtype == types.float32 else ir.IRBuilder.add
    return vector.dtype(vector), _emit_reduction(add)


@intrinsic
def max_lanes(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _emit_reduction(_larger)


@intrinsic
def any_above(_: Any, vector: Any, bound: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limit = context.cast(builder, arguments[1], bound, types.float32)
        above = builder.fcmp_ordered(">", arguments[0], broadcast(builder, limit, vector.lanes))
        bits = ir.IntType(vector.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(above, bits), bits(0))

    return types.boolean(vector, bound), emit


@intrinsic
def unzip(_: Any, first: Any, second: Any) -> Any:
    """The even lanes, and the odd lanes, of two vectors laid end to end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        halves = [shuffle(builder, left, right, range(at, 2 * first.lanes, 2)) for at in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(first, 2)(first, second), emit


@inline
def aligned(rows: int, columns: int, dtype: Any) -> Any:
    """An empty matrix of 32-bit values that starts on a cache line."""
    room = np.empty(rows * columns + LANES, dtype)
    skip = (-np.int64(room.ctypes.data) & 63) // 4
    return room[skip : skip + rows * columns].reshape(rows, columns)


@inline
def aligned_zeros(rows: int, columns: int) -> Any:
    zeros = aligned(rows, columns, np.float32)
    zeros[:] = 0
    return zeros


@inline
def accumulate(total: Any, index: Any, vector: Any) -> None:
    store(total, index, load(total, index) + vector)


@inline
def exp(x: Any) -> Any:
    """To a relative error of 4e-6, with the argument clipped to ±87."""
    power = minimum(maximum(x, -87.0), 87.0) * 1.4426950408889634
    # Adding 1.5 * 2**23 rounds to a whole number and leaves it in the low bits.
    shifted = power + 12582912.0
    t = (power - (shifted - 12582912.0)) * 0.6931471805599453
    series = fma(fma(fma(fma(fma(t, 1 / 120, 1 / 24), t, 1 / 6), t, 0.5), t, 1.0), t, 1.0)
    exponent = reinterpret(shifted, np.int32) << 23
    return reinterpret(reinterpret(series, np.int32) + exponent, np.float32)


@inline
def activation_divisor(x: Any, gelu: bool) -> Any:
    """Swish, or the tanh form of GELU, is x divided by this: one over a sigmoid."""
    logit = x * fma(x * x, GELU_POLYNOMIAL[0], GELU_POLYNOMIAL[1]) if gelu else x
    return 1.0 + exp(0.0 - logit)
