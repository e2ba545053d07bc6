"""How `MiniBatchKMeans` finds its centres: from a sample of rows that are all at hand, or from a stream of batches."""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned
from gpuclust._algorithms.kmeans.fit import Search
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._algorithms.kmeans.refine import affordable_iterations
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._algorithms.kmeans.stream import HELD_SUMMARIES, Stream, plain, summary_size
from gpuclust._algorithms.kmeans.summary import as_rows, as_they_are, matched_to, pooled
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.validation import check_values
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, are_equal

# The most iterations on a summary or a sample. Where they are long, a sample gets fewer, down to LEAST_ITERATIONS.
SUMMARY_ITERATIONS = 300
LEAST_ITERATIONS = 4
# The sample that `fit` clusters has this many rows for each cluster, and EXTRA_ROWS more. More is better and slower.
SAMPLE_ROWS_PER_CLUSTER = 40
EXTRA_ROWS = 2000
# For large k, that is cut to this many rows for each cluster and AMPLE_SAMPLE more, or a sixth of the rows if larger.
LEAST_ROWS_PER_CLUSTER = 4
AMPLE_SAMPLE = 20_000


class StreamFit(NamedTuple):
    """A stream, and the centres that it has led to."""

    stream: Stream
    centers: Array  # as points of the metric
    n_iter: int  # of Lloyd's loop, when the summary was last clustered


def cluster_by_sample(rows: Dataset, search: Search, max_iter: int) -> tuple[Clustering, Stream]:
    """Cluster a sample of the rows, then run at most `max_iter` iterations of Lloyd's loop on them all.

    The second result is a stream that stands for the rows, from which `partial_fit` can go on. `search.max_iter` is set
    to what the sample can afford.
    """
    sample = _sample(rows, search)
    affordable = affordable_iterations(sample, search.k) / 4
    search.max_iter = int(np.clip(affordable, LEAST_ITERATIONS, SUMMARY_ITERATIONS))
    rough = search.cluster_summary(sample).centers
    found = lloyd(assigned(rows, search.k), rough, max_iter, search.tol, search.metric)
    stream = Stream(parts=(plain(matched_to(sample, found)),), columns=rows.columns.kept)
    return found, stream.clustered(found, scatter=0.0)


def _sample(rows: Dataset, search: Search) -> Rows:
    """Return a weighted sample of the rows, or a copy of all those of positive weight if they are few."""
    wanted = SAMPLE_ROWS_PER_CLUSTER * search.k + EXTRA_ROWS
    ample = max(rows.n_present // 6, LEAST_ROWS_PER_CLUSTER * search.k + AMPLE_SAMPLE)
    size = min(wanted, ample)
    if rows.n_present <= size:
        return as_rows(as_they_are(rows))
    return weighted_sample(rows, size, search.k, search.starts.rng)


def cluster_stream(stream: Stream, rows: Dataset, search: Search, start: Array = None) -> StreamFit:
    """Cluster a stream's summary, from `start` or else from the search's own starts. `rows` is its latest batch."""
    stream = stream.condensed(search.k, HELD_SUMMARIES * summary_size(search.k), search.generator)
    summary = pooled(stream.parts)
    found = search.cluster_summary(as_rows(summary), start)
    stream = stream.clustered(found, summary.scatter)
    rows.check_resolved(stream.mean_square)
    return StreamFit(stream, found.centers, found.n_iter)


def add_batch(
    stream: Stream, rows: Dataset, shown: Array, n_iter: int, search: Search, least_held: int
) -> tuple[StreamFit, Dataset]:
    """Add a batch to a stream and update the centres. Return the result, and the batch as an assigned dataset.

    Each centre moves to the mean of the rows that have joined it, unless the summary is due to be clustered again.
    `shown` is the model's `cluster_centers_`. If the user has set or edited those, the stream goes on from them, and
    isn't clustered in this call. `n_iter` is the model's count so far, which only a clustering replaces.
    """
    is_set_by_user = stream.shown_centers is None or not are_equal(shown, stream.shown_centers)
    if is_set_by_user:
        check_values(shown, "cluster_centers_")
        shown = rows.xp.asarray(shown, copy=True)
    centers = search.metric.valid_centers(shown, "cluster_centers_")
    batch = assigned(rows, search.k)
    if is_set_by_user:
        stream = stream.gathered_at(centers)

    stream = stream.with_rows(rows, search.k, least_held, search.generator)
    stream = stream.with_batch(batch, centers)

    if is_set_by_user:
        stream = stream.as_if_clustered()
    elif stream.is_due(search.k):
        return cluster_stream(stream, rows, search, centers), batch
    means = Moments(*stream.moments).means_or(centers)
    return StreamFit(stream, search.metric.project(means, where_undefined=centers), n_iter), batch
