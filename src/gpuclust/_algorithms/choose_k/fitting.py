"""Getting the labels for each number of clusters, from all the rows or from a subsample."""

from typing import Any, NamedTuple

from sklearn.base import clone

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
        for k in ks:
            model = clone(clusterer).set_params(**{count_parameter(clusterer): k})
            found = model.fit_predict(X, **weight_argument(clusterer, sample_weight))
            classes, labels = encode_labels(found, rows, "labels")
            fits.append(Fit(model, labels, len(classes)))
            advance()
    return fits
