"""Sixteen-lane vectors for numba. LLVM splits them to suit AVX2, AVX-512 or NEON.

`+`, `-`, `*`, `/`, `&` and comparisons work lane by lane, and never fuse. A comparison gives its lanes as the
bits of an integer. Offsets count elements from the start of a C-contiguous array of any shape.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpuclust._ops.cpu.numba_internals import array_struct, declare_function

LANES = 16
ALL_LANES = (1 << LANES) - 1
LANE_NUMBERS = np.arange(LANES, dtype=np.int32)

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


class Emitter:
    """Vector operations as LLVM instructions."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def data(self, array_type: Any, array: Any) -> Any:
        return array_struct(array_type)(self.context, self.builder, array).data

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [offset if isinstance(offset, ir.Value) else _I64(offset)])

    def vector_at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.at(pointer, offset), ir.VectorType(pointer.type.pointee, LANES).as_pointer())

    def load(self, pointer: Any, offset: Any) -> Any:
        return self.builder.load(self.vector_at(pointer, offset), align=1)

    def splat(self, value: Any) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
        return self.shuffle(first, first, [0] * LANES)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_I32, LANES)(lanes))

    def mask(self, bits: Any) -> Any:
        return self.builder.bitcast(self.builder.trunc(bits, ir.IntType(LANES)), _MASK)

    def first_lanes(self, count: Any) -> Any:
        lanes = ir.VectorType(_I32, LANES)(list(range(LANES)))
        return self.compare("<", lanes, self.splat(self.builder.trunc(count, _I32)))

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        is_integer = isinstance(a.type.element, ir.IntType)
        return (self.builder.icmp_signed if is_integer else self.builder.fcmp_ordered)(relation, a, b)

    def lesser(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare("<", a, b), a, b)

    def greater(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare(">", a, b), a, b)

    def convert(self, value: Any, wanted: Any) -> Any:
        if value.type == wanted:
            return value
        return (self.builder.fpext if "double" in str(wanted) else self.builder.fptrunc)(value, wanted)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(declare_function(self.builder.module, kind, name), args)

    def math(self, name: str, *args: Any) -> Any:
        return self.call(f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)

    def fold(self, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
        for distance in (8, 4, 2, 1):
            vector = combine(vector, self.shuffle(vector, vector, [lane ^ distance for lane in range(LANES)]))
        return self.builder.extract_element(vector, _I32(0))


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def emitting(body: Callable[..., Any]) -> Callable[..., Any]:
    """Make numba's code generator from `body(emitter, *arguments)`. Arrays arrive as pointers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = Emitter(context, builder)
        pairs = zip(signature.args, args, strict=True)
        result = body(emitter, *(emitter.data(kind, x) if isinstance(kind, types.Array) else x for kind, x in pairs))
        return context.get_dummy_value() if signature.return_type == types.void else result

    return generate


def _define_operator(symbol: Any, result: Callable[[Vector], Any], body: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: result(a) if isinstance(a, Vector) and a == b else None)
    lower_builtin(symbol, Vector, Vector)(emitting(body))


def _arithmetic(name: str) -> Callable[..., Any]:
    def body(e: Emitter, a: Any, b: Any) -> Any:
        return getattr(e.builder, name if isinstance(a.type.element, ir.IntType) else f"f{name}")(a, b)

    return body


def _comparison(relation: str) -> Callable[..., Any]:
    return lambda e, a, b: e.builder.zext(e.builder.bitcast(e.compare(relation, a, b), ir.IntType(LANES)), _I64)


for _symbol in (operator.add, operator.sub, operator.mul, operator.and_):
    _define_operator(_symbol, lambda vector: vector, _arithmetic(_symbol.__name__))
_define_operator(operator.truediv, lambda vector: vector, _arithmetic("div"))
for _symbol, _relation in {operator.lt: "<", operator.gt: ">", operator.le: "<=", operator.eq: "=="}.items():
    _define_operator(_symbol, lambda _: types.int64, _comparison(_relation))


# A float times a float64 vector, so that the functions of `exact.py` take vectors as they take numbers.
type_callable(operator.mul)(lambda _: lambda a, b: b if a == types.float64 and b == Vector(a) else None)
lower_builtin(operator.mul, types.float64, Vector)(emitting(lambda e, a, b: e.builder.fmul(e.splat(a), b)))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    return Vector(array.dtype)(array, types.int64), emitting(Emitter.load)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros after them. Touches no memory past those lanes."""

    def body(e: Emitter, pointer: Any, offset: Any, count: Any) -> Any:
        address = e.vector_at(pointer, offset)
        kind = address.type.pointee
        return e.call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, address, _I32(1), e.first_lanes(count), kind(None))

    return Vector(array.dtype)(array, types.int64, types.int64), emitting(body)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def body(e: Emitter, pointer: Any, offset: Any, vector: Any) -> None:
        address = e.vector_at(pointer, offset)
        e.builder.store(e.convert(vector, address.type.pointee), address, align=1)

    return types.void(array, types.int64, vector), emitting(body)


