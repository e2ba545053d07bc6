"""Assembles the C file for one kernel."""

import re
from collections import Counter
from typing import NamedTuple

from standin.errors import Unsupported
from standin.ptx.collectives import COLLECTIVES
from standin.ptx.instruction import Instruction
from standin.ptx.operands import Names, c_name
from standin.ptx.parse import parse_module, parse_variable, split_list, split_statements, words_in

ALIGNED = "__attribute__((aligned(16)))"


class KernelFacts(NamedTuple):
    """What a launch needs to know about a kernel."""

    needs_fibers: bool  # False if each thread can run to its end before the next starts
    static_shared: int  # bytes
    max_threads: int
    parameter_sizes: list[int]


def translate(ptx, name):
    """Return C that defines `void kernel(void** arguments)` for the kernel of this name, and its KernelFacts."""
    try:
        # Without the kernel's name in them, equal kernels give equal C and are compiled once.
        return _Translation(parse_module(ptx.replace(f"{name}_param_", "kernel_parameter_")), name).run()
    except Unsupported as error:
        raise Unsupported(f"{error} (kernel {name})") from None


class _Translation:
    def __init__(self, module, name):
        self.module = module
        self.entry = module.functions[name]
        self.names = Names(functions=set(module.functions))
        self.static_shared = 0
        self.needs_fibers = False

    def run(self):
        functions, words = self._reachable_functions()
        variables = [each for each in self.module.variables if each.space != "shared" or each.name in words]
        lines = [self._variable(variable, "static ") for variable in variables]
        lines += [f"{self._signature(function)};" for function in functions]
        for function in functions:
            lines += self._function(function)

        static_shared = _round_up(self.static_shared, 16)
        code = "\n".join(['#include "kernel.h"', f"#define DYNAMIC_SHARED_START {static_shared}", *lines, ""])
        limit = re.search(r"\.maxntid (\d+)", self.entry.directives)
        sizes = [parameter.n_bytes for parameter in self.entry.parameters]
        return code, KernelFacts(self.needs_fibers, static_shared, int(limit[1]) if limit else 1024, sizes)

    def _reachable_functions(self):
        """The kernel and all that it calls, and the words in them."""
        functions = [self.entry]
        words = set()
        for function in functions:
            words |= words_in(function.body)
            functions += [
                each for each in self.module.functions.values() if each.name in words and each not in functions
            ]
        return functions, words

    def _signature(self, function):
        if function is self.entry:
            return "void kernel(void** arguments)"
        parameters = ", ".join(f"u8* {c_name(parameter.name)}" for parameter in function.parameters)
        return f"static void {c_name(function.name)}({parameters})"

    def _function(self, function):
        lines = [f"{self._signature(function)} {{", "u64 carry = 0;"]
        self.names.variables.update(parameter.name for parameter in function.parameters)
        if function is self.entry:
            for i, parameter in enumerate(function.parameters):
                lines.append(self._variable(parameter))
                lines.append(f"__builtin_memcpy({c_name(parameter.name)}, arguments[{i}], {parameter.n_bytes});")
        return [*lines, *self._statements(function.body), "}"]

    def _statements(self, body):
        words = words_in(body)
        label = None
        uncounted = Counter()  # since the last label or branch
        for statement in split_statements(body):
            if statement.endswith(":") or re.match(r"(@\S+\s+)?(bra|brx|ret|exit)\b", statement):
                yield from (f"work.{unit} += {count};" for unit, count in uncounted.items() if unit)
                uncounted.clear()
            if statement in ("{", "}"):
                yield statement
            elif statement.endswith(":"):
                label = statement[:-1]
                yield f"{c_name(label)}:;"
            elif statement.startswith(".branchtargets"):
                self.names.branch_tables[label] = split_list(statement.removeprefix(".branchtargets"))
            elif statement.startswith(".reg"):
                registers = [register for register in _declared_registers(statement) if register in words]
                self.names.registers.update(registers)
                yield from (f"u64 {c_name(register)};" for register in registers)
            elif statement.startswith("."):
                yield self._variable(parse_variable(statement))
            else:
                instruction = Instruction(statement, self.names)
                self.needs_fibers |= instruction.operation in COLLECTIVES
                uncounted[instruction.unit] += 1
                yield instruction.to_c()

    def _variable(self, variable, storage=""):
        """Declare a variable. One in shared memory becomes a constant: its distance from the start."""
        self.names.variables.add(variable.name)
        name = c_name(variable.name)
        if variable.space != "shared":
            values = ", ".join(map(self.names.bits_of, variable.values))
            initializer = f" = {{{values}}}" if values else ""
            return f"{storage}u{variable.bits} {name}[{variable.length}] {ALIGNED}{initializer};"
        if variable.is_extern:
            return f"enum {{ {name} = DYNAMIC_SHARED_START }};"
        start = _round_up(self.static_shared, variable.alignment)
        self.static_shared = start + variable.n_bytes
        return f"enum {{ {name} = {start} }};"


def _declared_registers(statement):
    """The names in a `.reg` declaration, where `%r<3>` stands for %r0, %r1 and %r2."""
    for item in split_list(re.sub(r"\.reg\s*\.\w+", "", statement)):
        if numbered := re.fullmatch(r"(.+)<(\d+)>", item):
            yield from (f"{numbered[1]}{i}" for i in range(int(numbered[2])))
        else:
            yield item


def _round_up(value, multiple):
    return -(-value // multiple) * multiple
