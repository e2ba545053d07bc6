"""Powers and logarithms of float64 vectors. LLVM's own would call the C library once for each lane."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from gpuclust._ops.cpu.simd import LANES, Emitter, emitting

_REALS = ir.VectorType(ir.DoubleType(), LANES)
_BITS = ir.VectorType(ir.IntType(64), LANES)
_FRACTION_BITS = 52  # of a float64; its exponent lies above them
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # √½ as a float64
_ROUNDER = 1.5 * 2.0**52  # adding this rounds to an integer, which then sits in the low bits
_LEAST_EXPONENT = -1000.0  # smaller powers of two are taken as 0, so that no result is subnormal

# The coefficients of two Taylor series: log2(f) = z * series(z²) for z = (f - 1) / (f + 1), and 2 ** t = series(t).
# Each is cut where its terms fall below float64's rounding.
_LOG_SERIES = [2 / math.log(2) / (2 * term + 1) for term in range(10)]
_EXP_SERIES = [math.log(2) ** term / math.factorial(term) for term in range(13)]


@intrinsic
def power(_: Any, base: Any, exponent: Any) -> Any:
    """Return base ** exponent in each lane, or 0 where that is under 2⁻¹⁰⁰⁰.

    The base must be positive and not subnormal, and the result at most 1.
    """
    return base(base, base), emitting(lambda e, x, y: _exp2(e, e.builder.fmul(_log2(e, x), y)))


@intrinsic
def log2(_: Any, x: Any) -> Any:
    """Return log2(x) in each lane. x must be positive and not subnormal."""
    return x(x), emitting(_log2)


@intrinsic
def exp2(_: Any, y: Any) -> Any:
    """Return 2 ** y in each lane, or 0 where that is under 2⁻¹⁰⁰⁰. y must be at most 0."""
    return y(y), emitting(_exp2)


def _log2(e: Emitter, x: Any) -> Any:
    """Emit log2(x): write x as fraction * 2 ** exponent, and take the fraction's logarithm by a series."""
    b = e.builder
    bits = b.bitcast(x, _BITS)
    exponent = b.ashr(b.sub(bits, _bits(_ROOT_HALF_BITS)), _bits(_FRACTION_BITS))
    fraction = b.bitcast(b.sub(bits, b.shl(exponent, _bits(_FRACTION_BITS))), _REALS)  # from √½ to √2
    z = b.fdiv(b.fsub(fraction, _reals(1.0)), b.fadd(fraction, _reals(1.0)))
    whole = b.sitofp(b.trunc(exponent, ir.VectorType(ir.IntType(32), LANES)), _REALS)
    return e.math("fmuladd", z, _polynomial(e, _LOG_SERIES, b.fmul(z, z)), whole)


def _exp2(e: Emitter, y: Any) -> Any:
    """Emit 2 ** y: write y as a whole number and a rest of at most ½, and take the rest's power by a series."""
    b = e.builder
    rounded = b.fadd(y, _reals(_ROUNDER))
    whole = b.fsub(rounded, _reals(_ROUNDER))
    power_of_rest = _polynomial(e, _EXP_SERIES, b.fsub(y, whole))
    # Adding to a float's exponent multiplies it by that power of two.
    exponent = b.shl(b.bitcast(rounded, _BITS), _bits(_FRACTION_BITS))
    result = b.bitcast(b.add(b.bitcast(power_of_rest, _BITS), exponent), _REALS)
    return b.select(e.compare(">", y, _reals(_LEAST_EXPONENT)), result, _reals(0.0))


def _polynomial(e: Emitter, coefficients: list[float], x: Any) -> Any:
    """Emit a polynomial in x by Horner's rule. The coefficients start with the constant term."""
    value = _reals(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = e.math("fmuladd", value, x, _reals(coefficient))
    return value


def _reals(value: float) -> Any:
    """Return a constant float64 vector."""
    return _REALS([value] * LANES)


def _bits(value: int) -> Any:
    """Return a constant int64 vector."""
    return _BITS([value] * LANES)
