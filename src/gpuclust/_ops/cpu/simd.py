"""Sixteen-lane vectors for numba. LLVM splits them to suit AVX2, AVX-512 or NEON.

`+`, `-`, `*`, `/`, `&` and comparisons work lane by lane, and are never fused. A comparison returns a *bit mask*: an
integer whose bit i is the result in lane i. Offsets count elements from the start of a C-contiguous array of any shape,
and are not checked.

The operations are numba intrinsics. Each is called at compile time with numba's typing context, `_`, and the types of
its arguments. It returns its signature and a function that emits its code. Kernels call it without the `_`. In the
functions that emit code, `e` is an `Emitter`.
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
ALL_LANES = (1 << LANES) - 1  # the bit mask that has every lane
LANE_NUMBERS = np.arange(LANES, dtype=np.int32)

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_UNALIGNED = _I32(1)  # the alignment, in bytes, that a masked load or store may assume


class Vector(types.Type):
    """The numba type of a vector with sixteen lanes of one dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells numba to hold a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


class Emitter:
    """Emits the LLVM instructions for vector operations. Its methods take and return LLVM values."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def data(self, array_type: Any, array: Any) -> Any:
        """Return the pointer to an array's first element."""
        return array_struct(array_type)(self.context, self.builder, array).data

    def at(self, pointer: Any, offset: Any) -> Any:
        """Return the pointer moved on by `offset` elements. The offset may also be a Python integer."""
        return self.builder.gep(pointer, [offset if isinstance(offset, ir.Value) else _I64(offset)])

    def vector_at(self, pointer: Any, offset: Any) -> Any:
        """Return a pointer to the vector that starts `offset` elements on."""
        return self.builder.bitcast(self.at(pointer, offset), ir.VectorType(pointer.type.pointee, LANES).as_pointer())

    def load(self, pointer: Any, offset: Any) -> Any:
        """Load the vector that starts `offset` elements on. It need not be aligned."""
        return self.builder.load(self.vector_at(pointer, offset), align=1)

    def splat(self, value: Any) -> Any:
        """Return a vector with this value in every lane."""
        first = self.builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _I32(0))
        return self.shuffle(first, first, [0] * LANES)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        """Return a vector of the chosen lanes, where those of a count from 0 and those of b from 16."""
        return self.builder.shuffle_vector(a, b, ir.VectorType(_I32, LANES)(lanes))

    def mask(self, bits: Any) -> Any:
        """Return a bit mask as a vector of booleans."""
        return self.builder.bitcast(self.builder.trunc(bits, ir.IntType(LANES)), _MASK)

    def first_lanes(self, count: Any) -> Any:
        """Return a vector of booleans that is true in the first `count` lanes."""
        lanes = ir.VectorType(_I32, LANES)(list(range(LANES)))
        return self.compare("<", lanes, self.splat(self.builder.trunc(count, _I32)))

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        """Compare two vectors, and return a vector of booleans. A comparison with NaN is false."""
        is_integer = isinstance(a.type.element, ir.IntType)
        return (self.builder.icmp_signed if is_integer else self.builder.fcmp_ordered)(relation, a, b)

    def lesser(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare("<", a, b), a, b)

    def greater(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare(">", a, b), a, b)

    def convert(self, value: Any, wanted: Any) -> Any:
        """Convert a float, or a vector of them, to the wanted type: float32 or float64."""
        if value.type == wanted:
            return value
        return (self.builder.fpext if "double" in str(wanted) else self.builder.fptrunc)(value, wanted)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        """Call the LLVM function of this name, whose return type is `result`."""
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(declare_function(self.builder.module, kind, name), args)

    def math(self, name: str, *args: Any) -> Any:
        """Call one of LLVM's lane-wise functions, such as "sqrt" or "fmuladd"."""
        return self.call(f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)

    def fold(self, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
        """Reduce a vector's lanes to one value, combining them in pairs in a fixed order."""
        for distance in (8, 4, 2, 1):
            vector = combine(vector, self.shuffle(vector, vector, [lane ^ distance for lane in range(LANES)]))
        return self.builder.extract_element(vector, _I32(0))


def _suffix(vector: Any) -> str:
    """Return a vector type as LLVM spells it in the names of its functions, such as "v16f32"."""
    return f"v{LANES}{vector.element.intrinsic_name}"


def emitting(body: Callable[..., Any]) -> Callable[..., Any]:
    """Return the code generator that numba expects of an intrinsic, made from `body(emitter, *arguments)`.

    The body receives each array as a pointer to its first element.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = Emitter(context, builder)
        arguments = [
            emitter.data(kind, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, args, strict=True)
        ]
        result = body(emitter, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    return generate


def _define_operator(symbol: Any, result: Callable[[Vector], Any], body: Callable[..., Any]) -> None:
    """Define a binary operator for two vectors of one type. `result` gives its type, and `body` emits its code."""

    def result_type(a: Any, b: Any) -> Any:
        return result(a) if isinstance(a, Vector) and a == b else None

    type_callable(symbol)(lambda _: result_type)
    lower_builtin(symbol, Vector, Vector)(emitting(body))


def _arithmetic(name: str) -> Callable[..., Any]:
    """Return a body that emits this LLVM instruction, such as "add", in its integer or its float form."""

    def body(e: Emitter, a: Any, b: Any) -> Any:
        instruction = name if isinstance(a.type.element, ir.IntType) else f"f{name}"
        return getattr(e.builder, instruction)(a, b)

    return body


def _comparison(relation: str) -> Callable[..., Any]:
    """Return a body that compares two vectors and gives a bit mask."""

    def body(e: Emitter, a: Any, b: Any) -> Any:
        bits = e.builder.bitcast(e.compare(relation, a, b), ir.IntType(LANES))
        return e.builder.zext(bits, _I64)

    return body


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
    """Return the sixteen elements that start at `offset`."""
    return Vector(array.dtype)(array, types.int64), emitting(Emitter.load)


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return `count` elements from `offset`, with zeros in any later lanes. No memory past them is touched."""

    def body(e: Emitter, pointer: Any, offset: Any, count: Any) -> Any:
        address = e.vector_at(pointer, offset)
        kind = address.type.pointee
        zeros = kind(None)
        return e.call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, address, _UNALIGNED, e.first_lanes(count), zeros)

    return Vector(array.dtype)(array, types.int64, types.int64), emitting(body)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Store a vector at `offset`. Floats are converted to the array's dtype."""

    def body(e: Emitter, pointer: Any, offset: Any, vector: Any) -> None:
        address = e.vector_at(pointer, offset)
        e.builder.store(e.convert(vector, address.type.pointee), address, align=1)

    return types.void(array, types.int64, vector), emitting(body)


