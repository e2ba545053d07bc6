"""What the array API leaves to each library: finding the namespace and crossing between libraries."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat as compat
import array_api_compat.numpy
import numpy as np

Array: TypeAlias = Any
"""An array of any library that array-api-compat supports."""

HostArray: TypeAlias = np.ndarray[Any, Any]


def namespace(x: Array) -> Any:
    return compat.array_namespace(x)


def device_of(x: Array) -> Any:
    return compat.device(x)


def is_foreign(x: object) -> bool:
    """Whether x is computed on in a library other than NumPy. JAX's arrays are immutable, so they aren't."""
    return compat.is_array_api_obj(x) and not (compat.is_numpy_array(x) or compat.is_jax_array(x))


def to_host(x: Array) -> HostArray:
    if compat.is_cupy_array(x):
        return x.get()
    if compat.is_dask_array(x):
        return to_host(x.compute())
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    return np.from_dlpack(x, device="cpu") if is_foreign(x) else np.asarray(x)


def placed_like(x: Array, other: object) -> Array:
    """x in the library and on the device of `other`; NumPy unless `other` is another library's array."""
    if not is_foreign(other):
        return to_host(x)
    xp, device = namespace(other), device_of(other)
    if not (is_foreign(x) and namespace(x) is xp):
        x = np.require(to_host(x), requirements=["C", "W"])  # torch takes no reversed or read-only array
    elif device_of(x) == device:
        return x
    with current_device(other):
        return xp.asarray(x, device=device, copy=True)


def current_device(x: Array) -> AbstractContextManager[Any]:
    """CuPy allocates and launches on the current card, whichever card holds the operands."""
    return x.device if compat.is_cupy_array(x) else nullcontext()


def contiguous(x: Array) -> Array:
    """x laid out as kernels read it: C order and aligned. Copies only if it must."""
    if compat.is_numpy_array(x):
        return np.require(x, requirements=["C", "A"])
    if compat.is_cupy_array(x):
        return x if x.flags.c_contiguous else x.copy(order="C")
    return x.detach() if compat.is_torch_array(x) else x


def as_float64(x: Array) -> Array:
    xp = namespace(x)
    return xp.astype(x, xp.float64, copy=False)


def item_size(x: Array) -> int:
    return int(namespace(x).finfo(x.dtype).bits) // 8


def row_numbers(x: Array) -> Array:
    return namespace(x).arange(x.shape[0], device=device_of(x))


def joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts)


def map_arrays(change: Callable[[Array], Array], value: Any) -> Any:
    """`value`, with each array in it changed, through dictionaries and tuples."""
    if isinstance(value, dict):
        return {key: map_arrays(change, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map_arrays(change, item) for item in value)
    return change(value) if is_foreign(value) or isinstance(value, np.ndarray) else value
