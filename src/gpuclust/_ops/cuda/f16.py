"""Rows in f16 for the tensor cores, and whether a card's tensor cores can be trusted with them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda import runtime
from gpuclust._ops.cuda.constants import HOPPER_SLAB_FEATURES, SLAB_WORDS, THREADS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, bound, error_summary, launch
from gpuclust._ops.shared.rounding import Frame, f16_error
from gpuclust._runtime.arrays import Array, HostArray, device_of, placed_like, to_host
from gpuclust._runtime.progress import warn

LEAST_FEATURES = 16  # with fewer, most of each product would be padding
LEAST_CAPABILITY = 80
N_UNEVEN = 8  # rows of the known-answer check that test how small terms are added to a large one

_is_trusted: dict[tuple[str, str], bool] = {}  # by card and kernels


class F16Rows(NamedTuple):
    words: Array  # two f16 in each
    lows: Array
    slacks: Array


Packing = tuple[Callable[[], None], F16Rows]


def words_per_row(n_features: int) -> int:
    return SLAB_WORDS * blocks_for(n_features, 2 * SLAB_WORDS)


class Packer:
    """Puts rows on one device into one frame."""

    def __init__(self, frame: Frame, like: Array) -> None:
        self.origin, self.scale = placed_like(frame.origin.astype(np.float64), like), frame.scale

    def pack(self, X: Array, listed: Array, n_listed: Array, part: slice) -> F16Rows:
        """The rows `listed[part]`, as far as the list goes. Its length stays on the device. None lists every row."""
        fill, packed = self.packing(X, listed, n_listed, part)
        fill()
        return packed

    def pack_all(self, X: Array, order: Array = None) -> F16Rows:
        count = (X if order is None else order).shape[0]
        return self.pack(X, order, placed_like(np.array([count], np.int32), X), slice(0, count))

    def packing(self, X: Array, listed: Array, n_listed: Array, part: slice) -> Packing:
        """Return the launch that `pack` makes, to repeat as X changes, and the arrays that it fills."""
        d = X.shape[1]
        return self._packing("f16.pack_f16", X, listed, n_listed, part, words_per_row(d), f16_error(d))

    def packing_in_slabs(self, X: Array, n_rows: Array, error: tuple[float, float]) -> Packing:
        """Return a packing of all rows in the layout of kernels/nearest_hopper.cu."""
        words = blocks_for(X.shape[1], HOPPER_SLAB_FEATURES) * HOPPER_SLAB_FEATURES // 2
        return self._packing("nearest_hopper.pack_slabs", X, None, n_rows, slice(0, X.shape[0]), words, error)

    def _packing(
        self, kernel: str, X: Array, listed: Array, n_listed: Array, part: slice, words: int, error: tuple[float, float]
    ) -> Packing:
        slots = THREADS * blocks_for(part.stop - part.start)
        lows, slacks = runtime.empty(slots, np.float32), runtime.empty(slots, np.float32)
        packed = F16Rows(runtime.empty((slots, words), np.uint32), lows, slacks)
        rows = X, np.int32(X.shape[1]), listed, n_listed, part.start
        arguments = *rows, self.origin, self.scale, *error, np.int32(words), *packed
        return bound(kernel, slots * WARP // THREADS, *arguments), packed


def uses_tensor_cores(X: Array) -> bool:
    """Decisions are the same either way."""
    if X.shape[1] < LEAST_FEATURES or runtime.compute_capability(X) < LEAST_CAPABILITY:
        return False
    return passes_check(X, "The tensor-core kernels", "the plain kernels", _products_are_right)


def passes_check(like: Array, kernels: str, fallback: str, is_right: Callable[[Array], bool]) -> bool:
    """Return whether some kernels give a known answer on the card of `like`. It checks once, and warns if not."""
    card = str(device_of(like))
    if (card, kernels) not in _is_trusted:
        try:
            problem = None if is_right(like) else "a product was wrong"
        except MemoryError:
            raise
        except Exception as error:  # an NVRTC too old for the card, for one
            problem = error_summary(error)
        _is_trusted[card, kernels] = problem is None
        if problem:
            warn(f"{kernels} failed their check on {card} ({problem}). Using {fallback}.", RuntimeWarning)
    return _is_trusted[card, kernels]


def hard_products() -> tuple[HostArray, HostArray]:
    """Return queries and targets of small integers. The last few of each have one large feature among tiny ones."""
    rng = np.random.default_rng(0)
    queries = rng.integers(-8, 9, (THREADS, 96)).astype(float)
    targets = rng.integers(-8, 9, (128, 96)).astype(float)
    queries[-N_UNEVEN:] = targets[-N_UNEVEN:] = 2.0**-9
    queries[-N_UNEVEN:, 0] = 2.0 ** np.arange(N_UNEVEN)
    targets[-N_UNEVEN:, 0] = 1
    return queries, targets


def _products_are_right(like: Array) -> bool:
    """Small integers must multiply exactly. One large feature among small ones must stay within the error bound."""
    queries, targets = hard_products()
    d = queries.shape[1]
    packer = Packer(Frame(np.zeros(d), 1.0), like)
    words = [packer.pack_all(placed_like(rows, like)).words for rows in (queries, targets)]
    products = runtime.zeros((THREADS, len(targets)), np.float32)
    launch("f16.plain_products", 1, products, *words, np.int32(words_per_row(d)), np.int32(len(targets)))
    allowed = d * 2.0**-22 * (np.abs(queries) @ np.abs(targets).T)
    allowed[:-N_UNEVEN, :-N_UNEVEN] = 0
    return bool((np.abs(to_host(products) - queries @ targets.T) <= allowed).all())
