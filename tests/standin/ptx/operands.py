"""C expressions for PTX's types, names and constants.

Every register is a u64. Its bits above the width of its type mean nothing, so each read casts it.
"""

import re
from dataclasses import dataclass, field

from standin.errors import Unsupported

TYPES = {"pred", "f16", "f16x2", "f32", "f64", *(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))}
C_FLOATS = {"f16": "_Float16", "f32": "float", "f64": "double"}
SPECIAL_REGISTERS = {
    "WARP_SZ": "32",
    "%laneid": "special.laneid",
    "%warpid": "special.warpid",
    "%lanemask_eq": "(1u << special.laneid)",
    "%lanemask_lt": "((1u << special.laneid) - 1)",
    "%lanemask_le": "((2u << special.laneid) - 1)",
    "%lanemask_gt": "(~1u << special.laneid)",
    "%lanemask_ge": "(~0u << special.laneid)",
    **{
        f"%{name}.{axis}": f"special.{name}[{index}]"
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for index, axis in enumerate("xyz")
    },
}

_FLOAT_BITS = re.compile(r"0[fFdD][0-9a-fA-F]{8,16}")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]+|\d+)U?")
_DECIMAL = re.compile(r"-?\d+\.\d*(e-?\d+)?")


def width(ptx_type):
    """The number of bits in a PTX type."""
    return {"pred": 1, "f16x2": 32}.get(ptx_type) or int(ptx_type[1:])


def c_integer(ptx_type):
    """The C integer type that holds the bits of a PTX type."""
    sign = "s" if ptx_type[0] == "s" else "u"
    return f"{sign}{max(8, width(ptx_type))}"


def c_name(name):
    return "v_" + name.replace("%", "R").replace("$", "_")


@dataclass
class Names:
    """What the names in a kernel refer to."""

    functions: set[str]
    registers: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def bits_of(self, operand):
        """A C expression for the bits of a register or a constant, or for the address of a variable."""
        if operand in self.registers:
            return c_name(operand)
        if operand in self.variables:
            return f"((u64){c_name(operand)})"
        if operand in SPECIAL_REGISTERS:
            return SPECIAL_REGISTERS[operand]
        if operand.startswith("!"):
            return f"(!{self.bits_of(operand[1:])})"
        if operand.startswith("generic("):
            return self.bits_of(operand.removeprefix("generic(").removesuffix(")"))
        if _FLOAT_BITS.fullmatch(operand):
            return f"0x{operand[2:]}ull"
        if _INTEGER.fullmatch(operand):
            return f"((u64){operand.removesuffix('U')}ull)"
        if _DECIMAL.fullmatch(operand):
            return f"bits_of_f32({operand})"
        raise Unsupported(f"the stand-in has no PTX operand '{operand}'")
