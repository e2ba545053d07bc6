"""Getting the labels for each number of clusters, from all the rows or from a subsample."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.base import clone

from gpuclust._algorithms.agglomerative.estimator import AgglomerativeClustering
from gpuclust._algorithms.choose_k.pipelines import count_parameter, weight_argument
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._runtime.arrays import Array
from gpuclust._runtime.progress import progress


class Fit(NamedTuple):
    """The result of fitting one number of clusters."""

    model: Any
    labels: Array  # numbered from 0 with no gaps, and -1 for noise
    n_labels: int  # without noise; it may be less than was asked for


def fit_each(clusterer: Any, ks: list[int], X: Any, sample_weight: Any, rows: Rows) -> list[Fit]:
    """Fit a clone of the clusterer to X for each k. The labels go to the device of `rows`, which is X opened."""
    fits = []
    with progress("choose_k", len(ks)) as advance:
        for model, found in _models(clusterer, ks, X, weight_argument(clusterer, sample_weight)):
            classes, labels = encode_labels(found, rows, "labels")
            fits.append(Fit(model, labels, len(classes)))
            advance()
    return fits


def _models(clusterer: Any, ks: list[int], X: Any, fit_arguments: dict[str, Any]) -> Iterator[tuple[Any, Array]]:
    """Yield a fitted model and its labels for each k. An agglomerative tree is built once, and cut at each."""
    if isinstance(clusterer, AgglomerativeClustering):
        tree = clone(clusterer).set_params(n_clusters=1, distance_threshold=None).fit(X, **fit_arguments)
        for k in ks:
            model = tree.cut(n_clusters=k)
            yield model, model.labels_
    else:
        for k in ks:
            model = clone(clusterer).set_params(**{count_parameter(clusterer): k})
            yield model, model.fit_predict(X, **fit_arguments)
