"""What the array API leaves to each library: finding the namespace, and moving arrays between libraries.

The *host* is the CPU's memory, and a *card* is a CUDA GPU. A *foreign* array belongs to a library other than NumPy.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import array_api_compat as compat
import array_api_compat.numpy
import numpy as np
import scipy.sparse

from gpuclust._runtime import cards, sparse
from gpuclust._runtime.sparse import is_sparse

Array: TypeAlias = Any
"""An array of any library that array-api-compat supports."""

HostArray: TypeAlias = np.ndarray[Any, Any]

DLPACK_HOST = (1, 3)  # DLPack's device types: ordinary and pinned memory
DLPACK_CARD = (2, 13)  # CUDA's own and managed memory

# Each step of `down_columns` reduces this many rows to one. Fewer need more steps; more leave fewer CUDA blocks busy.
ROWS_IN_A_STEP = 64

_namespaces: dict[type, Any] = {scipy.sparse.csr_array: sparse.NAMESPACE}


def namespace(x: Array) -> Any:
    """Return the array API namespace of x. It is cached by type, because small calls ask for it many times."""
    if type(x) not in _namespaces:
        _namespaces[type(x)] = compat.array_namespace(x)
    return _namespaces[type(x)]


def device_of(x: Array) -> Any:
    """Return the device that holds x, as its own library names it. Sparse rows are on "cpu"."""
    return "cpu" if type(x) is np.ndarray or is_sparse(x) else compat.device(x)


def is_foreign(x: Any) -> bool:
    """Return whether x is an array of a library other than NumPy or SciPy, and lies on one device."""
    if isinstance(x, (np.ndarray, np.generic, scipy.sparse.sparray)):
        return False
    if compat.is_jax_array(x) and len(x.devices()) > 1:
        return False
    return compat.is_array_api_obj(x) or card_of(x) is not None


def card_of(x: Any) -> int | None:
    """Return the number of the CUDA card on which CuPy can read x, or None if there is none."""
    if compat.is_cupy_array(x):
        return x.device.id
    memory, number = _dlpack_device(x)
    return number if memory in DLPACK_CARD and _is_installed("cupy") else None


def borrowed(x: Array) -> Array:
    """Return another library's array as a NumPy or CuPy view of the same memory, if either can read it there.

    An array on a device without float64 is copied to the host, because all algorithms need float64.
    """
    if not is_foreign(x) or compat.is_cupy_array(x):
        return x
    card = card_of(x)
    if card is None:
        return to_host(x) if _dlpack_device(x)[0] in DLPACK_HOST or lacks_float64(x) else x
    x = _without_bfloat16(x)
    import cupy

    with cupy.cuda.Device(card):
        return cupy.from_dlpack(x.detach() if compat.is_torch_array(x) else x)


def lacks_float64(x: Any) -> bool:
    """Return whether x is on a device that has no float64, as a torch tensor on Apple's GPU is."""
    return compat.is_torch_array(x) and x.device.type == "mps"


def _without_bfloat16(x: Array) -> Array:
    """Return x in float32 if it is in bfloat16, which NumPy lacks and DLPack can't always carry."""
    return cast(x, namespace(x).float32) if "bfloat16" in str(getattr(x, "dtype", "")) else x


def borrowed_in_16_bits(x: Any) -> Array:
    """Return 16-bit floats on a card as a CuPy view of the same memory, or None for anything else."""
    name = str(getattr(x, "dtype", "")).removeprefix("torch.")
    if name not in ("float16", "bfloat16") or (card := card_of(x)) is None:
        return None
    if name == "float16" or compat.is_cupy_array(x):
        return borrowed(x)
    if not _is_installed("ml_dtypes"):  # which gives CuPy its bfloat16
        return None
    import ml_dtypes

    return to_card(x.view(namespace(x).int16), card).view(ml_dtypes.bfloat16)


