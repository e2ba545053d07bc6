"""`describe`: gathering each cluster's figures into a `Description`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from gpuclust._algorithms.describe.contrasts import top_contrasts
from gpuclust._algorithms.describe.members import cluster_silhouettes, typical_rows
from gpuclust._algorithms.describe.result import Description
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._data.mixed import (
    Features,
    checked_names,
    features_of,
    index_labels,
    is_frame,
    looks_like_words,
    names_of_features,
)
from gpuclust._data.opening import open_rows
from gpuclust._data.parameters import check_choice, check_count, random_generator
from gpuclust._model.metrics import metric_named
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.scatter import sums_at

# How many features are listed for each cluster, unless the user says. A word takes less room than a pair of means.
N_TOP_FEATURES = 3
N_TOP_WORDS = 6


def describe(
    X: Any,
    labels: Any,
    *,
    original: Any = None,
    feature_names: Any = None,
    sample_names: Any = None,
    n_top: int | None = None,
    words: bool | str = "auto",
    metric: str = "euclidean",
    sample_weight: Any = None,
    sample_size: int | str | None = "auto",
    random_state: Any = 0,
    device: str | None = None,
) -> Description:
    """Describe each cluster by its size, its silhouette, its most typical sample and the features that set it apart.

    The most typical sample is the member that is nearest the cluster's centroid. The features are those whose mean in
    the cluster lies the most standard deviations from their mean over all samples, so their units don't matter.
    Words are ranked by `p * log(p / q)`, where `p` is a word's mean in the cluster and `q` is its overall mean.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples as they were clustered. Silhouettes and typical samples are found among these.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise, which is described last.
    original : {dataframe, array-like, sparse matrix} of shape (n_samples, n_columns), default=None
        The same samples in the same order, in the terms in which to describe them: a table before it was scaled and
        encoded, or the TF-IDF weights of texts whose embeddings were clustered. A frame may hold categories, text,
        booleans and dates. Unless it is sparse, it may have missing values, and infinity counts as one. None is `X`.
    feature_names : sequence of str, default=None
        The name of each column of `original`, or else of `X`, as from a vectorizer's `get_feature_names_out()`. None
        takes a frame's own names, and otherwise "x0", "x1" and so on.
    sample_names : sequence of shape (n_samples,), default=None
        What to show for a typical sample beside its row number, such as a customer's name or the text itself. None
        takes the index of a pandas frame, unless that only numbers the rows.
    n_top : int, default=None
        The most features to list for each cluster. None is 3, or 6 for words.
    words : bool or "auto", default="auto"
        Whether the features are counts or weights of words. A cluster is then described only by those that it has more
        of, and they are printed without their means. "auto" takes features for words if none is negative, nearly all
        are often 0, and they are not all 0 or 1.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between samples. Pass the one that they were clustered with: for text, that is usually "cosine".
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored, and
        may hold NaN.
    sample_size : int, "auto" or None, default="auto"
        About how many samples to compute silhouettes for, each against all samples. The clusters get equal parts of
        it, and at least 10 each. "auto" scores all of up to about 20,000 samples of few features, and far more under
        cosine. None scores all. The other figures always use every sample.
    random_state : int, Generator, RandomState or None, default=0
        The source of randomness for `sample_size`. The default gives the same table each time.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.

    Returns
    -------
    Description
        The figures of each cluster. It prints as a table, and `plot.description` draws it.

    Examples
    --------
    >>> from gpuclust import describe
    >>> X = [[21, 900], [23, 800], [25, 1000], [61, 880], [65, 920]]
    >>> describe(X, ["young", "young", "young", "old", "old"], feature_names=["age", "spend"]).top_features
    {'old': ['age'], 'young': ['age']}
    """
    measure = metric_named(metric)
    n_top = None if n_top is None else check_count(n_top, "n_top")
    check_choice(words, "words", (True, False, "auto"))
    rng = random_generator(random_state)
    with _open(X, sample_weight, device) as rows:
        measure.check_rows(rows.whole)
        clusters, sizes, codes = _present_clusters(labels, rows)
        n_clusters = len(clusters)
        has_noise = len(sizes) > n_clusters
        sample_names = _sample_names(sample_names, [original, X], rows.n_rows)

        feature_sets, are_words = _feature_sets(rows, X, original, feature_names, words)
        count = n_top or (N_TOP_WORDS if are_words else N_TOP_FEATURES)
        with_noise_last = rows.xp.where(codes < 0, len(sizes) - 1, codes)
        contrasts, top = top_contrasts(feature_sets, with_noise_last, sizes, count, are_words)

        silhouettes, errors, n_scored = cluster_silhouettes(rows, measure, codes, n_clusters, sample_size, rng)
        typical = typical_rows(rows, measure, codes, n_clusters)

    def with_noise(values: HostArray, of_noise: Any) -> HostArray:
        return np.append(values, of_noise) if has_noise else values

    typical = with_noise(typical, -1)
    return Description(
        clusters=with_noise(clusters, np.int8(-1)),
        sizes=sizes,
        silhouette=with_noise(silhouettes, np.nan),
        standard_error=with_noise(errors, 0.0),
        n_scored=n_scored,
        typical_rows=typical,
        typical_names=None if sample_names is None else [sample_names[row] if row >= 0 else None for row in typical],
        feature_names=contrasts.names,
        feature_kinds=contrasts.kinds,
        overall_means=contrasts.overall_means,
        means=contrasts.means,
        differences=contrasts.differences,
        top=top,
    )


def _open(X: Any, sample_weight: Any, device: str | None) -> Rows:
    """Open the rows that were clustered. If a frame is refused, say where one with mixed columns belongs."""
    try:
        return open_rows(X, sample_weight, device=device, takes_sparse=True)
    except ValueError as error:
        if is_frame(X):
            error.add_note("X is the data as it was clustered. Pass a table with categories or gaps as original=.")
        raise


def _present_clusters(labels: Any, rows: Rows) -> tuple[HostArray, HostArray, Array]:
    """Return the labels of the clusters that have any weight, their sizes, and each row's place among them, or -1.

    If noise has any weight, its size comes after those of the clusters.
    """
    classes, codes = encode_labels(labels, rows, "labels")
    slots = rows.xp.where(codes < 0, len(classes), codes)
    if rows.weights is None:
        sizes = to_host(sums_at(slots, None, len(classes) + 1)).astype(np.int64)
    else:
        sizes = rows.at_given_weights(totals_by_label(rows.weights, None, slots, len(classes) + 1).by_label())
    is_present = sizes[:-1] > 0
    places = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1).astype(np.int32)
    return classes[is_present], sizes[sizes > 0], rows.xp.take(rows.on_device(places), slots)


def _feature_sets(rows: Rows, X: Any, original: Any, names: Any, words: bool | str) -> tuple[Iterable[Features], bool]:
    """Return the features by which to describe the clusters, and whether they are words."""
    if original is None:
        sets: Iterator[Features] = iter([Features(names_of_features(X, rows.n_features, names), "number", rows)])
    else:
        sets = features_of(original, names, rows)
    first_two = list(islice(sets, 2))  # the others are made one at a time, to save memory
    if words == "auto":
        words = [features.kind for features in first_two] == ["number"] and looks_like_words(first_two[0].rows)
    return chain(first_two, sets), bool(words)


def _sample_names(given: Any, tables: list[Any], n_rows: int) -> Any:
    """Return the names that the user gave, or else the first index that one of the tables has, or else None."""
    if given is not None:
        return checked_names(given, n_rows, "sample_names")
    return next((index for index in map(index_labels, tables) if index is not None), None)
