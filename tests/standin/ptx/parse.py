"""Splits the text of a PTX module into functions, variables and statements."""

import re
from typing import NamedTuple

from standin.errors import Unsupported

_IGNORED = re.compile(r"//.*|/\*.*?\*/|\.pragma[^;]*;|^[ \t]*\.(?:version|target|address_size|loc|file)\b.*", re.M)
_FUNCTION = re.compile(
    r"""(?:\.(?:visible|weak|extern)\s+)* \.(?:entry|func) \s*
    (?:\((?P<results>[^)]*)\))? \s* (?P<name>[\w$]+) \s* (?:\((?P<parameters>[^)]*)\))?
    (?P<directives>[^{;]*) (?P<end>[{;])""",
    re.X,
)
_VARIABLE = re.compile(
    r"""(?P<extern>\.extern\s+)? (?:\.\w+\s+)*? \.(?P<space>global|const|shared|local|param) \s+
    (?:\.align\s+(?P<alignment>\d+)\s+)? \.[bsuf](?P<bits>\d+) \s+ (?:\.ptr[^_]*?\d+\s+)?
    (?P<name>[\w$]+) (?:\[(?P<length>\d*)\])? \s* (?:=\s*(?P<values>.*))?""",
    re.X | re.S,
)
_BRACE = re.compile(r"[{}]")
_STATEMENT = re.compile(r"[{}]|[\w$]+:(?!:)|[^\s{};][^;]*;")
_LIST_ITEM = re.compile(r"(?:\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,])+")
_WORD = re.compile(r"[%\w$]+")


class Variable(NamedTuple):
    name: str
    space: str
    is_extern: bool
    alignment: int
    bits: int  # of one element
    length: int
    values: list[str]

    @property
    def n_bytes(self):
        return self.bits // 8 * self.length


class Function(NamedTuple):
    name: str
    parameters: list[Variable]  # results first
    directives: str
    body: str


class Module(NamedTuple):
    functions: dict[str, Function]
    variables: list[Variable]


def parse_module(ptx):
    """Return the functions that a module defines, and the variables outside them."""
    ptx = _IGNORED.sub("", ptx)
    functions = {}
    outside = ""
    position = 0
    while header := _FUNCTION.search(ptx, position):
        outside += ptx[position : header.start()]
        position = header.end()
        if header["end"] == "{":
            end = _closing_brace(ptx, position)
            declarations = split_list(header["results"] or "") + split_list(header["parameters"] or "")
            parameters = [parse_variable(declaration) for declaration in declarations]
            functions[header["name"]] = Function(header["name"], parameters, header["directives"], ptx[position:end])
            position = end + 1
    outside += ptx[position:]
    statements = [statement.strip() for statement in outside.split(";")]
    return Module(functions, [parse_variable(statement) for statement in statements if _VARIABLE.match(statement)])


def parse_variable(declaration):
    match = _VARIABLE.match(declaration)
    if not match:
        raise Unsupported(f"the stand-in cannot read the PTX declaration '{declaration}'")
    values = split_list((match["values"] or "").strip().strip("{}"))
    return Variable(
        name=match["name"],
        space=match["space"],
        is_extern=bool(match["extern"]),
        alignment=int(match["alignment"] or 8),
        bits=int(match["bits"]),
        length=1 if match["length"] is None else int(match["length"] or len(values)),
        values=values,
    )


def split_statements(body):
    """Return the braces, labels, declarations and instructions of a function, without semicolons."""
    return [statement.removesuffix(";") for statement in _STATEMENT.findall(body)]


def split_list(text):
    """Split at the commas that are outside brackets."""
    return [item.strip() for item in _LIST_ITEM.findall(text.strip())]


def words_in(text):
    return set(_WORD.findall(text))


def _closing_brace(text, start):
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    raise ValueError("unbalanced braces in PTX")
