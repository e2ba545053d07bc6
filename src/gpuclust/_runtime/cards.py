"""What CuPy needs beyond the array API: uploads, copies between cards, and casts that keep subnormals."""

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
    """`x.astype(dtype)` on the card of x. CuPy's own cast turns float32 subnormals into 0."""
    with x.device:
        if {x.dtype.name, np.dtype(dtype).name} == {"float32", "float64"}:
            return _float_cast(x.dtype.name)(x)
        return x.astype(dtype, copy=False)


def magnitudes_held(x: Any, tiny: float, ordinary: float) -> list[bool]:
    """Whether float32 x has a subnormal value, one between 0 and `tiny`, and one of at least `ordinary`."""
    import cupy

    found = cupy.zeros(3, np.bool_)
    _flag_magnitudes()(x, *np.array([tiny, ordinary], np.float32).view(np.uint32), found)
    return found.tolist()


@cache
def _float_cast(source: str) -> Any:
    import cupy

    if source == "float32":
        widen = 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))'
        return cupy.ElementwiseKernel("float32 x", "float64 y", widen, "widen_exactly")
    narrow = 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))'
    return cupy.ElementwiseKernel("float64 x", "float32 y", narrow, "narrow_gradually")


@cache
def _flag_magnitudes() -> Any:
    import cupy

    test = """
        const unsigned bits = __float_as_uint(x) & 0x7fffffff;
        if (bits && bits < 1 << 23) found[0] = true;
        if (bits && bits < tiny) found[1] = true;
        if (bits >= ordinary && !found[2]) found[2] = true;
    """
    return cupy.ElementwiseKernel("float32 x, uint32 tiny, uint32 ordinary", "raw bool found", test, "flag_magnitudes")
