"""The primitives: a contract each.

`portable` is complete, and `cpu` and `cuda` must agree with it. Throughout, X is a finite,
C-contiguous float32 or float64 matrix of fewer than 2³¹ rows. Centres and weights are float64, on
the device of X, and weights of None are all 1.

The *reference* distance adds float64 squared differences in feature order, with no FMA.
"""

from typing import Protocol

from gpuclust._arrays import Array
from gpuclust._ops.fuzzy_sums import FuzzySums
from gpuclust._ops.measure import Measure
from gpuclust._ops.moments import Moments
from gpuclust._ops.neighbors import RadiusIndex, k_nearest, least_label_within
from gpuclust._ops.paths import path_for, path_name
from gpuclust._ops.portable import draw_rows, largest_values, least_by_label
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.fuzzy import membership_sums
from gpuclust._ops.portable.reductions import lesser_by_label
from gpuclust._ops.portable.statistics import (
    column_moments,
    column_products,
    eigenvectors,
    mean_and_variance,
    product,
    singular_vectors,
)
from gpuclust._ops.portable.tiles import fill_by_tiles, fold_tiles
from gpuclust._ops.rounding import median_row, sample_of

__all__ = [
    "CenterSearch",
    "DistanceSums",
    "FuzzySums",
    "FuzzySweep",
    "LabelSums",
    "Measure",
    "Moments",
    "RadiusIndex",
    "SeedingMass",
    "Targets",
    "center_search",
    "column_moments",
    "column_products",
    "distance_sums",
    "distances",
    "draw_rows",
    "eigenvectors",
    "fill_by_tiles",
    "fold_tiles",
    "fuzzy_sweep",
    "k_nearest",
    "label_sums",
    "largest_magnitude",
    "largest_values",
    "least_by_label",
    "least_label_within",
    "lesser_by_label",
    "mean_and_variance",
    "median_row",
    "membership_sums",
    "nearest_center",
    "path_name",
    "product",
    "sample_of",
    "seeding_mass",
    "singular_vectors",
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

    total: Array

    def draw(self, targets: Array) -> Array:
        """The rows at which the running total of the mass passes each target. Any rows, if there is no mass."""

    def totals_with(self, candidates: Array) -> Array:
        """What `total` would be if each of these rows of the data became a seed."""

    def accept(self, choice: Array) -> None:
        """Make a seed of one of the last candidates. `choice` has shape (1,), so the host need not read it."""


class FuzzySweep(Protocol):
    memberships: Array
    """Those of the last step, (n, k) in the dtype of X. They may be overwritten by the next."""

    def step(self, centers: Array, m: float, scales: Array) -> FuzzySums:
        """Share each row out among the centres, in proportion to squared distance ** (-1 / (m - 1)).

        Features are multiplied by `scales` first. A row that lies on centres is shared among those alone.
        """


class DistanceSums(Protocol):
    def from_rows(self, positions: Array) -> Array:
        """For these rows of X, the float64 sum of their distances to the rows of each cell."""


def distance_sums(X: Array, cells: Array, n_cells: int, measure: Measure) -> DistanceSums:
    """`cells` is int32, and rises from 0 with no gaps."""
    return path_for(X, X.shape[0] // 16).DistanceSums(X, cells, n_cells, measure)


def fuzzy_sweep(X: Array, weights: Array | None, n_centers: int, origin: Array) -> FuzzySweep:
    """`origin` is a float64 point among the rows."""
    return path_for(X, n_centers).FuzzySweep(X, weights, n_centers, origin)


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
