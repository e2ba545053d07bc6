"""Comparisons and selection."""

from standin.ptx.instruction import assign, translates

ORDERED = {"eq": "a == b", "ne": "a < b || a > b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"}
EITHER_IS_NAN = "a != a || b != b"
COMPARISONS = {
    **ORDERED,
    **{f"{name}u": f"{EITHER_IS_NAN} || {test}" for name, test in ORDERED.items()},
    "lo": "a < b",
    "ls": "a <= b",
    "hi": "a > b",
    "hs": "a >= b",
    "nan": EITHER_IS_NAN,
    "num": f"!({EITHER_IS_NAN})",
}
JOINS = {"and": "&", "or": "|", "xor": "^"}
MODIFIERS = " ".join([*COMPARISONS, *JOINS, "ftz"])
CLASSES = {
    "finite": "__builtin_isfinite(a)",
    "infinite": "__builtin_isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "__builtin_isnormal(a) || a == 0",
}


@translates("setp", MODIFIERS)
def set_predicate(instruction):
    """In `setp p|q`, q gets the opposite of the comparison."""
    first, _, second = instruction.operands[0].partition("|")
    results = assign(first, _joined(instruction, "holds")) + assign(second or "_", _joined(instruction, "!holds"))
    return f"{_compare(instruction)} {results}"


@translates("set", MODIFIERS)
def set_value(instruction):
    result_type = instruction.types[0]
    true = 1 if result_type[0] == "f" else -1
    result = instruction.write(f"{_joined(instruction, 'holds')} ? {true} : 0", result_type)
    return f"{_compare(instruction)} {result}"


@translates("selp")
def select(instruction):
    return instruction.write_bits(f"{instruction.bits(3)} ? {instruction.bits(1)} : {instruction.bits(2)}")


@translates("testp", " ".join(CLASSES), integers=False)
def classify(instruction):
    return f"__auto_type a = {instruction.read(1)}; " + instruction.write_bits(f"({instruction.choose(CLASSES)}) != 0")


def _compare(instruction):
    test = "a != b" if instruction.has("ne") and not instruction.is_float else instruction.choose(COMPARISONS)
    other = instruction.bits(3) if instruction.choose(JOINS) else 0
    operands = f"__auto_type a = {instruction.read(1)}; __auto_type b = {instruction.read(2)};"
    return f"{operands} int holds = {test}; int other = {other};"


def _joined(instruction, outcome):
    join = instruction.choose(JOINS)
    return f"({outcome} {join} other)" if join else outcome
