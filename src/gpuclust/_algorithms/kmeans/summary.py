"""Summaries: a few weighted points that stand for many rows, with the scatter of the rows about those points."""

from collections.abc import Sequence

import numpy as np

from gpuclust._algorithms.kmeans.assignment import AssignedBlock, assigned, cluster_errors, cluster_moments
from gpuclust._algorithms.kmeans.lloyd import Clustering
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows, Summary
from gpuclust._data.sparse import hold
from gpuclust._runtime.arrays import Array, as_float64, device_of, joined


def as_rows(summary: Summary) -> Rows:
    """Return a summary's points as weighted rows."""
    return hold(summary.means, summary.weights)


def pooled(summaries: Sequence[tuple[Array, Array, float]]) -> Summary:
    """Return one summary that has the points of several, each given as its means, weights and scatter."""
    means, weights, scatters = zip(*summaries, strict=True)
    if len({part.dtype for part in means}) > 1:
        means = tuple(map(as_float64, means))
    return Summary(joined(list(means)), joined(list(weights)), sum(scatters))


def as_they_are(rows: Dataset) -> Summary:
    """Return a summary in which each row of positive weight stands for itself."""
    xp = rows.xp
    block = rows.present_rows()
    weights = block.weights
    if weights is None:
        weights = xp.ones(block.n_rows, dtype=xp.float64, device=device_of(block.X))
    return Summary(xp.asarray(block.X, copy=True), rows.at_given_weights(weights), 0.0)


def summarise(rows: Dataset, size: int, k: int, rng: np.random.Generator) -> Summary:
    """Return a summary of about `size` points: the mean and weight of the rows nearest each point of a sample.

    Rare, distant groups get points of their own.
    """
    return weighted_sample(rows, size, k, rng).cell_means(rows)


def matched_to(sample: Rows, found: Clustering) -> Summary:
    """Return a summary of the rows that `found` clusters, made from a sample of them.

    The sample's points are moved and reweighted so that each cluster has its true weight and mean.
    """
    xp = sample.xp
    on_sample = assigned(sample, found.centers.shape[0])
    own = cluster_moments(on_sample, found.centers, cluster_errors(on_sample, found.centers))
    true = cluster_moments(found.rows, found.centers, found.errors)

    labels = on_sample.per_row(AssignedBlock.labels, found.centers, dtype=np.int32)
    factors = true.weights / xp.where(own.weights > 0, own.weights, 1.0)
    means = sample.nudged(true.means - own.means, labels)
    weights = xp.take(factors, labels) * sample.at_given_weights(1.0 if sample.weights is None else sample.weights)

    # A cluster that the sample missed gets one point, at its mean.
    is_missed = own.weights == 0
    means = xp.concat([means, true.means[is_missed]])
    weights = xp.concat([weights, true.weights[is_missed]])
    scatter = float(xp.sum(true.scatters - factors * own.scatters))
    return Summary(means[weights > 0], weights[weights > 0], scatter)
