"""Error bounds for the distance filters of all three paths, and the frames that keep those bounds tight.

A *filter* is quick arithmetic that stands in for the reference. Rows are centred and scaled by a *frame*, and their
squared distance is taken as `|x|² + |c|² - 2 x·c`. With N = |x|² + |c|², that value is within `tolerance * N + floor`
of the reference's. Pairs that this interval can't decide go to the reference. In the derivations, d is the number of
features.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._runtime.arrays import Array, HostArray, as_float64, item_size, namespace, placed_like, to_host
from gpuclust._runtime.sparse import dense
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

# Limits on squared lengths in the float32 filter, after scaling. Beyond the first two, products could overflow.
LARGEST_ROW_NORM = 2.0**90  # a row past this goes to the reference
LARGEST_CENTER_NORM = 2.0**100  # a centre past this is only known to be FAR_CENTER away from ordinary rows
FAR_CENTER = 2.0**98  # a squared distance; the two limits leave at least (2⁵⁰ - 2⁴⁵)², which is more

# The absolute error of a filter's squared distance.
FLOAT32_FLOOR = 2.0**-100  # covers underflow, flushed subnormals included
FLOAT64_FLOOR = 2.0**-1000

# Limits on squared lengths in the f16 filter, after scaling.
LARGEST_F16_QUERY = 2.0**26  # the filter decides nothing for a query past this
LARGEST_F16_NORM = 2.0**30  # a row past this is not packed, and is only known to be FAR_F16 away from ordinary queries
FAR_F16 = 2.0**29  # a squared distance; the two limits leave at least (2¹⁵ - 2¹³)², which is more

LEAST_RATIO = 2.0**-1000  # a ratio of squared distances below this counts as 0

LARGEST_VALUE = 1e140  # of any input; up to this, sums of squares stay inside float64

FRAME_SAMPLE = 63  # rows that set the frame; a poor frame costs time, never accuracy


def float32_tolerance(n_features: int) -> float:
    """Return the float32 filter's largest error, as a share of |x|² + |c|²."""
    # In roundings of size 2⁻²⁴ N: d for the dot product, d/8 for a norm summed in at least 8 parts,
    # 4 for the rounded inputs, and the rest for the last additions, the reference's own error, and
    # any order of summation under 8 features.
    return math.expm1((1.125 * n_features + 32) * 2.0**-24)


def f16_error(n_features: int) -> tuple[float, float]:
    """Return the tolerance, and the floor for each of a pair's rows, of a filter on f16 tensor cores."""
    # Rounding both rows to 11 bits moves 2 x·c by 2⁻¹⁰ N, and subnormals move it by 2⁻¹⁶ N and the floor.
    tolerance, floor = f16_summing_error(n_features)
    return 2.0**-10 + 2.0**-16 + tolerance, floor


def f16_summing_error(n_features: int) -> tuple[float, float]:
    """Return the tolerance and each row's floor on f16 tensor cores, for rows that f16 holds exactly."""
    # Tensor cores truncate as they add, by under 2⁻²² of the terms' sizes for each feature; each card is checked.
    # Tags in a score's low bits move it by under 2⁻¹⁶ N.
    return 2.0**-16 + n_features * 2.0**-21 + float32_tolerance(n_features), n_features * 2.0**-32


def split_f16_error(n_features: int) -> tuple[float, float]:
    """Return the tolerance and the floor where each value is split into two f16: its leading 11 bits, and the rest."""
    # In units of 2⁻²² N: d for truncated additions, and 12 for the rounded parts and the product that is left out.
    return (1.01 * n_features + 12) * 2.0**-22, n_features * 2.0**-23


def float64_tolerance(n_features: int) -> float:
    """Return the float64 filter's largest error, as a share of |x|² + |c|²."""
    # In roundings of size 2⁻⁵³ N: d for the dot product, d for the norms, 2d for the reference.
    return (4 * n_features + 24) * 2.0**-53


class DifferenceError(NamedTuple):
    """How far a sum of squared differences, in the rows' own dtype, can be from the reference's."""

    relative: float
    floor: float