def to_host(x: Array) -> HostArray:
    """Return x as a NumPy array, or as SciPy's matrix if it is sparse. bfloat16 becomes float32."""
    if type(x) is np.ndarray:
        return x
    if is_sparse(x):
        return sparse.as_scipy(x)
    if not is_foreign(x):
        return np.asarray(x)
    if compat.is_dask_array(x):
        return chunks_on_host(x).compute()
    x = _without_bfloat16(x)
    if card_of(x) is not None:
        with current_device(on_card := borrowed(x)):
            return on_card.get()
    if compat.is_torch_array(x):
        return x.numpy(force=True)
    return np.asarray(x) if compat.is_jax_array(x) else np.from_dlpack(x, device="cpu")


def chunks_on_host(x: Any) -> Any:
    """Return a Dask array with each of its chunks converted to NumPy.

    Use it before `compute`: Dask would join CuPy chunks on the current card, whichever cards hold them.
    """
    return x.map_blocks(to_host, meta=np.empty((0,) * x.ndim, x.dtype))


def to_card(x: Array, card: int) -> Array:
    """Return x as a CuPy array on this card. Nothing is copied if it is already there."""
    import cupy

    with cupy.cuda.Device(card):
        if card_of(x) is None:
            return cards.upload(to_host(x))
        return borrowed(x) if card_of(x) == card else cards.copy_to_current_card(borrowed(x))


def placed_like(x: Array, other: Any) -> Array:
    """Return x in the library and on the device of `other`.

    The result is on the host, as from `to_host`, if x is sparse or `other` is not a foreign array. float64 values stay
    on the CPU if the device of `other` can't hold them.
    """
    if type(other) is np.ndarray or not is_foreign(other) or is_sparse(x):
        return to_host(x)
    if type(x) is np.ndarray and compat.is_cupy_array(other):
        with other.device:
            return contiguous(cards.upload(x))
    if type(x) is type(other) and compat.is_array_api_obj(x) and device_of(x) == device_of(other):
        return x
    if (card := card_of(other)) is None:
        x = np.require(to_host(x), requirements=["C", "W"])  # torch takes no reversed or read-only array
    else:
        x = contiguous(to_card(x, card))
    if compat.is_cupy_array(other) or not compat.is_array_api_obj(other):
        return x
    if lacks_float64(other) and x.dtype == np.float64:
        return namespace(other).asarray(x, device="cpu")
    with current_device(x), _keeping_float64(other):
        xp = namespace(other)
        return xp.asarray(x, device=device_of(other)) if card is None else xp.from_dlpack(x)


def sparse_rows_like(other: Any, values: Array, columns: Array, starts: Array, n_columns: int) -> Any:
    """Return a CSR matrix: CuPy's on the card of `other` if that is a CuPy array, and otherwise SciPy's.

    `values`, `columns` and `starts` become its `data`, `indices` and `indptr`.
    """
    parts = values, columns, starts
    shape = starts.shape[0] - 1, n_columns
    if not compat.is_cupy_array(other):
        return scipy.sparse.csr_matrix(tuple(map(to_host, parts)), shape)
    from cupyx.scipy.sparse import csr_matrix

    with other.device:
        return csr_matrix(tuple(placed_like(part, other) for part in parts), shape)


def current_device(x: Array) -> AbstractContextManager[Any]:
    """Return a context in which the card of a CuPy array is the current one. For other arrays it does nothing.

    CuPy allocates and launches on the current card, whichever card holds the operands.
    """
    return x.device if compat.is_cupy_array(x) else nullcontext()


def contiguous(x: Array) -> Array:
    """Return x laid out as kernels read it: in C order and aligned. Nothing is copied if it already is.

    Only NumPy and CuPy arrays go to kernels, so others keep their layout. A torch tensor is detached from its
    gradients.
    """
    if isinstance(x, np.ndarray):
        return x if x.flags.c_contiguous and x.flags.aligned else x.copy(order="C")
    if compat.is_cupy_array(x) and not x.flags.c_contiguous:
        with x.device:
            return x.copy(order="C")
    return x.detach() if compat.is_torch_array(x) else x


def cast(x: Array, dtype: Any) -> Array:
    """Return x in one of its library's dtypes. Nothing is copied if it has that dtype already."""
    if x.dtype == dtype:
        return x
    return cards.cast(x, dtype) if compat.is_cupy_array(x) else namespace(x).astype(x, dtype)


def as_float64(x: Array) -> Array:
    return cast(x, namespace(x).float64)