@intrinsic
def store_first(_: Any, array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Store a vector's first `count` lanes at `offset`, in the array's dtype. No memory past them is touched."""

    def body(e: Emitter, pointer: Any, offset: Any, vector: Any, count: Any) -> None:
        address = e.vector_at(pointer, offset)
        kind = address.type.pointee
        arguments = e.convert(vector, kind), address, _UNALIGNED, e.first_lanes(count)
        e.call(f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), *arguments)

    return types.void(array, types.int64, vector, types.int64), emitting(body)


@intrinsic
def gather(_: Any, array: Any, offsets: Any) -> Any:
    """Return the elements at a vector of int32 offsets, none of them negative."""

    def body(e: Emitter, pointer: Any, offsets: Any) -> Any:
        result = ir.VectorType(pointer.type.pointee, LANES)(None)
        for lane in map(_I32, range(LANES)):
            offset = e.builder.zext(e.builder.extract_element(offsets, lane), _I64)
            result = e.builder.insert_element(result, e.builder.load(e.at(pointer, offset)), lane)
        return result

    return Vector(array.dtype)(array, offsets), emitting(body)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask the processor to bring an element's cache line into cache. The offset may lie outside the array."""

    def body(e: Emitter, pointer: Any, offset: Any) -> None:
        address = e.builder.bitcast(e.at(pointer, offset), ir.IntType(8).as_pointer())
        for_reading = _I32(0)
        locality = _I32(2)  # from 0, for data that is used once, to 3, for data to keep in the nearest cache
        data_cache = _I32(1)
        e.call("llvm.prefetch.p0", ir.VoidType(), address, for_reading, locality, data_cache)

    return types.void(array, types.int64), emitting(body)


def _splat_of(dtype: Any) -> Any:
    """Return an intrinsic that fills a vector of this dtype with one number."""
    return intrinsic(lambda _, value: (Vector(dtype)(dtype), emitting(Emitter.splat)))


def _conversion_to(dtype: Any, element: Any) -> Any:
    """Return an intrinsic that converts a vector of floats to `dtype`, whose LLVM type is `element`."""
    body = emitting(lambda e, vector: e.convert(vector, ir.VectorType(element, LANES)))
    return intrinsic(lambda _, vector: (Vector(dtype)(vector), body))


# Each of these returns a vector with one number in every lane.
floats = _splat_of(types.float32)
doubles = _splat_of(types.float64)
ints = _splat_of(types.int32)

# These convert a vector of floats to float32 and to float64.
narrow = _conversion_to(types.float32, ir.FloatType())
widen = _conversion_to(types.float64, ir.DoubleType())


@intrinsic
def splat_like(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the array's dtype, with this value in every lane."""
    return Vector(array.dtype)(array, array.dtype), emitting(lambda e, _, value: e.splat(value))


@intrinsic
def narrow_like(_: Any, array: Any, vector: Any) -> Any:
    """Return a vector of floats converted to the array's dtype."""
    body = emitting(lambda e, pointer, vector: e.convert(vector, ir.VectorType(pointer.type.pointee, LANES)))
    return Vector(array.dtype)(array, vector), body


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    """Return the value in one lane of a vector."""
    return vector.dtype(vector, types.int64), emitting(lambda e, vector, lane: e.builder.extract_element(vector, lane))


@intrinsic
def compare_and_swap(_: Any, array: Any, offset: Any, expected: Any, new: Any) -> Any:
    """Atomically write `new` if the element at `offset` equals `expected`. Return whether it did."""

    def body(e: Emitter, pointer: Any, offset: Any, expected: Any, new: Any) -> Any:
        return e.builder.extract_value(e.builder.cmpxchg(e.at(pointer, offset), expected, new, "seq_cst"), 1)

    return types.boolean(array, types.int64, array.dtype, array.dtype), emitting(body)


@intrinsic
def select(_: Any, bits: Any, a: Any, b: Any) -> Any:
    """Return a in the lanes that the bit mask has, and b in the others."""
    return a(types.int64, a, a), emitting(lambda e, bits, a, b: e.builder.select(e.mask(bits), a, b))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the lesser of a and b in each lane, or b where either is NaN."""
    return a(a, a), emitting(Emitter.lesser)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the greater of a and b in each lane, or b where either is NaN."""
    return a(a, a), emitting(Emitter.greater)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, with one rounding or two as suits the processor. So the reference can't use it."""
    return a(a, a, a), emitting(lambda e, *args: e.math("fmuladd", *args))


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return a(a), emitting(lambda e, a: e.math("sqrt", a))


@intrinsic
def shift_right(_: Any, a: Any, places: Any) -> Any:
    """Shift each lane of an int32 vector right, keeping its sign."""
    return a(a, types.int32), emitting(lambda e, a, places: e.builder.ashr(a, e.splat(places)))


@intrinsic
def least(_: Any, a: Any) -> Any:
    """Return the least of a vector's lanes."""
    return a.dtype(a), emitting(lambda e, a: e.fold(e.lesser, a))


@intrinsic
def total(_: Any, a: Any) -> Any:
    """Return the sum of a float vector's lanes, added in pairs in a fixed order."""
    return a.dtype(a), emitting(lambda e, a: e.fold(e.builder.fadd, a))


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    """Return the number of bits that are set."""
    return types.int64(types.int64), emitting(lambda e, bits: e.builder.ctpop(bits))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest bit that is set, which in a bit mask is its first lane."""
    return types.int64(types.int64), emitting(lambda e, bits: e.builder.cttz(bits, ir.IntType(1)(0)))