def difference_error(X: Array, of_rounded_units: bool = False) -> DifferenceError:
    """Return the error bound for squared distances that are summed from differences in the dtype of X.

    `of_rounded_units` says that the rows are float32 roundings of the unit vectors which the reference compares.
    """
    # Every term is positive, so the error is relative: d + 2 roundings, as many in the reference, and the test's own.
    rounding, floor = (2.0**-24, FLOAT32_FLOOR) if item_size(X) <= 4 else (2.0**-53, FLOAT64_FLOOR)
    relative = math.expm1((2 * X.shape[1] + 12) * rounding)
    if not of_rounded_units:
        return DifferenceError(relative, floor)
    # Rounding two unit vectors to float32 moves a distance r by e = 2⁻²³ at most, and 2 r e is under 2⁻¹⁶ r² + 2¹⁶ e².
    return DifferenceError(relative + 2.0**-15, 2.0**-29)


class Frame(NamedTuple):
    """An origin and a power-of-two scale, such that `(x - origin) * scale` brings typical rows near 1.

    Both are exact in the dtype in which the rows are filtered.
    """

    origin: HostArray
    scale: float


def median_row(X: Array) -> Array:
    """Return each column's median over a sample of rows. Unlike the mean, it ignores outliers."""
    sample = dense(sample_of(X))
    return namespace(X).sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


def computing_dtype(dtype: Any) -> Any:
    """Return the dtype in which rows of this NumPy or CuPy dtype are filtered: float32 for 16-bit floats too."""
    return np.float64 if dtype == np.float64 else np.float32


def frame_of(X: Array) -> Frame:
    """Return a frame for the rows, from a sample's median and its typical largest difference from that median."""
    sample = to_host(sample_of(X))
    sample = sample.astype(computing_dtype(sample.dtype), copy=False)
    origin = np.partition(sample, len(sample) // 2, axis=0)[len(sample) // 2]
    reach = np.abs(sample.astype(np.float64) - origin).max(axis=1)
    reach = np.sort(reach[reach > 0])
    typical = reach[len(reach) // 2] if len(reach) else 1.0
    # The limits keep the floor above subnormals that a GPU flushes, and above what underflows in the reference.
    least, most = (-120, 50) if sample.dtype == np.float32 else (-400, 400)
    exponent = min(max(-math.frexp(typical)[1], least), most)
    return Frame(origin, 2.0**exponent)


def float32_scale(X: Array) -> float:
    """Return a power of two that keeps typical squared differences of X in float32's range, or 1 for float64."""
    return frame_of(X).scale if item_size(X) <= 4 else 1.0


def frame_of_centers(centers: HostArray, dtype: Any) -> Frame:
    """Return a frame for any rows of this dtype that lie among the centres."""
    dtype = computing_dtype(dtype)
    largest = float(np.finfo(dtype).max)
    return frame_of(sample_of(centers).clip(-largest, largest).astype(dtype))


def sample_of(X: Array) -> Array:
    """Return at most FRAME_SAMPLE evenly spaced rows of X."""
    stride = -(-X.shape[0] // FRAME_SAMPLE)  # rounded up
    return X[::stride, ...]


def differ_only_under(X: Array, least: float) -> bool:
    """Return whether some two rows appear to differ only in values whose magnitude is under `least`.

    Many embeddings hold a few tiny values, which do no harm unless they alone tell two rows apart. Each row's large
    values and its tiny ones are hashed separately, by projecting them onto a fixed random direction.
    """
    xp = namespace(X)
    direction = placed_like(1 + np.random.default_rng(0).random(X.shape[1]), X)

    def keys_of(rows: slice) -> Array:
        tile = as_float64(X[rows, :])
        is_tiny = xp.abs(tile) < least
        tile = tile * direction
        return xp.stack([xp.sum(xp.where(part, tile, 0.0), axis=1) for part in (~is_tiny, is_tiny)], axis=1)

    keys = fill_by_tiles(keys_of, X, IN_CACHE * X.shape[1], xp.float64, (2,))
    keys = xp.take(keys, xp.argsort(keys[:, 0], stable=False), axis=0)
    have_same_large_values = keys[1:, 0] == keys[:-1, 0]
    have_other_tiny_values = keys[1:, 1] != keys[:-1, 1]
    return bool(xp.any(have_same_large_values & have_other_tiny_values))
