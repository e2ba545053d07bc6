"""Integer arithmetic, logic and bit manipulation."""

from standin.ptx.instruction import translates

FORMULAS = {
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "neg": "-(u64){a}",
    "abs": "{a} < 0 ? -(u64){a} : {a}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
    "popc": "__builtin_popcountll({a})",
    "clz": "{width} - bit_length({a})",
    "brev": "reverse_bits({a}) >> (64 - {width})",
    "prmt": "permute_bytes({a}, {b}, {c})",
}


@translates(" ".join(FORMULAS), floats=False)
def formula(instruction):
    values = {name: instruction.read(i) for i, name in zip(range(1, len(instruction.operands)), "abc", strict=False)}
    return instruction.write(FORMULAS[instruction.operation].format(width=instruction.width, **values))


@translates("not", floats=False)
def invert(instruction):
    return instruction.write(("!" if instruction.type == "pred" else "~") + instruction.read(1))


@translates("add addc sub subc", "cc sat", floats=False)
def add_or_subtract(instruction):
    sign = "+" if instruction.operation.startswith("add") else "-"
    a = instruction.read(1)
    b = instruction.read(2)
    if instruction.has("sat"):
        return instruction.write(f"clamp((s64){a} {sign} {b}, -0x80000000ll, 0x7fffffff)")
    return _sum(instruction, a, sign, b)


@translates("mul mul24", "lo hi wide", floats=False)
def multiply(instruction):
    return instruction.write(_product(instruction))


@translates("mad madc", "lo hi wide cc", floats=False)
def multiply_and_add(instruction):
    return _sum(instruction, _product(instruction), "+", instruction.bits(3))


@translates("div rem", floats=False)
def divide(instruction):
    """The CPU would trap on a divisor of 0, and on the least integer over -1."""
    a = instruction.read(1)
    b = instruction.read(2)
    result, result_for_minus_one = (f"{a} / {b}", f"-{a}") if instruction.operation == "div" else (f"{a} % {b}", 0)
    if instruction.is_signed:
        result = f"{b} == -1 ? {result_for_minus_one} : {result}"
    return instruction.write(f"{b} == 0 ? -1 : {result}")


@translates("shl shr", floats=False)
def shift(instruction):
    """Unlike in C, a shift by the width or more moves every bit out."""
    value = instruction.read(1)
    distance = instruction.read(2, "u32")
    is_in_range = f"{distance} < {instruction.width}"
    if instruction.operation == "shr" and instruction.is_signed:
        return instruction.write(f"{value} >> ({is_in_range} ? {distance} : {instruction.width - 1})")
    operator = "<<" if instruction.operation == "shl" else ">>"
    return instruction.write(f"{is_in_range} ? (u64){value} {operator} {distance} : 0")


@translates("shf", "l r wrap clamp", floats=False)
def funnel_shift(instruction):
    both = f"((u64){instruction.read(2)} << 32 | {instruction.read(1)})"
    distance = instruction.read(3)
    distance = f"({distance} & 31)" if instruction.has("wrap") else f"({distance} < 32 ? {distance} : 32)"
    return instruction.write(f"{both} << {distance} >> 32" if instruction.has("l") else f"{both} >> {distance}")


@translates("bfe", floats=False)
def extract_bit_field(instruction):
    wide = "s128" if instruction.is_signed else "u128"
    at_top = f"(u128)(({wide}){instruction.read(1)} >> start) << (128 - length)"
    result = instruction.write(f"length ? ({wide})({at_top}) >> (128 - length) : 0")
    return f"u8 start = {instruction.bits(2)}, length = {instruction.bits(3)}; {result}"


@translates("bfi", floats=False)
def insert_bit_field(instruction):
    statements = [
        f"u8 start = {instruction.bits(3)}, length = {instruction.bits(4)};",
        "u64 field = (((u128)1 << length) - 1) << start;",
        instruction.write(f"({instruction.read(2)} & ~field) | ((u64){instruction.read(1)} << start & field)"),
    ]
    return " ".join(statements)


@translates("bfind", "shiftamt", floats=False)
def find_highest_bit(instruction):
    value = instruction.read(1)
    position = f"{instruction.width} - length" if instruction.has("shiftamt") else "length - 1"
    result = instruction.write(f"length ? {position} : -1")
    return f"int length = bit_length({value} < 0 ? ~{value} : {value}); {result}"


@translates("lop3", floats=False)
def logic_by_table(instruction):
    """Bit 4a + 2b + c of the last operand is the result for the input bits a, b and c."""
    table = int(instruction.operands[4], 0)
    terms = ["0"]
    for row in range(8):
        if table >> row & 1:
            factors = [("" if row & bit else "~") + instruction.read(i) for i, bit in ((1, 4), (2, 2), (3, 1))]
            terms.append(f"({' & '.join(factors)})")
    return instruction.write(" | ".join(terms))


def _product(instruction):
    a = instruction.read(1)
    b = instruction.read(2)
    if instruction.operation == "mul24":
        instruction.require(instruction.has("lo"))
        a, b = (f"({value} << 8 >> 8)" for value in (a, b))
    if instruction.has("hi"):
        wide = ("s" if instruction.is_signed else "u") + str(2 * instruction.width)
        return f"(({wide}){a} * {b} >> {instruction.width})"
    return f"((u64){a} * (u64){b})"


def _sum(instruction, a, sign, b):
    """Add or subtract. `addc`, `subc` and `madc` read the carry, and `.cc` sets it."""
    reads_carry = instruction.operation.endswith("c")
    if not (reads_carry or instruction.has("cc")):
        return instruction.write(f"(u64){a} {sign} {b}")
    unsigned = f"u{instruction.width}"
    statements = [
        f"u128 sum = (u128)({unsigned}){a} {sign} ({unsigned}){b} {sign} {'carry' if reads_carry else 0};",
        instruction.write("sum"),
        f"carry = sum >> {instruction.width} & 1;" if instruction.has("cc") else "",
    ]
    return " ".join(statements)
