"""Branches, calls and fences."""

from standin.ptx.instruction import translates
from standin.ptx.operands import c_name
from standin.ptx.parse import split_list


@translates("bra", "uni")
def branch(instruction):
    return f"goto {c_name(instruction.operands[0])};"


@translates("brx", "idx uni")
def branch_by_index(instruction):
    labels = instruction.names.branch_tables[instruction.operands[1]]
    cases = " ".join(f"case {i}: goto {c_name(label)};" for i, label in enumerate(labels))
    return f"switch ({instruction.read(0)}) {{ {cases} }}"


@translates("call", "uni")
def call(instruction):
    """`call (results), name, (arguments)`. Both are passed by address."""
    name = next(operand for operand in instruction.operands if operand[0] != "(")
    if name not in instruction.names.functions:
        # Such as __assertfail, which is an error only if it is reached.
        return f'fault("call to {name}, which the module does not define");'
    lists = [split_list(operand[1:-1]) for operand in instruction.operands if operand[0] == "("]
    arguments = ", ".join(f"(u8*){c_name(variable)}" for variables in lists for variable in variables)
    return f"{c_name(name)}({arguments});"


@translates("ret exit", "uni")
def leave(_instruction):
    return "return;"


@translates("trap")
def trap(_instruction):
    return 'fault("trap");'


@translates("membar fence", "cta gl gpu sys sc acq_rel acquire release proxy async shared::cta")
def fence(_instruction):
    """One thread runs at a time, so its writes are already visible to all."""
    return ""


@translates("prefetch", "global L2")
def prefetch(_instruction):
    return ""
