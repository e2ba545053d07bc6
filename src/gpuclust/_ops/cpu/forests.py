"""The loops of `_ops/forests.py`, compiled from the same source."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from gpuclust._ops import forests
from gpuclust._ops.cpu.jit import inline, kernel

# numba looks up a function's callees in its globals. So the loops get a copy of theirs in which the steps are compiled.
_NAMES = dict(vars(forests))


def _with_compiled_steps(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of a function from `_ops/forests.py` that calls the compiled steps."""
    return FunctionType(function.__code__, _NAMES)


_NAMES.update({step.__name__: inline(_with_compiled_steps(step)) for step in forests.STEPS})


join_all = kernel(_with_compiled_steps(forests.join_all))
condense = kernel(_with_compiled_steps(forests.condense))
