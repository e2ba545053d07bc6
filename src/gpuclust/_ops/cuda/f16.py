"""Rows in f16 for the tensor cores, and whether a card's tensor cores can be trusted with them."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda import runtime
from gpuclust._ops.cuda.constants import SLAB_WORDS, THREADS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, error_summary, launch
from gpuclust._ops.rounding import Frame, f16_error
from gpuclust._runtime.arrays import Array, device_of, namespace, placed_like, to_host
from gpuclust._runtime.warn import warn

LEAST_FEATURES = 16  # with fewer, most of each product would be padding
LEAST_CAPABILITY = 80

_is_trusted: dict[str, bool] = {}


class F16Rows(NamedTuple):
    words: Array  # two f16 in each
    lows: Array
    slacks: Array


def words_per_row(n_features: int) -> int:
    return SLAB_WORDS * blocks_for(n_features, 2 * SLAB_WORDS)


class Packer:
    """Puts rows on one device into one frame."""

    def __init__(self, frame: Frame, like: Array) -> None:
        self.origin, self.scale = placed_like(frame.origin.astype(np.float64), like), frame.scale

    def pack(self, X: Array, listed: Array, n_listed: Array, part: slice) -> F16Rows:
        """The rows `listed[part]`, as far as the list goes. Its length stays on the device. None lists every row."""
        d = X.shape[1]
        slots = THREADS * blocks_for(part.stop - part.start)
        words = words_per_row(d)
        packed = F16Rows(
            runtime.empty((slots, words), np.uint32), *(runtime.empty(slots, np.float32) for _ in range(2))
        )
        rows, frame = (X, np.int32(d), listed, n_listed, part.start), (self.origin, self.scale, *f16_error(d))
        launch("f16.pack_f16", slots * WARP // THREADS, *rows, *frame, np.int32(words), *packed)
        return packed

    def pack_all(self, X: Array, order: Array = None) -> F16Rows:
        count = (X if order is None else order).shape[0]
        return self.pack(X, order, placed_like(np.array([count], np.int32), X), slice(0, count))


def uses_tensor_cores(X: Array) -> bool:
    """Decisions are the same either way."""
    if X.shape[1] < LEAST_FEATURES or runtime.compute_capability(X) < LEAST_CAPABILITY:
        return False
    if (card := str(device_of(X))) not in _is_trusted:
        problem = _known_answer_problem(X)
        _is_trusted[card] = problem is None
        if problem:
            message = f"The tensor-core kernels failed their check on {card} ({problem}). Using the plain kernels."
            warn(message, RuntimeWarning)
    return _is_trusted[card]


def _known_answer_problem(like: Array) -> str | None:
    """Small integers must multiply exactly. One large feature among small ones must stay within the error bound."""
    rng = np.random.default_rng(0)
    xp = namespace(like)
    d = 96
    queries = rng.integers(-8, 9, (THREADS, d)).astype(float)
    targets = rng.integers(-8, 9, (128, d)).astype(float)
    queries[-8:], targets[-8:] = 2.0**-9, 2.0**-9
    queries[-8:, 0] = 2.0 ** np.arange(8)
    targets[-8:, 0] = 1
    try:
        packer = Packer(Frame(np.zeros(d), 1.0), like)
        words = [packer.pack_all(placed_like(rows, like)).words for rows in (queries, targets)]
        products = xp.zeros((THREADS, len(targets)), dtype=xp.float32, device=device_of(like))
        launch("f16.plain_products", 1, products, *words, np.int32(words_per_row(d)), np.int32(len(targets)))
        errors = np.abs(to_host(products) - queries @ targets.T)
    except MemoryError:
        raise
    except Exception as error:  # an NVRTC too old for the card, for one
        return error_summary(error)
    allowed = d * 2.0**-22 * (np.abs(queries) @ np.abs(targets).T)
    allowed[:-8, :-8] = 0
    return None if (errors <= allowed).all() else "a product was wrong"
