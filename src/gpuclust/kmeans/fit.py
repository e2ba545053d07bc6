"""From checked parameters and rows to the best clustering of several starts."""

import warnings
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from sklearn.exceptions import ConvergenceWarning

from gpuclust._arrays import Array
from gpuclust._data import Dataset
from gpuclust._ops.memory import require_memory
from gpuclust.kmeans.lloyd import directions, lloyd
from gpuclust.kmeans.partition import Partition, nearest_labels
from gpuclust.kmeans.refine import refine
from gpuclust.kmeans.seeding import warn_of_few_distinct_rows
from gpuclust.kmeans.starts import Starts

BYTES_PER_CENTER_VALUE = 96


class Clustering(NamedTuple):
    centers: Array
    labels: Array  # None where they would take another pass
    inertia: float  # squared distances, in units of `weight_unit`
    n_iter: int
    n_filled: int

    def labels_of(self, rows: Dataset) -> Array:
        return nearest_labels(rows, self.centers) if self.labels is None else self.labels


@dataclass(frozen=True)
class Plan:
    starts: Starts
    max_iter: int
    tol: float
    refines: bool
    on_sphere: bool

    def best(self, rows: Dataset, k: int) -> Clustering:
        require_memory(BYTES_PER_CENTER_VALUE * k * rows.n_features, f"Fitting {k:,} centres")
        return self.starts.best(rows, k, lambda start: self.from_start(rows, start), attrgetter("inertia"))

    def from_start(self, rows: Dataset, start: Array) -> Clustering:
        if self.on_sphere and not rows.xp.all(rows.xp.any(start != 0, axis=1)):
            raise ValueError("init holds a zero vector, which has no direction for metric='cosine'.")
        partition, limits = Partition(rows), (self.max_iter, self.tol, self.on_sphere)
        found = lloyd(partition, directions(start, start) if self.on_sphere else start, *limits)
        if self.refines:
            found = refine(partition, found, *limits, self.starts.rng)
        labels = partition.labels(found.centers) if rows.is_resident else None
        return Clustering(found.centers, labels, partition.inertia(found.centers), found.n_iter, found.n_filled)


def check_refine(refines: Any, starts: Starts) -> bool:
    if refines not in (True, False, "auto"):
        raise ValueError(f"refine must be True, False or 'auto', got {refines!r}.")
    return starts.name is not None if refines == "auto" else bool(refines)


def warn_if_unfilled(found: Clustering, k: int) -> None:
    if found.n_filled < k and found.inertia == 0:
        warn_of_few_distinct_rows(found.n_filled, k)
    elif found.n_filled < k:
        message = f"Only {found.n_filled} of {k} clusters have rows after {found.n_iter} iterations. Raise max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