@intrinsic
def store_first(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Store the first `count` lanes. Touches no memory past them."""

    def body(e: Emitter, pointer: Any, offset: Any, vector: Any, count: Any) -> None:
        address = e.vector_at(pointer, offset)
        kind = address.type.pointee
        arguments = e.convert(vector, kind), address, _I32(1), e.first_lanes(count)
        e.call(f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), *arguments)

    return types.void(array, types.int64, vector, types.int64), emitting(body)


@intrinsic
def gather(_: Any, array: Any, offsets: Any) -> Any:
    def body(e: Emitter, pointer: Any, offsets: Any) -> Any:
        result = ir.VectorType(pointer.type.pointee, LANES)(None)
        for lane in map(_I32, range(LANES)):
            offset = e.builder.zext(e.builder.extract_element(offsets, lane), _I64)
            result = e.builder.insert_element(result, e.builder.load(e.at(pointer, offset)), lane)
        return result

    return Vector(array.dtype)(array, offsets), emitting(body)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    def body(e: Emitter, pointer: Any, offset: Any) -> None:
        address = e.builder.bitcast(e.at(pointer, offset), ir.IntType(8).as_pointer())
        e.call("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.int64), emitting(body)


def _splat_of(dtype: Any) -> Any:
    return intrinsic(lambda _, value: (Vector(dtype)(dtype), emitting(Emitter.splat)))


def _conversion_to(dtype: Any, element: Any) -> Any:
    body = emitting(lambda e, vector: e.convert(vector, ir.VectorType(element, LANES)))
    return intrinsic(lambda _, vector: (Vector(dtype)(vector), body))


floats, doubles, ints = _splat_of(types.float32), _splat_of(types.float64), _splat_of(types.int32)
narrow, widen = _conversion_to(types.float32, ir.FloatType()), _conversion_to(types.float64, ir.DoubleType())


@intrinsic
def splat_like(_: Any, array: Any, value: Any) -> Any:
    return Vector(array.dtype)(array, array.dtype), emitting(lambda e, _, value: e.splat(value))


@intrinsic
def narrow_like(_: Any, array: Any, vector: Any) -> Any:
    body = emitting(lambda e, pointer, vector: e.convert(vector, ir.VectorType(pointer.type.pointee, LANES)))
    return Vector(array.dtype)(array, vector), body


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, types.int64), emitting(lambda e, vector, lane: e.builder.extract_element(vector, lane))


@intrinsic
def compare_and_swap(_: Any, array: Any, offset: Any, expected: Any, new: Any) -> Any:
    """Atomically write `new` if the element is `expected`. Returns whether it was."""

    def body(e: Emitter, pointer: Any, offset: Any, expected: Any, new: Any) -> Any:
        return e.builder.extract_value(e.builder.cmpxchg(e.at(pointer, offset), expected, new, "seq_cst"), 1)

    return types.boolean(array, types.int64, array.dtype, array.dtype), emitting(body)


@intrinsic
def select(_: Any, bits: Any, a: Any, b: Any) -> Any:
    return a(types.int64, a, a), emitting(lambda e, bits, a, b: e.builder.select(e.mask(bits), a, b))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Gives b where either is NaN, as does `maximum`."""
    return a(a, a), emitting(Emitter.lesser)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), emitting(Emitter.greater)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), emitting(lambda e, *args: e.math("fmuladd", *args))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return a(a), emitting(lambda e, a: e.math("sqrt", a))


@intrinsic
def shift_right(_: Any, a: Any, places: Any) -> Any:
    return a(a, types.int32), emitting(lambda e, a, places: e.builder.ashr(a, e.splat(places)))


@intrinsic
def least(_: Any, a: Any) -> Any:
    return a.dtype(a), emitting(lambda e, a: e.fold(e.lesser, a))


@intrinsic
def total(_: Any, a: Any) -> Any:
    return a.dtype(a), emitting(lambda e, a: e.fold(e.builder.fadd, a))


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), emitting(lambda e, bits: e.builder.ctpop(bits))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), emitting(lambda e, bits: e.builder.cttz(bits, ir.IntType(1)(0)))