def down_columns(reduce: Callable[..., Array], x: Array) -> Array:
    """Return `reduce(x, axis=0)` for a matrix, where `reduce` is an associative reduction such as `sum` or `max`.

    CuPy would give a tall, narrow matrix to a single thread block. So it is reduced in steps, each of which reshapes it
    to be short and wide.
    """
    n, d = x.shape
    while compat.is_cupy_array(x) and n >= 4 * ROWS_IN_A_STEP:
        whole = n - n % ROWS_IN_A_STEP
        reduced = reduce(x[:whole].reshape(ROWS_IN_A_STEP, -1), axis=0).reshape(-1, d)
        x = joined([reduced, x[whole:]])
        n = x.shape[0]
    return reduce(x, axis=0)


def squared_norms(x: Array) -> Array:
    """Return each row's sum of squares, in the dtype of x."""
    # On CuPy, `vecdot` would make a matrix product for each row.
    return (x * x).sum(axis=1) if compat.is_cupy_array(x) else namespace(x).vecdot(x, x)


def item_size(x: Array) -> int:
    """Return the bytes in one value of x. Where a library's dtypes don't give their size, x must hold floats."""
    return getattr(x.dtype, "itemsize", None) or int(namespace(x).finfo(x.dtype).bits) // 8


def row_numbers(x: Array) -> Array:
    """Return 0, 1, 2 and so on, one for each row of x, on its device."""
    return namespace(x).arange(x.shape[0], device=device_of(x))


def are_equal(x: Array, y: Array) -> bool:
    """Return whether two arrays are of one library, device and shape, and hold the same values."""
    if type(x) is not type(y) or x.shape != y.shape or device_of(x) != device_of(y):
        return False
    if is_sparse(x):
        return all(np.array_equal(getattr(x, part), getattr(y, part)) for part in ("indptr", "indices", "data"))
    return bool((x == y).all() if type(x) is np.ndarray else namespace(x).all(x == y))


def sum_in_order(x: Array, axis: int) -> Array:
    """Return the sum along an axis, which NumPy adds strictly from first to last, as a loop does.

    It holds a temporary as large as x.
    """
    index: list[Any] = [slice(None)] * x.ndim
    index[axis] = -1
    return namespace(x).cumulative_sum(x, axis=axis)[tuple(index)]


def take_rows(values: Array, indices: Array) -> Array:
    """Return `values[indices]` of a vector or a matrix. Unlike the array API's `take`, indices may have any shape."""
    xp = namespace(values)
    return xp.reshape(xp.take(values, xp.reshape(indices, (-1,)), axis=0), (*indices.shape, *values.shape[1:]))


def joined(parts: list[Array]) -> Array:
    """Concatenate the rows of some arrays. The result is sparse if any part is, and a single part is not copied."""
    return parts[0] if len(parts) == 1 else namespace(max(parts, key=is_sparse)).concat(parts)


def map_arrays(change: Callable[[Array], Array], value: Any) -> Any:
    """Return `value` with `change` applied to each array in it, also inside dictionaries and tuples."""
    if isinstance(value, dict):
        return {key: map_arrays(change, item) for key, item in value.items()}
    if isinstance(value, tuple):
        rebuild = getattr(type(value), "_make", tuple)  # a NamedTuple keeps its type
        return rebuild(map_arrays(change, item) for item in value)
    return change(value) if is_foreign(value) or isinstance(value, np.ndarray) or is_sparse(value) else value


def _dlpack_device(x: Any) -> tuple[int | None, int]:
    """Return DLPack's device type and device number for x, or (None, 0) if x can't be exported."""
    try:
        return x.__dlpack_device__()
    except (AttributeError, BufferError, TypeError, ValueError):  # not an exporter, or not of this array
        return None, 0


def _keeping_float64(like: Array) -> AbstractContextManager[Any]:
    """Return a context in which the library of `like` keeps float64. JAX would round centres to float32."""
    if not compat.is_jax_array(like):
        return nullcontext()
    import jax.experimental

    home = jax if hasattr(jax, "enable_x64") else jax.experimental  # it moved in JAX 0.8
    return home.enable_x64(True)


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None
