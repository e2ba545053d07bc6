"""Conversions between types."""

from standin.ptx.instruction import ROUNDING, ROUNDING_MODES, translates
from standin.ptx.operands import C_FLOATS, c_integer, width

TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@translates("cvt", f"{ROUNDING} {' '.join(TO_WHOLE_NUMBER)} ftz sat")
def convert(instruction):
    target = instruction.types[0]
    value = instruction.read(1)
    mode = instruction.choose(ROUNDING_MODES)
    if function := instruction.choose(TO_WHOLE_NUMBER):
        value = f"__builtin_{function}({value})"

    if target == "f16x2":
        instruction.require(not mode)
        return instruction.write_bits(f"(u32)bits_of_f16({value}) << 16 | bits_of_f16({instruction.read(2)})")
    if target in C_FLOATS:
        if not mode:
            return instruction.write(value, target)
        rounded = instruction.write(f"ROUNDED({mode}, {C_FLOATS[target]}, a)", target)
        return f"__auto_type a = {value}; int b = 0, c = 0; {rounded}"
    if instruction.is_float:
        return instruction.write_bits(f"FLOAT_TO_INTEGER({c_integer(target)}, {_limits(target)}, {value})")
    if instruction.has("sat"):
        value = f"clamp({value}, {_limits(target)})"
    return instruction.write_bits(f"({c_integer(target)}){value}")


def _limits(ptx_type):
    """The least and greatest values of an integer type, as two C arguments."""
    if ptx_type[0] == "s":
        greatest = 2 ** (width(ptx_type) - 1) - 1
        return f"-{greatest}ll - 1, {greatest}ll"
    return f"0, {2 ** width(ptx_type) - 1}ull"
