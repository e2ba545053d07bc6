"""What CuPy needs beyond the array API: uploads, copies between cards, and casts and minima that lose no bits."""

from functools import cache
from typing import Any

import numpy as np

UPLOAD_CHUNK_BYTES = 1 << 24  # larger chunks need fewer calls; smaller ones bound the copy of a strided array


def upload(host: np.ndarray) -> Any:
    """Copy a host array to the current card."""
    import cupy

    if host.nbytes <= UPLOAD_CHUNK_BYTES:
        return cupy.asarray(host)
    # `cupy.asarray` would pin a second copy of the whole array on the host, and keep it.
    on_card = cupy.empty(host.shape, host.dtype.newbyteorder("="))
    stream = cupy.cuda.get_current_stream()
    step = max(1, UPLOAD_CHUNK_BYTES // host[:1].nbytes)
    for start in range(0, len(host), step):
        rows = slice(start, start + step)
        on_card[rows].set(np.ascontiguousarray(host[rows], on_card.dtype), stream)
    stream.synchronize()
    return on_card


def copy_to_current_card(x: Any) -> Any:
    """Copy an array from another card, once the work that writes it is done."""
    import cupy

    with x.device:
        x = cupy.asarray(x, order="C")
        cupy.cuda.get_current_stream().synchronize()
    copy = x.copy()
    cupy.cuda.get_current_stream().synchronize()  # before the source's memory can be reused
    return copy


def cast(x: Any, dtype: Any) -> Any:
    """Return `x.astype(dtype)` on the card of x, keeping float32 subnormals, which CuPy's own cast turns into 0."""
    with x.device:
        if x.dtype.name == "bfloat16":  # the upper half of a float32
            x = (x.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        if {x.dtype.name, np.dtype(dtype).name} == {"float32", "float64"}:
            return _float_cast(x.dtype.name)(x)
        return x.astype(dtype, copy=False)


@cache
def _float_cast(source: str) -> Any:
    """Return a kernel that converts from `source`, "float32" or "float64", to the other, without flushing to 0."""
    import cupy

    if source == "float32":
        widen = 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))'
        return cupy.ElementwiseKernel("float32 x", "float64 y", widen, "widen_exactly")
    narrow = 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))'
    return cupy.ElementwiseKernel("float64 x", "float32 y", narrow, "narrow_gradually")


def least_at(places: Any, values: Any, size: int, empty: float) -> Any:
    """Return the least of the 64-bit values at each of `size` places, or `empty` where there is none.

    CuPy's `minimum.at` rounds float64 to float32, and lacks int64. So the values become unsigned keys in the same
    order.
    """
    import cupy

    sign = np.uint64(1 << 63)

    def with_negatives_reversed(bits: Any) -> Any:  # which is its own inverse; a float's bits rise with its magnitude
        return cupy.where(bits >= sign, bits ^ ~sign, bits) if values.dtype.kind == "f" else bits

    def keys_of(x: Any) -> Any:
        return with_negatives_reversed(cupy.ascontiguousarray(x).view(np.uint64)) ^ sign

    least = keys_of(cupy.full(size, empty, values.dtype))
    cupy.minimum.at(least, places, keys_of(values))
    return with_negatives_reversed(least ^ sign).view(values.dtype)
