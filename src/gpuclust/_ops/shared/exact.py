"""The arithmetic of exact sums, after Demmel and Nguyen, "Parallel reproducible summation" (2015).

Each term is split into pieces, one for each *bin*. A bin's pieces are whole multiples of one power of two, its *grain*,
and are so short that float64 adds all of them without rounding. So neither the order nor the grouping of the additions
matters, and subtracting a term undoes it exactly. A sum is rounded only when it is read.

`two_sum`, `halves`, `two_product` and `quotient` use only plain operators, so they serve arrays as well as numbers. The
CPU kernels compile them and `bins_for` with numba. The CUDA forms of this arithmetic are in `kernels/exact.cuh`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host

FLOAT64_BITS = 53  # in the significand
FLOAT32_BITS = 24
LEAST_EXPONENT = -1074  # of the smallest positive float64
MOST_PIECE_BITS = 50  # the longest piece that adding a splitter can round correctly
HALVING_FACTOR = 2.0**27 + 1  # Veltkamp's, which cuts a float64 into two halves of 26 bits
WEIGHT_SCALE = 2.0**300  # weights are summed at this scale, so that the lightest rows' products don't underflow
MOST_PARTS = 64  # rows that a `Totals` holds before it merges them; more takes memory, and fewer takes time


class Magnitudes(NamedTuple):
    """The smallest and the largest absolute value in an array. `a | b` gives those of two arrays together."""

    smallest: float  # leaving out zeros; infinity if there are only zeros
    largest: float  # NaN if any value is

    def __or__(self, other: "Magnitudes") -> "Magnitudes":
        is_other_larger = other.largest > self.largest or math.isnan(other.largest)
        return Magnitudes(min(self.smallest, other.smallest), other.largest if is_other_larger else self.largest)

    def exponents(self, precision: int) -> tuple[int, int]:
        """Return (low, high) such that every value is a multiple of 2**low, and smaller than 2**high.

        `precision` is the number of bits in the values' significands.
        """
        high = math.frexp(self.largest)[1]
        low = math.frexp(self.smallest)[1] - precision if self.largest else high
        return low, high


class Bins(NamedTuple):
    """The bins of one sum, from the coarsest down.

    Adding a bin's *splitter* to a value, and subtracting it again, rounds the value to that bin's grain.
    """

    first_splitter: float
    ratio: float  # of each splitter to the one before
    n_bins: int


class Binning(NamedTuple):
    """The bins for the weighted sums of a set of rows. All blocks of a dataset share one, so their tables can be added.

    A *table of sums* has a row for each label. It holds the sums of w x, as one run of features for each bin, and then
    the bins of the sum of w.
    """

    values: Bins
    weights: Bins
    weight_scale: float  # by which every weight is multiplied first

    def table_width(self, n_features: int) -> int:
        """Return the number of columns in a table of sums."""
        return self.values.n_bins * n_features + self.weights.n_bins


def bins_for(low: int, high: int, n_terms: int) -> Bins:
    """Return bins that can add `n_terms` multiples of 2**low exactly, if none of them is larger than 2**high."""
    piece_bits = min(MOST_PIECE_BITS, FLOAT64_BITS - math.frexp(float(n_terms))[1])
    first_grain = max(high - piece_bits, LEAST_EXPONENT)
    step = piece_bits + 1  # rounding leaves at most half a grain to the next bin
    n_later_bins = max(0, math.ceil((first_grain - max(low, LEAST_EXPONENT)) / step))
    # The first splitter's last bit is worth 2**first_grain.
    return Bins(math.ldexp(1.5, first_grain + FLOAT64_BITS - 1), math.ldexp(1.0, -step), 1 + n_later_bins)


def binning_for(n_rows: int, values: Magnitudes, item_size: int, weights: Magnitudes | None) -> Binning:
    """Return the binning for `n_rows` rows whose values and weights have these magnitudes.

    `item_size` is the number of bytes in a value. `weights` is None if every row weighs 1.
    """
    low, high = values.exponents(FLOAT64_BITS if item_size == 8 else FLOAT32_BITS)
    if weights is None:
        return Binning(bins_for(low, high, n_rows), bins_for(0, 0, n_rows), 1.0)
    scaled = Magnitudes(weights.smallest * WEIGHT_SCALE, weights.largest * WEIGHT_SCALE)
    weight_low, weight_high = scaled.exponents(FLOAT64_BITS)
    products = bins_for(low + weight_low, high + weight_high, 2 * n_rows)  # each product is two terms
    return Binning(products, bins_for(weight_low, weight_high, n_rows), WEIGHT_SCALE)


def split(terms: Array, bins: Bins) -> Iterator[Array]:
    """Yield the terms' pieces in each bin. They add up to the terms exactly."""
    splitter = bins.first_splitter
    for _ in range(bins.n_bins - 1):
        pieces = (terms + splitter) - splitter
        yield pieces
        terms = terms - pieces
        splitter *= bins.ratio
    yield terms


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a + b as rounded, and the error of that rounding (Knuth)."""
    rounded = a + b
    part_of_b = rounded - a
    return rounded, (a - (rounded - part_of_b)) + (b - part_of_b)


def halves(a: Any) -> tuple[Any, Any]:
    """Return two values of at most 26 significant bits each that add up to a exactly (Veltkamp)."""
    stretched = HALVING_FACTOR * a
    high = stretched - (stretched - a)
    return high, a - high


def two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Return a * b as rounded, and the error of that rounding (Dekker)."""
    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    rounded = a * b
    return rounded, (((a_high * b_high - rounded) + a_high * b_low) + a_low * b_high) + a_low * b_low


