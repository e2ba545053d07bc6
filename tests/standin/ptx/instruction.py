"""One PTX instruction, and the table of the functions that translate instructions into C."""

import re

from standin.errors import Unsupported
from standin.ptx.operands import TYPES, c_integer, c_name, width
from standin.ptx.parse import split_list

TRANSLATORS = {}  # by operation, and by whether its type is a float
ROUNDING_MODES = {"rz": "TOWARD_ZERO", "rm": "DOWNWARD", "rp": "UPWARD"}
ROUNDING = "rn rz rm rp"

_PARTS = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.S)
_CACHE_HINT = re.compile(r"L[12]::")


def translates(operations, modifiers="", *, integers=True, floats=True):
    """Enter the decorated function as the translator of these operations, which are separated by spaces.

    It takes an Instruction and returns C statements. A modifier that is neither listed nor a type is unsupported.
    """

    def enter(function):
        for operation in operations.split():
            for is_float, applies in ((False, integers), (True, floats)):
                if applies:
                    TRANSLATORS[operation, is_float] = (function, TYPES.union(modifiers.split()))
        return function

    return enter


class Instruction:
    """`@guard operation.modifier.type operand, operand`. Operand 0 is usually the destination."""

    def __init__(self, statement, names):
        self.names = names
        self.guard, self.opcode, operands = _PARTS.match(statement).groups()
        self.operation, *modifiers = self.opcode.split(".")
        self.modifiers = [modifier for modifier in modifiers if not _CACHE_HINT.match(modifier)]
        self.operands = split_list(operands)
        self.types = [modifier for modifier in modifiers if modifier in TYPES]
        self.type = self.types[-1] if self.types else "b32"
        self.width = width(self.type)
        self.is_float = self.type[0] == "f"
        self.is_signed = self.type[0] == "s"

    def to_c(self):
        translator, known_modifiers = TRANSLATORS.get((self.operation, self.is_float), (None, None))
        self.require(translator and known_modifiers.issuperset(self.modifiers))
        block = f"{{ {translator(self)} }}"
        return f"if ({self.names.bits_of(self.guard)}) {block}" if self.guard else block

    def require(self, is_supported):
        if not is_supported:
            raise Unsupported(f"the stand-in has no PTX instruction '{self.opcode}'")

    def has(self, modifier):
        return modifier in self.modifiers

    def choose(self, options):
        """The value in `options` of the first modifier that is a key of it, or None."""
        return next((options[modifier] for modifier in self.modifiers if modifier in options), None)

    def bits(self, index):
        """The bits of an operand, uncast."""
        return self.names.bits_of(self.operands[index])

    def read(self, index, ptx_type=None):
        """The value of an operand, as the instruction's type unless another is given."""
        ptx_type = ptx_type or self.type
        bits = self.bits(index)
        if ptx_type == "pred":
            return f"({bits} != 0)"
        if ptx_type[0] != "f":
            return f"(({c_integer(ptx_type)}){bits})"
        self.require(ptx_type != "f16x2")
        return f"as_{ptx_type}({self._flushed(bits, ptx_type)})"

    def write(self, value, ptx_type=None):
        """Set the destination to a value of the instruction's type, unless another is given."""
        ptx_type = ptx_type or self.type
        if ptx_type[0] != "f":
            return self.write_bits(value)
        if self.has("sat"):
            value = f"saturate({value})"
        return self.write_bits(self._flushed(f"bits_of_{ptx_type}({value})", ptx_type))

    def write_bits(self, bits):
        return assign(self.operands[0], bits)

    def elements(self, index):
        """The members of a vector operand. Any other operand is a vector of one."""
        operand = self.operands[index]
        return split_list(operand[1:-1]) if operand[0] in "{(" else [operand]

    def element_bits(self, index):
        return [self.names.bits_of(element) for element in self.elements(index)]

    def write_elements(self, array):
        """Set the members of the destination from a C array."""
        return " ".join(assign(register, f"{array}[{i}]") for i, register in enumerate(self.elements(0)))

    def address(self, index):
        """The value of `[base+offset]`. In shared memory, that is a distance from its start."""
        base, _, offset = self.operands[index][1:-1].replace(" ", "").partition("+")
        return f"({self.names.bits_of(base)} + {offset or 0})"

    def pointer(self, index, n_bytes):
        """A C pointer for an address in the instruction's state space, checked for alignment."""
        address = self.address(index)
        if any(modifier.startswith("shared") for modifier in self.modifiers):
            address = f"(u64)shared_memory + (u32){address}"
        pointer = f"aligned({address}, {n_bytes})"
        return f"in_global_memory({pointer})" if self.has("global") and self.operation != "cp" else pointer

    @property
    def unit(self):
        """The field of `struct Work` that counts this instruction, if any."""
        if self.operation == "mma":
            return None if "f64" in self.types else "tensor"  # the float64 form counts itself
        is_arithmetic = self.is_float and self.operation not in ("ld", "st", "mov", "selp", "wgmma")
        return ("float64" if "f64" in self.types else "float32") if is_arithmetic else None

    def _flushed(self, bits, ptx_type):
        return f"flush_subnormal({bits})" if ptx_type == "f32" and self.has("ftz") else bits


def assign(register, value):
    """A C assignment. PTX writes `_` for a result that is thrown away."""
    return "" if register == "_" else f"{c_name(register)} = {value};"
