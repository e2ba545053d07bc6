"""What a stream has seen so far, and when it is worth clustering again."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned, cluster_errors, cluster_moments
from gpuclust._algorithms.kmeans.lloyd import Clustering
from gpuclust._algorithms.kmeans.summary import as_rows, as_they_are, pooled, summarise
from gpuclust._data.dataset import Dataset
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, HostArray, map_arrays, namespace
from gpuclust._runtime.sparse import Columns

POINTS_PER_CLUSTER, EXTRA_POINTS = 10, 500  # of a summary; more follows the data better, at more cost
HELD_SUMMARIES, HELD_VALUES = 4, 1 << 19  # rows are condensed once they pass both; more spreads that cost wider
GROWTH = 4  # the summary is clustered again each time that the stream's weight has grown by this factor
SURPRISE = 0.25  # or once batches have cost this share of the inertia more than was expected
EARLY_GROWTH = 1.5  # or after this growth, if they have cost that share of one cluster's inertia
MOST_PARTS = 64  # of the held rows, before they are joined; each batch looks at every part


class Stream(NamedTuple):
    """Weights are as the user gave them. A model holds this as a dictionary, so the fields are plain values."""

    parts: tuple[tuple[Array, Array, float], ...] = ()  # each the fields of a `Summary`
    moments: Any = None  # the fields of the `Moments` of every row so far, by the cluster that it joined
    scatter: float = 0.0  # what the moments lack: that of the summary when it was last clustered
    clustered_weight: float = 0.0  # the stream's weight at that time
    mean_square: float = 0.0  # its inertia for each unit of weight
    later_weight: float = 0.0  # of the batches since
    later_inertia: float = 0.0
    columns: HostArray | None = None  # that the arrays here hold, if sparse batches have left others empty
    shown_centers: Array = None  # a copy of the model's `cluster_centers_`, to tell whether a user has changed those

    def used_columns(self, n_features: int) -> list[Columns]:
        """Return the columns that the stream has used so far, or nothing if it is empty."""
        return [Columns(n_features, self.columns)] if self.parts else []

    def beside(self, rows: Dataset) -> "Stream":
        """Return the stream in the columns and on the device of these rows. Their columns must include its own."""
        return self._in_columns(rows.columns)._on_device_of(rows)

    def _in_columns(self, columns: Columns) -> "Stream":
        if self.columns is None:
            return self if columns.kept is None else self._replace(columns=columns.kept)
        renumbered = partial(columns.renumbered_from, Columns(columns.n_all, self.columns))
        return self._replace(
            parts=tuple((renumbered(means), weights, scatter) for means, weights, scatter in self.parts),
            moments=self.moments and (renumbered(self.moments[0]), *self.moments[1:]),
            columns=columns.kept,
            shown_centers=map_arrays(renumbered, self.shown_centers),
        )

    def _on_device_of(self, rows: Dataset) -> "Stream":
        if not self.parts or rows.on_device(self.parts[0][0]) is self.parts[0][0]:
            return self
        return map_arrays(rows.on_device, self)

    def with_rows(self, rows: Dataset, k: int, least_held: int, rng: Callable[[], np.random.Generator]) -> "Stream":
        size = summary_size(k)
        most = max(HELD_SUMMARIES * size, size + least_held, HELD_VALUES // (rows.n_features + 8))
        added = as_they_are(rows) if rows.n_present <= most else summarise(rows, size, k, rng())
        parts = (*self.parts, (added.means, added.weights, added.scatter))
        if len(parts) > MOST_PARTS:
            parts = ((*pooled(parts),),)
        return self._replace(parts=parts).condensed(k, most, rng)

    def condensed(self, k: int, unless_under: int, rng: Callable[[], np.random.Generator]) -> "Stream":
        if sum(means.shape[0] for means, _, _ in self.parts) <= unless_under:
            return self
        whole = pooled(self.parts)
        means, weights, scatter = summarise(as_rows(whole), summary_size(k), k, rng())
        return self._replace(parts=((means, weights, scatter + whole.scatter),))

    def with_batch(self, batch: Dataset, centers: Array) -> "Stream":
        """Count an assigned batch, whose rows join the nearest of these centres."""
        errors = cluster_errors(batch, centers)
        return self._replace(
            moments=self.moments and tuple(Moments(*self.moments) + cluster_moments(batch, centers, errors)),
            later_weight=self.later_weight + batch.at_given_weights(batch.total_weight),
            later_inertia=self.later_inertia + batch.at_given_weights(errors.overall()),
        )

    def is_due(self, k: int) -> bool:
        if self.moments is None:
            return True
        weight = self.clustered_weight + self.later_weight
        excess = self.later_inertia - self.later_weight * self.mean_square
        allowed = SURPRISE * weight * self.mean_square / (k if weight >= EARLY_GROWTH * self.clustered_weight else 1)
        return weight >= GROWTH * self.clustered_weight or excess > allowed

    def clustered(self, found: Clustering, scatter: float) -> "Stream":
        """Start counting from a clustering of the summary."""
        points = found.rows
        weight = points.at_given_weights(points.total_weight)
        mean_square = max(points.at_given_weights(found.inertia) + scatter, 0) / weight
        moments = tuple(cluster_moments(points, found.centers, found.errors))
        return Stream(self.parts, moments, scatter, weight, mean_square, columns=self.columns)

    def gathered_at(self, centers: Array) -> "Stream":
        """Return the stream as if the rows so far had their clusters' means at these centres, which a user has set."""
        xp = namespace(centers)
        if not self.parts:
            return self._replace(moments=(centers, xp.zeros_like(centers[:, 0]), xp.zeros_like(centers[:, 0])))
        summary = pooled(self.parts)
        points = assigned(as_rows(summary), centers.shape[0])
        errors = cluster_errors(points, centers)
        weights = cluster_moments(points, centers, errors).weights
        scatters = points.on_device(points.at_given_weights(errors.by_label()))
        return self._replace(moments=(centers, weights, scatters), scatter=summary.scatter)

    def as_if_clustered(self) -> "Stream":
        """Return the stream with its counts restarted, as if its moments came from a clustering of the summary."""
        moments = Moments(*self.moments)
        weight, scatter = (float(namespace(x).sum(x)) for x in (moments.weights, moments.scatters))
        mean_square = max(scatter + self.scatter, 0) / weight if weight else 0.0
        return self._replace(clustered_weight=weight, mean_square=mean_square, later_weight=0.0, later_inertia=0.0)


def summary_size(k: int) -> int:
    return POINTS_PER_CLUSTER * k + EXTRA_POINTS


def rows_and_weights(batch: Any) -> tuple[Any, Any]:
    """Return a batch's rows, and its weights or None.

    A batch is a matrix, or a tuple of a matrix and perhaps its weights. A torch `DataLoader` yields lists in place of
    tuples, and their second item is more often a label than a weight. So integers there are refused.
    """
    is_listed = isinstance(batch, list) and len(batch) > 0 and len(getattr(batch[0], "shape", ())) >= 2
    if not (is_listed or isinstance(batch, tuple)):
        return batch, None
    if len(batch) not in (1, 2):
        raise ValueError(f"A batch must be a matrix, or a tuple of one and its weights, but has {len(batch)} items.")
    if is_listed and len(batch) == 2 and "float" not in str(getattr(batch[1], "dtype", "")):
        raise ValueError(
            "A batch is a list of rows and of values that are not floats, and may be labels. To leave them out, pass "
            "(X for X, _ in batches). If they are weights, pass map(tuple, batches)."
        )
    return batch[0], batch[1] if len(batch) == 2 else None
