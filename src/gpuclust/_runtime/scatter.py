"""Following indices, and writing values at them. The array API can do the second only through a sort."""

from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._runtime import cards
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, row_numbers
from gpuclust._runtime.sorting import fold_by_label


def written_at(array: Array, places: Array, values: Array | float) -> Array:
    """Return a vector after `array[places] = values`. It may be changed in place.

    Where places repeat, their values must be equal.
    """
    if _can_scatter(array):
        array[places] = values
        return array
    xp = namespace(array)
    if places.shape[0] == 0:
        return array
    writers = least_at(places, row_numbers(places), array.shape[0], places.shape[0])
    is_written = writers < places.shape[0]
    if not isinstance(values, int | float):
        values = xp.astype(xp.take(values, xp.where(is_written, writers, 0)), array.dtype)
    return xp.where(is_written, values, array)


def inverse_of(permutation: Array) -> Array:
    """Return the place of each number in a permutation."""
    xp = namespace(permutation)
    return written_at(xp.empty_like(permutation), permutation, xp.astype(row_numbers(permutation), permutation.dtype))


def chain_ends(pointers: Array) -> Array:
    """Return the item at which each item's chain of pointers ends. Such an item points to itself.

    This is *pointer jumping*: every item takes its target's pointer, which doubles the distance covered in each step.
    """
    xp = namespace(pointers)
    while xp.any((further := xp.take(pointers, pointers)) != pointers):
        pointers = further
    return pointers


def sums_at(places: Array, values: Array | None, size: int) -> Array:
    """Return the float64 sum of the values at each of `size` places, or the number of them if `values` is None.

    A card adds in any order, so the sums must be exact, as those of counts are.
    """
    xp = namespace(places)
    if isinstance(places, np.ndarray):
        return as_float64(np.bincount(places, values, size))
    values = xp.ones_like(places, dtype=xp.float64) if values is None else as_float64(values)
    return _folded_at("add", places, values, size, 0.0)


def least_at(places: Array, values: Array, size: int, empty: float) -> Array:
    """Return the least of the values at each of `size` places, or `empty` where there is none. No value exceeds it."""
    if compat.is_cupy_array(values) and values.itemsize == 8:
        return cards.least_at(places, values, size, empty)
    return _folded_at("minimum", places, values, size, empty)


def _folded_at(ufunc: str, places: Array, values: Array, size: int, empty: float) -> Array:
    """Return the values at each place, combined by the elementwise function of this name."""
    xp = namespace(values)
    combine: Any = getattr(xp, ufunc)
    if not _can_scatter(values):
        return fold_by_label(combine, values, places, size, empty)
    result = xp.full(size, empty, dtype=values.dtype, device=device_of(values))
    combine.at(result, places, values)
    return result


def _can_scatter(x: Array) -> bool:
    return isinstance(x, np.ndarray) or compat.is_cupy_array(x)
