"""Floating-point arithmetic. Approximate instructions are computed to full precision."""

from standin.ptx.instruction import ROUNDING, ROUNDING_MODES, translates

# {f} is the suffix of C's single-precision functions.
FORMULAS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "neg": "-a",
    "rcp": "1 / a",
    "min": "b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b",
    "max": "b != b || a > b || (a == b && __builtin_signbit(b)) ? a : b",
    "fma": "__builtin_fma{f}(a, b, c)",
    "mad": "__builtin_fma{f}(a, b, c)",
    "abs": "__builtin_fabs{f}(a)",
    "sqrt": "__builtin_sqrt{f}(a)",
    "rsqrt": "1 / __builtin_sqrt{f}(a)",
    "ex2": "__builtin_exp2{f}(a)",
    "lg2": "__builtin_log2{f}(a)",
    "sin": "__builtin_sin{f}(a)",
    "cos": "__builtin_cos{f}(a)",
    "tanh": "__builtin_tanh{f}(a)",
    "copysign": "__builtin_copysign{f}(b, a)",
}


@translates(" ".join(FORMULAS), f"{ROUNDING} ftz sat approx full NaN", integers=False)
def arithmetic(instruction):
    c_type, suffix = ("double", "") if instruction.type == "f64" else ("float", "f")
    values = [instruction.read(i) if i < len(instruction.operands) else 0 for i in (1, 2, 3)]
    result = FORMULAS[instruction.operation].format(f=suffix)
    if instruction.has("NaN"):
        result = f"a != a || b != b ? a + b : {result}"
    if mode := instruction.choose(ROUNDING_MODES):
        result = f"ROUNDED({mode}, {c_type}, {result})"
    return f"{c_type} a = {values[0]}, b = {values[1]}, c = {values[2]}; {instruction.write(result)}"
