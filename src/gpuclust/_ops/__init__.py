"""The primitives: a contract each.

`portable` is complete, and `cpu` and `cuda` must agree with it. Throughout, X is a finite,
C-contiguous float32 or float64 matrix of fewer than 2³¹ rows. Centres and weights are float64, on
the device of X, and weights of None are all 1.

The *reference* distance adds float64 squared differences in feature order, with no FMA.
"""

from typing import Protocol

from gpuclust._arrays import Array, HostArray
from gpuclust._ops.moments import Moments
from gpuclust._ops.neighbors import RadiusIndex, k_nearest, least_label_within
from gpuclust._ops.paths import path_for, path_name
from gpuclust._ops.portable import draw_rows, largest_values, least_by_label
from gpuclust._ops.portable.tiles import fill_by_tiles

__all__ = [
    "CenterSearch",
    "LabelSums",
    "Moments",
    "RadiusIndex",
    "SeedingMass",
    "center_search",
    "distances",
    "draw_rows",
    "fill_by_tiles",
    "k_nearest",
    "label_sums",
    "largest_magnitude",
    "largest_values",
    "least_by_label",
    "least_label_within",
    "nearest_center",
    "path_name",
    "seeding_mass",
    "squared_distance_to_own",
]


class CenterSearch(Protocol):
    def nearest(self, centers: Array) -> Array:
        """Each row's nearest centre by the reference, as int32; ties go to the lowest index.

        The array may be overwritten by the next call.
        """


class LabelSums(Protocol):
    def moments(self, labels: Array) -> Moments:
        """The sums of the rows under these labels. They may be overwritten by the next call."""


class SeedingMass(Protocol):
    """Each row's weight times its squared distance to the nearest seed so far."""

    total: float

    def draw(self, targets: HostArray) -> HostArray:
        """The rows at which the running total of the mass passes each target."""

    def totals_with(self, candidates: Array) -> HostArray:
        """What `total` would be if each of these rows of the data became a seed."""

    def accept(self, choice: int) -> None:
        """Make a seed of one of the last candidates."""


def nearest_center(X: Array, centers: Array) -> Array:
    """One answer of a `CenterSearch`."""
    return center_search(X, centers.shape[0], cache_bytes_per_row=0).nearest(centers)


def center_search(X: Array, n_centers: int, cache_bytes_per_row: int) -> CenterSearch:
    """A search to repeat as the centres move. Its cache changes the time, never the result."""
    return path_for(X, n_centers).CenterSearch(X, cache_bytes_per_row)


def label_sums(X: Array, weights: Array | None, n_labels: int) -> LabelSums:
    """Sums by label, to repeat as the labels change. A row of weight 0 is absent."""
    return path_for(X, n_labels).LabelSums(X, weights, n_labels)


def seeding_mass(X: Array, weights: Array | None, first_seed: Array, n_seeds: int) -> SeedingMass:
    return path_for(X, n_seeds).SeedingMass(X, weights, first_seed)


def distances(X: Array, centers: Array) -> Array:
    """All Euclidean distances, (n, k) in the dtype of X, to its accuracy or 1e-9; 0 for identical rows."""
    return path_for(X, centers.shape[0]).distances(X, centers)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """The reference's float64 squared distance from each row to `centers[label]`."""
    return path_for(X, centers.shape[0]).squared_distance_to_own(X, centers, labels)


def largest_magnitude(X: Array) -> float:
    """max |X|, or NaN if X holds one."""
    return path_for(X, 0).largest_magnitude(X)
