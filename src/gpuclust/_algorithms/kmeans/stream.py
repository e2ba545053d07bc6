"""What a stream has seen so far, and when it is worth clustering again.

A stream keeps two records. A summary of all its rows can be clustered afresh. Between those clusterings, the moments
of each cluster follow the rows that join it, which is much cheaper.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned, cluster_errors, cluster_moments
from gpuclust._algorithms.kmeans.lloyd import Clustering
from gpuclust._algorithms.kmeans.summary import as_rows, as_they_are, pooled, summarise
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Summary
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, HostArray, map_arrays, namespace
from gpuclust._runtime.sparse import Columns

# A summary has this many points for each cluster, and EXTRA_POINTS more. More follow the data better, at more cost.
POINTS_PER_CLUSTER = 10
EXTRA_POINTS = 500
# Held rows are condensed once they pass both this many summaries' size and this many values. More spreads that cost
# wider, and holds more memory.
HELD_SUMMARIES = 4
HELD_VALUES = 1 << 19
# The summary is clustered again each time that the stream's weight has grown by this factor. Lower costs more time.
GROWTH = 4
# It is also clustered once the batches have cost this share of the inertia more than expected. Lower reacts sooner.
SURPRISE = 0.25
# After the weight has grown by this factor, that share of one cluster's inertia is enough.
EARLY_GROWTH = 1.5
# The held parts are joined once there are more than this. Joining copies them, but each batch looks at every part.
MOST_PARTS = 64


class Stream(NamedTuple):
    """The state of a stream of batches. Its methods return a new one. Weights are as the user gave them.

    A model holds and pickles this as a dictionary, so the fields are plain tuples, arrays and numbers.
    """

    parts: tuple[tuple[Array, Array, float], ...] = ()  # of the summary, each the fields of a `Summary`
    moments: Any = None  # the fields of the `Moments` of every row so far, by the cluster that it joined
    scatter: float = 0.0  # what the moments lack: the scatter of the summary when it was last clustered
    clustered_weight: float = 0.0  # the stream's weight at that time
    mean_square: float = 0.0  # its inertia for each unit of weight at that time
    later_weight: float = 0.0  # of the batches since
    later_inertia: float = 0.0  # of the batches since, each about the centres that it met
    columns: HostArray | None = None  # that the arrays here hold, if sparse batches have left others empty
    shown_centers: Array = None  # a copy of the model's `cluster_centers_`, to tell whether a user has changed those

    @property
    def weight(self) -> float:
        """The total weight of the rows that the moments count."""
        return self.clustered_weight + self.later_weight

    def used_columns(self, n_features: int) -> list[Columns]:
        """Return a list that holds the columns which the stream has used so far, or no item if it has no rows."""
        return [Columns(n_features, self.columns)] if self.parts else []

    def beside(self, rows: Dataset) -> "Stream":
        """Return the stream in the columns and on the device of these rows. Their columns must include its own."""
        return self._in_columns(rows.columns)._on_device_of(rows)

    def _in_columns(self, columns: Columns) -> "Stream":
        if self.columns is None:
            return self if columns.kept is None else self._replace(columns=columns.kept)
        renumbered = partial(columns.renumbered_from, Columns(columns.n_all, self.columns))
        moments = self.moments
        if moments is not None:
            cluster_means, cluster_weights, scatters = moments
            moments = renumbered(cluster_means), cluster_weights, scatters
        return self._replace(
            parts=tuple((renumbered(means), weights, scatter) for means, weights, scatter in self.parts),
            moments=moments,
            columns=columns.kept,
            shown_centers=map_arrays(renumbered, self.shown_centers),
        )

    def _on_device_of(self, rows: Dataset) -> "Stream":
        if not self.parts:
            return self
        means, _, _ = self.parts[0]
        return self if rows.on_device(means) is means else map_arrays(rows.on_device, self)

    def with_rows(self, rows: Dataset, k: int, least_held: int, rng: Callable[[], np.random.Generator]) -> "Stream":
        """Return the stream with these rows added to its summary. Its moments don't change.

        Rows are held as they are until there are too many, which is never fewer than `least_held`. `rng` is called for
        a generator only if they have to be condensed.
        """
        size = summary_size(k)
        most = max(HELD_SUMMARIES * size, size + least_held, HELD_VALUES // (rows.n_features + 8))
        added = as_they_are(rows) if rows.n_present <= most else summarise(rows, size, k, rng())
        parts = (*self.parts, plain(added))
        if len(parts) > MOST_PARTS:
            parts = (plain(pooled(parts)),)
        return self._replace(parts=parts).condensed(k, most, rng)

    def condensed(self, k: int, most_points: int, rng: Callable[[], np.random.Generator]) -> "Stream":
        """Return the stream with its parts condensed into one small summary, if they have over `most_points` points."""
        if sum(means.shape[0] for means, _, _ in self.parts) <= most_points:
            return self
        whole = pooled(self.parts)
        means, weights, scatter = summarise(as_rows(whole), summary_size(k), k, rng())
        return self._replace(parts=((means, weights, scatter + whole.scatter),))

    def with_batch(self, batch: Dataset, centers: Array) -> "Stream":
        """Return the stream with an assigned batch added to its moments. Each row joins the nearest of `centers`."""
        errors = cluster_errors(batch, centers)
        moments = self.moments
        if moments is not None:
            moments = tuple(Moments(*moments) + cluster_moments(batch, centers, errors))
        return self._replace(
            moments=moments,
            later_weight=self.later_weight + batch.at_given_weights(batch.total_weight),
            later_inertia=self.later_inertia + batch.at_given_weights(errors.overall()),
        )

    def is_due(self, k: int) -> bool:
        """Return whether to cluster the summary again: the stream has grown much, or its batches fit badly."""
        if self.moments is None:
            return True
        excess = self.later_inertia - self.later_weight * self.mean_square
        allowed = SURPRISE * self.weight * self.mean_square
        if self.weight >= EARLY_GROWTH * self.clustered_weight:
            allowed /= k
        return self.weight >= GROWTH * self.clustered_weight or excess > allowed

    def clustered(self, found: Clustering, scatter: float) -> "Stream":
        """Return the stream with its moments and counts restarted from a clustering.

        `scatter` is the inertia that `found` lacks, because it clusters a summary and not the rows.
        """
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
        xp = namespace(moments.weights)
        weight = float(xp.sum(moments.weights))
        scatter = float(xp.sum(moments.scatters))
        mean_square = max(scatter + self.scatter, 0) / weight if weight else 0.0
        return self._replace(clustered_weight=weight, mean_square=mean_square, later_weight=0.0, later_inertia=0.0)


def summary_size(k: int) -> int:
    """Return about how many points a condensed summary has, for k clusters."""
    return POINTS_PER_CLUSTER * k + EXTRA_POINTS


def plain(summary: Summary) -> tuple[Array, Array, float]:
    """Return a summary as a plain tuple, so that a pickle need not name its class."""
    return summary.means, summary.weights, summary.scatter