def quotient(total: Any, total_error: Any, weight: Any, weight_error: Any) -> Any:
    """Divide one sum by another, where each is given as its rounded value and its error.

    The result is right to about 100 bits before its one rounding. So identical rows have their own value as their mean.
    """
    estimate = total / weight
    product, product_error = two_product(estimate, weight)
    remainder = (((total - product) - product_error) + total_error) - estimate * weight_error
    return estimate + remainder / weight


class Totals(NamedTuple):
    """An exact sum for each label, on the host. Unlike tables of sums, these can be added whatever their bins were."""

    parts: HostArray  # (parts, labels); a column adds up to its label's sum, and a row can be added without rounding

    @classmethod
    def of_columns(cls, terms: Array, magnitudes: Magnitudes) -> "Totals":
        """Return the sum down each column of a float64 matrix, whose values have these magnitudes."""
        xp = namespace(terms)
        bins = bins_for(*magnitudes.exponents(FLOAT64_BITS), math.prod(terms.shape))
        axis = None if terms.shape[1] == 1 else 0  # CuPy adds a whole array much faster than a column
        bin_sums = [xp.sum(pieces, axis=axis, keepdims=True) for pieces in split(terms, bins)]
        return cls(to_host(xp.concat(bin_sums)))

    def __add__(self, other: "Totals") -> "Totals":  # type: ignore[override]
        """Return each label's exact sum over both sets of terms."""
        parts = np.concatenate([self.parts, other.parts])
        if len(parts) <= MOST_PARTS:
            return Totals(parts)
        sizes = np.abs(parts)
        return Totals.of_columns(parts, Magnitudes(sizes.min(where=sizes > 0, initial=math.inf), sizes.max()))

    def overall(self) -> float:
        """Return the sum over all labels, correctly rounded."""
        return math.fsum(np.add.reduce(self.parts, axis=1).tolist())

    def by_label(self) -> HostArray:
        """Return each label's sum, correctly rounded."""
        columns = zip(*self.parts.tolist(), strict=True)
        return np.fromiter(map(math.fsum, columns), float, self.parts.shape[1])
