"""What the array API leaves to each library: finding the namespace and crossing between libraries."""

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

ROWS_IN_A_STEP = 64  # of a reduction down columns; fewer need more steps, and more leave fewer blocks

_namespaces: dict[type, Any] = {scipy.sparse.csr_array: sparse.NAMESPACE}


def namespace(x: Array) -> Any:
    if type(x) not in _namespaces:
        _namespaces[type(x)] = compat.array_namespace(x)
    return _namespaces[type(x)]


def device_of(x: Array) -> Any:
    return "cpu" if type(x) is np.ndarray or is_sparse(x) else compat.device(x)


def is_foreign(x: Any) -> bool:
    """Whether x is an array of a library other than NumPy, and lies on one device."""
    if isinstance(x, (np.ndarray, np.generic, scipy.sparse.sparray)) or (
        compat.is_jax_array(x) and len(x.devices()) > 1
    ):
        return False
    return compat.is_array_api_obj(x) or card_of(x) is not None


def card_of(x: Any) -> int | None:
    """The number of the CUDA card on which CuPy can read x."""
    if compat.is_cupy_array(x):
        return x.device.id
    memory, number = _dlpack_device(x)
    return number if memory in DLPACK_CARD and _is_installed("cupy") else None


def borrowed(x: Array) -> Array:
    """Return another library's array as a NumPy or CuPy view of the same memory, if either can read it there.

    An array on a device without float64 is copied to the host, because all algorithms need that.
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
    """Return whether x is a tensor on Apple's GPU."""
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
    """A Dask array with NumPy chunks. Dask would join CuPy chunks on the current card, wherever they lie."""
    return x.map_blocks(to_host, meta=np.empty((0,) * x.ndim, x.dtype))


def to_card(x: Array, card: int) -> Array:
    """x as a CuPy array on this card. Nothing is copied if it is already there."""
    import cupy

    with cupy.cuda.Device(card):
        if card_of(x) is None:
            return cards.upload(to_host(x))
        return borrowed(x) if card_of(x) == card else cards.copy_to_current_card(borrowed(x))


def placed_like(x: Array, other: Any) -> Array:
    """x in the library and on the device of `other`; NumPy unless `other` is another library's array."""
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
        return namespace(other).asarray(x, device=device_of(other)) if card is None else namespace(other).from_dlpack(x)


def sparse_rows_like(other: Any, values: Array, columns: Array, starts: Array, n_columns: int) -> Any:
    """A CSR matrix: CuPy's on the card of `other` if that is a CuPy array, and otherwise SciPy's."""
    parts, shape = (values, columns, starts), (starts.shape[0] - 1, n_columns)
    if not compat.is_cupy_array(other):
        return scipy.sparse.csr_matrix(tuple(map(to_host, parts)), shape)
    from cupyx.scipy.sparse import csr_matrix

    with other.device:
        return csr_matrix(tuple(placed_like(part, other) for part in parts), shape)


def current_device(x: Array) -> AbstractContextManager[Any]:
    """CuPy allocates and launches on the current card, whichever card holds the operands."""
    return x.device if compat.is_cupy_array(x) else nullcontext()


def contiguous(x: Array) -> Array:
    """x laid out as kernels read it: C order and aligned. Copies only if it must."""
    if isinstance(x, np.ndarray):
        return x if x.flags.c_contiguous and x.flags.aligned else x.copy(order="C")
    if compat.is_cupy_array(x) and not x.flags.c_contiguous:
        with x.device:
            return x.copy(order="C")
    return x.detach() if compat.is_torch_array(x) else x


def cast(x: Array, dtype: Any) -> Array:
    """x in one of its library's dtypes. Nothing is copied if it has that dtype already."""
    if x.dtype == dtype:
        return x
    return cards.cast(x, dtype) if compat.is_cupy_array(x) else namespace(x).astype(x, dtype)


def as_float64(x: Array) -> Array:
    return cast(x, namespace(x).float64)


def down_columns(reduce: Callable[..., Array], x: Array) -> Array:
    """`reduce(x, axis=0)` for a matrix. CuPy would give a tall one to a single block, so rows go side by side first."""
    n, d = x.shape
    while compat.is_cupy_array(x) and n >= 4 * ROWS_IN_A_STEP:
        whole = n - n % ROWS_IN_A_STEP
        x = joined([reduce(x[:whole].reshape(ROWS_IN_A_STEP, -1), axis=0).reshape(-1, d), x[whole:]])
        n = x.shape[0]
    return reduce(x, axis=0)


def squared_norms(x: Array) -> Array:
    """Of each row. On CuPy, `vecdot` would be a matrix product for each."""
    return (x * x).sum(axis=1) if compat.is_cupy_array(x) else namespace(x).vecdot(x, x)


def item_size(x: Array) -> int:
    return getattr(x.dtype, "itemsize", None) or int(namespace(x).finfo(x.dtype).bits) // 8


def row_numbers(x: Array) -> Array:
    return namespace(x).arange(x.shape[0], device=device_of(x))


def are_equal(x: Array, y: Array) -> bool:
    """Whether both are of one library, device and shape, and hold the same values."""
    if type(x) is not type(y) or x.shape != y.shape or device_of(x) != device_of(y):
        return False
    if is_sparse(x):
        return all(np.array_equal(getattr(x, part), getattr(y, part)) for part in ("indptr", "indices", "data"))
    return bool((x == y).all() if type(x) is np.ndarray else namespace(x).all(x == y))


def sum_in_order(x: Array, axis: int) -> Array:
    """A sum that NumPy adds strictly from first to last, as a loop does. It holds a temporary as large as x."""
    index: list[Any] = [slice(None)] * x.ndim
    index[axis] = -1
    return namespace(x).cumulative_sum(x, axis=axis)[tuple(index)]


def take_rows(matrix: Array, indices: Array) -> Array:
    """`matrix[indices]`, for a matrix of indices."""
    xp = namespace(matrix)
    return xp.reshape(xp.take(matrix, xp.reshape(indices, (-1,)), axis=0), (*indices.shape, matrix.shape[1]))


def joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(max(parts, key=is_sparse)).concat(parts)


def map_arrays(change: Callable[[Array], Array], value: Any) -> Any:
    """`value`, with each array in it changed, through dictionaries and tuples."""
    if isinstance(value, dict):
        return {key: map_arrays(change, item) for key, item in value.items()}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map_arrays(change, item) for item in value)
    return change(value) if is_foreign(value) or isinstance(value, np.ndarray) or is_sparse(value) else value


def _dlpack_device(x: Any) -> tuple[int | None, int]:
    try:
        return x.__dlpack_device__()
    except (AttributeError, BufferError, TypeError, ValueError):  # not an exporter, or not of this array
        return None, 0


def _keeping_float64(like: Array) -> AbstractContextManager[Any]:
    """JAX would round float64 centres to float32."""
    if not compat.is_jax_array(like):
        return nullcontext()
    import jax.experimental

    home = jax if hasattr(jax, "enable_x64") else jax.experimental  # it moved in JAX 0.8
    return home.enable_x64(True)


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None
