"""The primitives: a contract each, and the choice of path.

`portable` is complete, and `cpu` and `cuda` must agree with it. Throughout, X is a finite,
C-contiguous float32 or float64 matrix of fewer than 2³¹ rows. Centres and weights are float64, on
the device of X, and weights of None are all 1.

The *reference* distance adds float64 squared differences in feature order, with no FMA.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Protocol

import array_api_compat as compat

from gpuclust._arrays import Array, HostArray
from gpuclust._ops import portable
from gpuclust._ops.moments import Moments
from gpuclust._ops.portable import draw_rows, largest_values, least_by_label
from gpuclust._settings import settings

__all__ = [
    "CenterSearch",
    "LabelSums",
    "Moments",
    "SeedingMass",
    "center_search",
    "distances",
    "draw_rows",
    "label_sums",
    "largest_magnitude",
    "largest_values",
    "least_by_label",
    "nearest_center",
    "path_name",
    "seeding_mass",
    "squared_distance_to_own",
]

SMALL_WORK = 1 << 24  # below this a portable pass takes milliseconds, and loading a compiler would not pay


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
    return _path(X, n_centers).CenterSearch(X, cache_bytes_per_row)


def label_sums(X: Array, weights: Array | None, n_labels: int) -> LabelSums:
    """Sums by label, to repeat as the labels change. A row of weight 0 is absent."""
    return _path(X, n_labels).LabelSums(X, weights, n_labels)


def seeding_mass(X: Array, weights: Array | None, first_seed: Array, n_seeds: int) -> SeedingMass:
    return _path(X, n_seeds).SeedingMass(X, weights, first_seed)


def distances(X: Array, centers: Array) -> Array:
    """All Euclidean distances, (n, k) in the dtype of X, to its accuracy or 1e-9; 0 for identical rows."""
    return _path(X, centers.shape[0]).distances(X, centers)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """The reference's float64 squared distance from each row to `centers[label]`."""
    return _path(X, centers.shape[0]).squared_distance_to_own(X, centers, labels)


def largest_magnitude(X: Array) -> float:
    """max |X|, or NaN if X holds one."""
    return _path(X, 0).largest_magnitude(X)


def path_name(X: Array, n_centers: int) -> str:
    """Which of "portable", "cpu" and "cuda" compares X with this many centres."""
    kernels, (n_rows, n_features) = settings().kernels, X.shape
    work = n_rows * (n_centers + 8) * (n_features + 16)  # the constants stand for per-row and per-pair overhead
    if kernels != "portable" and has_cuda_kernels(X):
        return _if_installed("cuda")
    if compat.is_numpy_array(X) and (kernels == "tuned" or (kernels == "auto" and work >= SMALL_WORK)):
        return _if_installed("cpu")
    return "portable"


def has_cuda_kernels(X: Array) -> bool:
    return bool(compat.is_cupy_array(X))


def _if_installed(name: str) -> str:
    return name if find_spec(f"{__name__}.{name}") else "portable"


def _path(X: Array, n_centers: int) -> ModuleType:
    name = path_name(X, n_centers)
    return portable if name == "portable" else import_module(f"{__name__}.{name}")
