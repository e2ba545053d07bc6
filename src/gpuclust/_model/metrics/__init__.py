"""Metrics by name.

Euclidean, cosine and haversine distances each rise with the Euclidean distance between points that stand for the rows,
so all the fast kernels serve them. The other metrics are in `measured.py`.
"""

import math
from typing import Any

from gpuclust._data.parameters import check_real
from gpuclust._model.metrics.base import Metric
from gpuclust._model.metrics.measured import PRECOMPUTED, Measured
from gpuclust._model.metrics.spherical import Cosine, Haversine

__all__ = ["EUCLIDEAN", "PRECOMPUTED", "Metric", "any_metric", "metric_named"]

EUCLIDEAN = Metric()
_EMBEDDED = {metric.name: metric for metric in (EUCLIDEAN, Cosine(), Haversine())}
_SYNONYMS = {
    "l2": "euclidean",
    "nan_euclidean": "euclidean",  # NaN is refused, and without it the two are one
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


def metric_named(name: object) -> Metric:
    """Return the metric of this name, for an algorithm that has centres: Euclidean, cosine or haversine."""
    if not (isinstance(name, str) and name in _EMBEDDED):
        raise ValueError(f"metric must be 'euclidean', 'cosine' or 'haversine', got {name!r}.")
    return _EMBEDDED[name]


def any_metric(name: Any, params: Any = None, p: Any = None) -> Metric:
    """Return the metric for any of scikit-learn's names, or for a callable.

    `p` is the power of "minkowski", unless `params` has one.
    """
    if not (isinstance(name, str) or callable(name)):
        raise ValueError(f"metric must be a name or a callable, got {name!r}.")
    if not isinstance(params, dict | None):
        raise ValueError(f"metric_params must be a dictionary, got {params!r}.")
    params = dict(params or {})
    if name == "pyfunc" and callable(params.get("func")):
        name = params.pop("func")
    if callable(name):
        return Measured(name, params)
    name = _SYNONYMS.get(name, name)
    if name == "minkowski":
        name, params = _minkowski(params.pop("p", 2 if p is None else p), params)
    if name == "precomputed":
        return PRECOMPUTED
    return _EMBEDDED[name] if name in _EMBEDDED and not params else Measured(name, params)


def _minkowski(power: Any, params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name and the parameters of a Minkowski distance. Unweighted, three powers have names of their own."""
    power = power if power == math.inf else check_real(power, "p", above=0)
    params = {name: value for name, value in params.items() if value is not None}
    if power in _MINKOWSKI_NAMES and not params:
        return _MINKOWSKI_NAMES[power], {}
    return "minkowski", params | {"p": power}
