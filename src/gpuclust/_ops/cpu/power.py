"""x ** y for float64 vectors. LLVM would call the C library once for each lane."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from gpuclust._ops.cpu.simd import LANES, Emitter, emitting

_REALS, _BITS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_ROUNDER = 1.5 * 2.0**52  # adding this rounds to an integer, which then sits in the low bits
_LEAST_EXPONENT = -1000.0

# log2(f) = z * series(z²) for z = (f - 1) / (f + 1), and 2 ** t = series(t). Both end below float64's rounding.
_LOG_SERIES = [2 / math.log(2) / (2 * term + 1) for term in range(10)]
_EXP_SERIES = [math.log(2) ** term / math.factorial(term) for term in range(13)]


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    """For a positive, normal base and a result of at most 1. A result under 2⁻¹⁰⁰⁰ is 0."""
    return base(base, base), emitting(lambda e, x, y: _exp2(e, e.builder.fmul(_log2(e, x), y)))


def _log2(e: Emitter, x: Any) -> Any:
    b = e.builder
    bits = b.bitcast(x, _BITS)
    exponent = b.ashr(b.sub(bits, _bits(_ROOT_HALF_BITS)), _bits(52))
    fraction = b.bitcast(b.sub(bits, b.shl(exponent, _bits(52))), _REALS)  # from √½ to √2
    z = b.fdiv(b.fsub(fraction, _reals(1.0)), b.fadd(fraction, _reals(1.0)))
    whole = b.sitofp(b.trunc(exponent, ir.VectorType(ir.IntType(32), LANES)), _REALS)
    return e.math("fmuladd", z, _polynomial(e, _LOG_SERIES, b.fmul(z, z)), whole)


def _exp2(e: Emitter, y: Any) -> Any:
    b = e.builder
    rounded = b.fadd(y, _reals(_ROUNDER))
    rest = _polynomial(e, _EXP_SERIES, b.fsub(y, b.fsub(rounded, _reals(_ROUNDER))))
    result = b.bitcast(b.add(b.bitcast(rest, _BITS), b.shl(b.bitcast(rounded, _BITS), _bits(52))), _REALS)
    return b.select(e.compare(">", y, _reals(_LEAST_EXPONENT)), result, _reals(0.0))


def _polynomial(e: Emitter, coefficients: list[float], x: Any) -> Any:
    value = _reals(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = e.math("fmuladd", value, x, _reals(coefficient))
    return value


def _reals(value: float) -> Any:
    return _REALS([value] * LANES)


def _bits(value: int) -> Any:
    return _BITS([value] * LANES)
