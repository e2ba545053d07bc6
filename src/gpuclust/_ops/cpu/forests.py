"""The loops of `_ops/forests.py`, compiled."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

from gpuclust._ops import forests
from gpuclust._ops.cpu.jit import inline, kernel

_NAMES = vars(forests) | {"find_root": inline(forests.find_root)}


@cache
def compiled(loop: Callable[..., Any]) -> Any:
    return kernel(FunctionType(loop.__code__, _NAMES))
