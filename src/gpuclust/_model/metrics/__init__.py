"""Metrics by name. Three are Euclidean distance between embedded rows, and all the fast kernels serve those."""

from typing import Any

from gpuclust._data.parameters import check_real
from gpuclust._model.metrics.base import Index as Index
from gpuclust._model.metrics.base import Metric as Metric
from gpuclust._model.metrics.spherical import Cosine, Haversine
from gpuclust._model.metrics.tabled import Measured, Precomputed

EUCLIDEAN = Metric()
_EMBEDDED = {metric.name: metric for metric in (EUCLIDEAN, Cosine(), Haversine())}
_SYNONYMS = {"l2": "euclidean", "l1": "cityblock", "manhattan": "cityblock", "infinity": "chebyshev", "p": "minkowski"}


def metric_named(name: object) -> Metric:
    if not (isinstance(name, str) and name in _EMBEDDED):
        raise ValueError(f"metric must be 'euclidean', 'cosine' or 'haversine', got {name!r}.")
    return _EMBEDDED[name]


def any_metric(name: Any, params: Any = None, p: Any = None) -> Metric:
    """Also "precomputed", SciPy's names, and callables. `p` counts for "minkowski", unless `params` has one."""
    if not (isinstance(name, str) or callable(name)):
        raise ValueError(f"metric must be a name or a callable, got {name!r}.")
    if not isinstance(params, dict | None):
        raise ValueError(f"metric_params must be a dictionary, got {params!r}.")
    name, params = _SYNONYMS.get(name, name) if isinstance(name, str) else name, dict(params or {})
    if name == "minkowski":
        power = params.pop("p", 2 if p is None else p)
        if power == 2 and not params:
            return EUCLIDEAN
        params["p"] = power if power == float("inf") else check_real(power, "p", above=0)
    if name == "precomputed":
        return Precomputed()
    return _EMBEDDED[name] if isinstance(name, str) and name in _EMBEDDED and not params else Measured(name, params)
