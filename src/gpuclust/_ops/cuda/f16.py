"""Rounding rows to f16 for the tensor cores, and checking that a card's tensor cores can be trusted with them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda import runtime
from gpuclust._ops.cuda.constants import HOPPER_SLAB_FEATURES, SLAB_WORDS, THREADS, WARP
from gpuclust._ops.cuda.runtime import Launch, blocks_for, bound, error_summary, launch
from gpuclust._ops.shared.rounding import Frame, f16_error
from gpuclust._runtime.arrays import Array, HostArray, device_of, placed_like, to_host
from gpuclust._runtime.progress import warn

LEAST_FEATURES = 16  # with fewer features, most of each product would be padding
LEAST_CAPABILITY = 80  # the first that has the instructions in kernels/ptx.cuh
N_UNEVEN = 8  # rows of the known-answer check that test how small terms are added to a large one

_is_trusted: dict[tuple[str, str], bool] = {}  # each check's outcome, by the card and the name of the kernels


class F16Rows(NamedTuple):
    """Rows moved into a frame and rounded to f16, padded to whole blocks.

    For rows q and t, `lows[q] + lows[t] - 2 * product` is a lower bound on their squared distance in the frame. Adding
    both slacks gives an upper bound.
    """

    words: Array  # two f16 in each
    lows: Array  # each row's squared norm, less its share of the error
    slacks: Array  # twice that share


class Packing(NamedTuple):
    """Room for f16 rows, and the launch that fills it. The launch can be repeated whenever the source rows change."""

    fill: Launch
    rows: F16Rows


def words_per_row(n_features: int) -> int:
    """Return the 32-bit words in a row of f16 features, padded to whole slabs."""
    return SLAB_WORDS * blocks_for(n_features, 2 * SLAB_WORDS)


class Packer:
    """Moves rows into one frame and rounds them to f16, on the card of `like`."""

    def __init__(self, frame: Frame, like: Array) -> None:
        self.origin = placed_like(frame.origin.astype(np.float64), like)
        self.scale = frame.scale

    def pack(self, X: Array, listed: Array, n_listed: Array, part: slice) -> F16Rows:
        """Return the rows `X[listed[part]]` in f16, as far as the list goes.

        `listed` is None for every row. `n_listed` is the list's length, as one int32 that stays on the card.
        """
        packing = self.packing(X, listed, n_listed, part)
        packing.fill()
        return packing.rows

    def pack_all(self, X: Array, order: Array = None) -> F16Rows:
        """Return all rows of X in f16, or `X[order]` if an order is given."""
        count = (X if order is None else order).shape[0]
        return self.pack(X, order, placed_like(np.array([count], np.int32), X), slice(0, count))

    def packing(self, X: Array, listed: Array, n_listed: Array, part: slice) -> Packing:
        """Prepare to pack the rows `X[listed[part]]` for kernels/tensor_tile.cuh, without launching anything."""
        d = X.shape[1]
        return self._packing("f16.pack_f16", X, listed, n_listed, part, words_per_row(d), f16_error(d))

    def packing_in_slabs(self, X: Array, n_rows: Array, error: tuple[float, float]) -> Packing:
        """Prepare to pack all rows for kernels/nearest_hopper.cu, allowing for this error's tolerance and floor."""
        words = blocks_for(X.shape[1], HOPPER_SLAB_FEATURES) * HOPPER_SLAB_FEATURES // 2
        return self._packing("nearest_hopper.pack_slabs", X, None, n_rows, slice(0, X.shape[0]), words, error)

    def _packing(
        self, kernel: str, X: Array, listed: Array, n_listed: Array, part: slice, words: int, error: tuple[float, float]
    ) -> Packing:
        """Allocate the f16 rows, and bind a kernel that takes packing.cuh's PACKING_PARAMETERS to fill them."""
        slots = THREADS * blocks_for(part.stop - part.start)
        lows = runtime.empty(slots, np.float32)
        slacks = runtime.empty(slots, np.float32)
        packed = F16Rows(runtime.empty((slots, words), np.uint32), lows, slacks)
        rows = X, np.int32(X.shape[1]), listed, n_listed, part.start
        blocks = slots * WARP // THREADS  # a warp for each slot
        return Packing(bound(kernel, blocks, *rows, self.origin, self.scale, *error, np.int32(words), *packed), packed)


def uses_tensor_cores(X: Array) -> bool:
    """Return whether to filter these rows on tensor cores. The filters' decisions are the same either way.

    The rows must be wide enough, and their card must be new enough and pass a check.
    """
    if X.shape[1] < LEAST_FEATURES or runtime.compute_capability(X) < LEAST_CAPABILITY:
        return False
    return passes_check(X, "The tensor-core kernels", "the plain kernels", _products_are_right)


def passes_check(like: Array, kernels: str, fallback: str, is_right: Callable[[Array], bool]) -> bool:
    """Return whether some kernels give a known answer on the card of `like`, as `is_right(like)` finds.

    Each card is checked once. A failure gives a warning, in which `kernels` and `fallback` name the kernels that failed
    and those that take their place.
    """
    card = str(device_of(like))
    if (card, kernels) not in _is_trusted:
        try:
            problem = None if is_right(like) else "a product was wrong"
        except MemoryError:
            raise  # says nothing about the kernels
        except Exception as error:  # for example, from an NVRTC that is too old for the card
            problem = error_summary(error)
        _is_trusted[card, kernels] = problem is None
        if problem:
            warn(f"{kernels} failed their check on {card} ({problem}). Using {fallback}.", RuntimeWarning)
    return _is_trusted[card, kernels]


def hard_products() -> tuple[HostArray, HostArray]:
    """Return the queries and targets for a known-answer check. f16 holds all their values exactly.

    Most rows are small integers. The last N_UNEVEN rows of each have one large feature among tiny ones.
    """
    rng = np.random.default_rng(0)
    queries = rng.integers(-8, 9, (THREADS, 96)).astype(float)
    targets = rng.integers(-8, 9, (128, 96)).astype(float)
    queries[-N_UNEVEN:] = targets[-N_UNEVEN:] = 2.0**-9
    queries[-N_UNEVEN:, 0] = 2.0 ** np.arange(N_UNEVEN)
    targets[-N_UNEVEN:, 0] = 1
    return queries, targets


def _products_are_right(like: Array) -> bool:
    """Return whether the tensor-core tile multiplies correctly on the card of `like`.

    Small integers must multiply exactly. One large feature among small ones must stay within the error bound.
    """
    queries, targets = hard_products()
    d = queries.shape[1]
    packer = Packer(Frame(np.zeros(d), 1.0), like)
    query_words = packer.pack_all(placed_like(queries, like)).words
    target_words = packer.pack_all(placed_like(targets, like)).words
    products = runtime.zeros((THREADS, len(targets)), np.float32)
    sizes = np.int32(words_per_row(d)), np.int32(len(targets))
    launch("f16.plain_products", 1, products, query_words, target_words, *sizes)

    errors = np.abs(to_host(products) - queries @ targets.T)
    allowed = d * 2.0**-22 * (np.abs(queries) @ np.abs(targets).T)
    allowed[:-N_UNEVEN, :-N_UNEVEN] = 0
    return bool((errors <= allowed).all())
