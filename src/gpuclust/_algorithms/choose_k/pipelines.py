"""Taking apart an estimator that may be a pipeline, so that only its clusterer is fitted for each k."""

from typing import Any

from sklearn.utils.validation import has_fit_parameter

from gpuclust._model.metrics import Metric, metric_named


def clusterer_in(estimator: Any) -> Any:
    """Return the last step of a pipeline, however nested, or the estimator itself."""
    while hasattr(estimator, "steps"):
        _, estimator = estimator.steps[-1]
    return estimator


def count_parameter(clusterer: Any) -> str:
    """Return the name of the parameter that sets k: `n_components` for a mixture, and otherwise `n_clusters`."""
    if is_mixture(clusterer):
        return "n_components"
    if not hasattr(clusterer, "n_clusters"):
        name = type(clusterer).__name__
        raise ValueError(f"estimator must have an n_clusters parameter or be a mixture, and {name} has none.")
    return "n_clusters"


def is_mixture(clusterer: Any) -> bool:
    """Return whether a clusterer is a mixture model, whose fits can be compared by their BIC."""
    return hasattr(clusterer, "n_components") and hasattr(clusterer, "bic")


def metric_of(clusterer: Any) -> Metric:
    """Return the metric that a clusterer's `metric` parameter names, or the Euclidean one if it has none."""
    name = getattr(clusterer, "metric", None)
    try:
        return metric_named("euclidean" if name in (None, "l2") else name)
    except ValueError as error:
        raise ValueError(f"choose_k scores {type(clusterer).__name__} in its own metric. That {error}") from error


def weight_argument(step: Any, sample_weight: Any) -> dict[str, Any]:
    """Return the keyword that passes the weights to a step's `fit`, or none if there are none or it takes none."""
    is_taken = sample_weight is not None and has_fit_parameter(step, "sample_weight")
    return {"sample_weight": sample_weight} if is_taken else {}


def fit_earlier_steps(estimator: Any, X: Any, sample_weight: Any) -> Any:
    """Fit every step but the clusterer, and return the rows that reach it."""
    while hasattr(estimator, "steps"):
        *earlier, (_, estimator) = estimator.steps
        for _, step in earlier:
            if step not in (None, "passthrough"):
                X = step.fit_transform(X, **weight_argument(step, sample_weight))
    return X


def ending_in(estimator: Any, clusterer: Any) -> Any:
    """Return a pipeline with `clusterer` set as its last step, in place, or `clusterer` if there is no pipeline."""
    if not hasattr(estimator, "steps"):
        return clusterer
    name, last = estimator.steps[-1]
    return estimator.set_params(**{name: ending_in(last, clusterer)})
