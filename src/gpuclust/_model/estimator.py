"""What all estimators share: feature names, an all-or-nothing fit, and the pickle format."""

from collections.abc import Callable
from operator import is_not
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows
from gpuclust._data.validation import as_matrix, check_values
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._runtime.arrays import (
    Array,
    are_equal,
    as_float64,
    current_device,
    device_of,
    map_arrays,
    namespace,
    to_host,
)
from gpuclust._runtime.pickling import PublicClass
from gpuclust._runtime.sparse import is_sparse

PICKLE_FORMAT = 3

Data = TypeVar("Data", bound=Dataset)
Derived = TypeVar("Derived")

# Derived state is held outside the models, so that it is never pickled or copied, and `predict` changes no attribute.
_prepared: WeakKeyDictionary[Any, tuple[Array, Metric, PreparedCenters]] = WeakKeyDictionary()
_derived: WeakKeyDictionary[Any, tuple[tuple[Any, ...], dict[Any, Any]]] = WeakKeyDictionary()


class FloatTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A `transform` that keeps float32 and float64, and numbers its columns after the class."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Estimator(BaseEstimator, metaclass=PublicClass):
    device: str | None
    _takes_sparse = False

    def _store_fit(self, rows: Dataset, **fitted: Any) -> None:
        """Replace the fitted state in one step, so that an error or Ctrl-C leaves the earlier one whole."""
        features = BaseEstimator()
        features.n_features_in_ = rows.n_features
        if hasattr(rows.source, "columns"):
            validate_data(features, rows.source, skip_check_array=True)
        unfitted = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unfitted | vars(features) | fitted
        _derived.pop(self, None)

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        self._check_fitted()
        return self._checked(open_new_rows(X, sample_weight, device=self.device))

    def _new_queries(self, X: Any, metric: Metric, fitted_rows: Array) -> Rows:
        """New rows, dense or sparse, to search for among the fitted ones. Tables lie on the host."""
        device = "cpu" if metric.is_tabled or is_sparse(fitted_rows) else self.device
        rows = self._checked(open_new_rows(X, device=device, takes_sparse=True))
        metric.check_rows(rows)
        return rows

    def _checked(self, rows: Data) -> Data:
        """The rows, once their features are known to be those of the fit."""
        has_names = hasattr(rows.source, "columns")
        if has_names or "feature_names_in_" in vars(self) or vars(self).get("n_features_in_") != rows.n_features:
            columns = rows.source if has_names else np.empty((1, rows.n_features))
            validate_data(self, columns, reset=False, skip_check_array=True)
        return rows

    def _check_fitted(self) -> None:
        if "n_features_in_" not in vars(self):  # scikit-learn's checks take longer than a small call
            check_is_fitted(self)

    def _prepared_centers(self, rows: Dataset, metric: Metric = EUCLIDEAN) -> PreparedCenters:
        """`cluster_centers_` as points, prepared again only if a user has set or edited them."""
        centers = as_float64(as_matrix(self.cluster_centers_, "cluster_centers_"))
        if centers.shape[1] != rows.n_features:
            raise ValueError(f"X has {rows.n_features} features, but cluster_centers_ has {centers.shape[1]}.")
        with current_device(centers):
            held = _prepared.get(self)
            if held is None or held[1] is not metric or not are_equal(held[0], centers):
                check_values(centers, "cluster_centers_")
                seen = namespace(centers).asarray(centers, copy=True)
                held = _prepared[self] = seen, metric, PreparedCenters(metric.valid_centers(seen, "cluster_centers_"))
        return held[2]

    def _kept(self, sources: tuple[Any, ...], rows: Dataset, derive: Callable[[], Derived], key: Any = None) -> Derived:
        """What `derive` makes from these fitted attributes on the rows' device, until one of them is replaced."""
        held = _derived.get(self)
        if held is None or any(map(is_not, held[0], sources)):
            held = _derived[self] = sources, {}
        key = key, type(rows.device_array), str(device_of(rows.device_array))
        if key not in held[1]:
            held[1][key] = derive()
        return held[1][key]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.pairwise = tags.input_tags.positive_only = getattr(self, "metric", None) == "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "state": map_arrays(to_host, vars(self))}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved.get("format") not in range(1, PICKLE_FORMAT + 1):
            raise ValueError(
                f"This {type(self).__name__} was pickled in format {saved.get('format')!r}, and this gpuclust reads "
                f"formats up to {PICKLE_FORMAT}. Upgrade gpuclust to load it."
            )
        self.__dict__ = dict(saved["state"])
        if saved["format"] == 1:  # parameters that have been added take their defaults
            public = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("gpuclust."))
            self.__dict__ = vars(public()) | vars(self)
        if saved["format"] == 1 and hasattr(self, "n_features_in_"):
            self._migrate_from_format_1()
        if saved["format"] <= 2 and hasattr(self, "n_features_in_"):
            self._migrate_from_format_2()

    def _migrate_from_format_1(self) -> None:
        """Add the fitted state that format 2 has gained."""

    def _migrate_from_format_2(self) -> None:
        """Convert the fitted state that format 3 holds differently."""
