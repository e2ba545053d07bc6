"""Moving a stream of host chunks to the device that computes."""

from collections.abc import Iterator, Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._arrays import Array, HostArray, placed_like


def uploaded(chunks: Sequence[HostArray], dtype: Any, like: Array) -> Iterator[Array]:
    """Each chunk in this dtype, on the device of `like`. The first chunk is the largest."""
    if not compat.is_cupy_array(like):
        return (placed_like(np.asarray(chunk, dtype, order="C"), like) for chunk in chunks)
    return _through_pinned_buffers(chunks, dtype)


def _through_pinned_buffers(chunks: Sequence[HostArray], dtype: Any) -> Iterator[Array]:
    """The host fills one buffer while the card copies the other and works on it."""
    import cupy
    import cupyx

    stream = cupy.cuda.get_current_stream()
    buffers, copied = [cupyx.empty_pinned(chunks[0].shape, dtype) for _ in range(2)], [None, None]
    try:
        for number, chunk in enumerate(chunks):
            if (event := copied[number % 2]) is not None:
                event.synchronize()
            staged = buffers[number % 2][: len(chunk)]
            staged[...] = chunk
            block = cupy.empty(staged.shape, dtype)
            block.set(staged, stream)
            copied[number % 2] = stream.record()
            yield block
    finally:
        stream.synchronize()  # before the buffers go back to the pool


def card_bytes(like: Array) -> float:
    """All of the card's memory, not what is free now, which must not steer a result."""
    return like.device.mem_info[1] if compat.is_cupy_array(like) else float("inf")
