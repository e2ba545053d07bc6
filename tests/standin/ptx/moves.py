"""Loads, stores, atomics, and moves between registers."""

from standin.ptx.instruction import assign, translates
from standin.ptx.operands import c_integer

SPACES = "global shared shared::cta local const param"
ORDERING = "weak volatile relaxed acquire release acq_rel cta gpu sys"
ACCESS = f"{SPACES} {ORDERING} v2 v4 nc ca cg cs lu cv wb wt"

# The new value, from `old` and the operands `b` and `c`.
ATOMIC_UPDATES = {
    "add": "old + b",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
    "exch": "b",
    "cas": "old == b ? c : old",
}


@translates("ld ldu", ACCESS)
def load(instruction):
    return f"{_declare_pointer(instruction, 1, len(instruction.elements(0)))} {instruction.write_elements('p')}"


@translates("st", ACCESS)
def store(instruction):
    values = instruction.element_bits(1)
    stores = " ".join(f"p[{i}] = {value};" for i, value in enumerate(values))
    return f"{_declare_pointer(instruction, 0, len(values))} {stores}"


@translates("atom red", f"{SPACES} {ORDERING} noftz {' '.join(ATOMIC_UPDATES)}")
def atomic(instruction):
    """`red` is `atom` without a destination. Other threads get a turn first, so that they can compete."""
    has_result = instruction.operation == "atom"
    address = 1 if has_result else 0
    update = instruction.choose(ATOMIC_UPDATES)
    if instruction.is_float:
        instruction.require(instruction.has("add"))
        update = f"bits_of_{instruction.type}(as_{instruction.type}(old) + b)"
    statements = [
        "yield();",
        _declare_pointer(instruction, address, 1),
        f"{c_integer(instruction.type)} old = *p;",
        f"__auto_type b = {instruction.read(address + 1)};",
        f"__auto_type c = {instruction.read(-1)};",
        f"*p = {update};",
        instruction.write_bits("old") if has_result else "",
    ]
    return " ".join(statements)


@translates("mov")
def move(instruction):
    """Copy a value, split it into a vector, or join a vector."""
    targets = instruction.elements(0)
    sources = instruction.element_bits(1)
    if len(targets) > 1:
        step = instruction.width // len(targets)
        parts = " ".join(assign(target, f"whole >> {i * step}") for i, target in enumerate(targets))
        return f"u64 whole = {sources[0]}; {parts}"
    if len(sources) > 1:
        step = instruction.width // len(sources)
        return assign(targets[0], " | ".join(f"(u64)(u{step}){part} << {i * step}" for i, part in enumerate(sources)))
    return assign(targets[0], instruction.read(1) if instruction.type == "pred" else sources[0])


@translates("cvta", f"{SPACES} to")
def convert_address(instruction):
    """Only shared memory has addresses that differ from generic ones."""
    if not (instruction.has("shared") or instruction.has("shared::cta")):
        return instruction.write(instruction.bits(1))
    sign = "-" if instruction.has("to") else "+"
    return instruction.write(f"{instruction.bits(1)} {sign} (u64)shared_memory")


def _declare_pointer(instruction, operand, n_elements):
    qualifier = "volatile " if instruction.has("volatile") else ""
    pointer = instruction.pointer(operand, instruction.width // 8 * n_elements)
    return f"{qualifier}{c_integer(instruction.type)}* p = {pointer};"
