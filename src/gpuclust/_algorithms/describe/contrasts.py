"""The features that set each cluster apart.

A table's features are ranked by how many standard deviations the cluster's mean lies from the overall mean, which has
no unit. That would favour rare words, and a plain difference would favour words such as "the". So words are ranked by
their terms in the Kullback-Leibler divergence of the cluster's means from the overall means.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.dispersion import moments_by_label
from gpuclust._data.mixed import Features
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.linalg import mean_and_variance

# The standard deviations by which a table's feature must differ between a cluster and the other rows, to be listed.
# Less would list trifles, and more would leave out true but slight differences.
LEAST_DIFFERENCE = 0.1


class Contrasts(NamedTuple):
    """Some features, with their means in each of k clusters. The last axis of each array runs over the features."""

    names: HostArray
    kinds: HostArray
    overall_means: HostArray
    means: HostArray  # (k, features); NaN where a cluster has no known value
    differences: HostArray  # (k, features), from the overall mean, in standard deviations
    strengths: HostArray  # (k, features), by which features are ranked; 0 for one that is not to be listed


def top_contrasts(
    feature_sets: Iterable[Features], labels: Array, sizes: HostArray, count: int, words: bool
) -> tuple[Contrasts, HostArray]:
    """Return the features that are among some cluster's `count` strongest, and each cluster's, as places among those.

    `labels` number the clusters from 0, and `sizes` are their weights as the user gave them. The places have shape
    (k, count), and are padded with -1. With `words`, a feature counts only where it is higher.
    """
    nothing = Contrasts(np.empty(0, object), np.empty(0, str), np.empty(0), *np.empty((3, len(sizes), 0)))
    found = [nothing, *(_contrasts(features, labels, sizes, count, words) for features in feature_sets)]
    candidates = Contrasts(*(np.concatenate(arrays, axis=-1) for arrays in zip(*found, strict=True)))
    top = np.array([_strongest(strengths, count) for strengths in candidates.strengths])
    kept = np.unique(top[top >= 0])
    return Contrasts(*(array[..., kept] for array in candidates)), np.where(top >= 0, kept.searchsorted(top), -1)


def _contrasts(features: Features, labels: Array, sizes: HostArray, count: int, words: bool) -> Contrasts:
    """Return the contrasts of those of some features that are among any cluster's `count` strongest."""
    with features.rows.on_used_columns() as rows:
        means, weights, _ = map(to_host, moments_by_label(rows, rows.on_device(labels), len(sizes)))
        deviations = np.sqrt(to_host(mean_and_variance(rows.X, rows.weights)[1]))
    overall_means = mean_and_variance(means, weights)[0]  # which is exact for a constant column, or for one cluster
    deviations[deviations == 0] = np.inf
    known_shares = rows.at_given_weights(weights) / sizes
    # A cluster is part of the overall mean, so its difference from that is smaller than its difference from the rest.
    least = LEAST_DIFFERENCE * (1 - weights / weights.sum())
    if words and means.min() < 0:
        raise ValueError("words=True needs counts or weights of words, but some features have negative means.")

    def strengths_of(cluster: int, columns: HostArray | slice) -> HostArray:
        if words:
            return _divergence_terms(means[cluster, columns], overall_means[columns])
        differences = (means[cluster, columns] - overall_means[columns]) / deviations[columns]
        if features.kind != "category":  # the categories that a cluster lacks show in those that it has instead
            differences = np.abs(differences)
        # A feature that is known for few of the cluster's rows says little about it.
        return np.where(differences > least[cluster], differences * known_shares[cluster], 0.0)

    # One cluster at a time, so that wide rows need no second matrix as large as their means.
    top = np.array([_strongest(strengths_of(cluster, slice(None)), count) for cluster in range(len(sizes))])
    kept = np.unique(top[top >= 0])
    columns = kept if rows.columns.kept is None else rows.columns.kept[kept]
    kept_means = np.where(weights[:, None] > 0, means[:, kept], np.nan)
    return Contrasts(
        names=np.array([str(features.names[column]) for column in columns], object),
        kinds=np.full(len(kept), "word" if words and features.kind == "number" else features.kind),
        overall_means=overall_means[kept],
        means=kept_means,
        differences=(kept_means - overall_means[kept]) / deviations[kept],
        strengths=np.array([strengths_of(cluster, kept) for cluster in range(len(sizes))]),
    )


def _divergence_terms(means: HostArray, overall_means: HostArray) -> HostArray:
    """Return p log(p / q) for each mean p that exceeds its overall mean q, and 0 for the others."""
    is_higher = (means > overall_means) & (overall_means > 0)
    return means * np.log(np.divide(means, overall_means, out=np.ones_like(means), where=is_higher))


def _strongest(strengths: HostArray, count: int) -> HostArray:
    """Return the places of the `count` greatest positive strengths, padded with -1. Ties go to the lowest place."""
    (places,) = np.nonzero(strengths)
    if len(places) > count:
        places = places[strengths[places] >= np.partition(strengths[places], -count)[-count]]
    places = places[np.argsort(-strengths[places], kind="stable")[:count]]
    return np.append(places, np.full(count - len(places), -1))
