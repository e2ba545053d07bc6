"""What all estimators share: feature names, an all-or-nothing fit, and the pickle format."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows
from gpuclust._data.validation import as_matrix, check_values
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.derived import Derived, derived, forget
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._model.pickling import PublicClass
from gpuclust._runtime.arrays import (
    Array,
    as_float64,
    current_device,
    device_of,
    map_arrays,
    to_host,
)
from gpuclust._runtime.settings import settings

PICKLE_FORMAT = 5  # raise it, and add a migration, whenever what a model stores changes

Data = TypeVar("Data", bound=Dataset)


class FloatTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A mixin for estimators whose `transform` keeps float32 and float64, and names its columns after the class."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class Estimator(BaseEstimator, metaclass=PublicClass):
    """The base of all gpuclust's estimators. It stores a fit, checks new rows against it, and pickles it."""

    device: str | None
    _takes_sparse = False

    def _store_fit(self, rows: Dataset, **fitted: Any) -> None:
        """Replace the fitted state with the attributes in `fitted`, and the number and names of the rows' features.

        It happens in one step, so that an error or Ctrl-C leaves the earlier fit whole.
        """
        features = BaseEstimator()  # a stand-in on which scikit-learn can record the names, while `self` is untouched
        features.n_features_in_ = rows.columns.n_all
        if hasattr(rows.source, "columns"):
            validate_data(features, rows.source, skip_check_array=True)
        unfitted = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unfitted | vars(features) | fitted
        forget(self)

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        """Return validated rows in memory for a method such as `predict`. The model must be fitted."""
        self._check_fitted()
        return self._checked(open_new_rows(X, sample_weight, device=self.device, takes_sparse=self._takes_sparse))

    def _checked(self, rows: Data) -> Data:
        """Return the rows, once the number and the names of their features are checked against those of the fit."""
        # scikit-learn's check takes longer than a small call, so it runs only if it may have something to say.
        has_names = hasattr(rows.source, "columns")
        if has_names or "feature_names_in_" in vars(self) or vars(self).get("n_features_in_") != rows.n_features:
            columns = rows.source if has_names else np.empty((1, rows.n_features))
            validate_data(self, columns, reset=False, skip_check_array=True)
        return rows

    def _check_fitted(self) -> None:
        if "n_features_in_" not in vars(self):  # scikit-learn's checks take longer than a small call
            check_is_fitted(self)

    def _prepared_centers(self, rows: Dataset, metric: Metric = EUCLIDEAN) -> PreparedCenters:
        """Return `cluster_centers_` as the metric's points, as they are now: users may have set or edited them."""

        def prepare(centers: Array) -> PreparedCenters:
            with current_device(centers):
                check_values(centers, "cluster_centers_")
                return PreparedCenters(metric.valid_centers(centers, "cluster_centers_"))

        key = "centers", settings().kernels
        return derived(self, key, prepare, public=(self._current_centers(rows),), private=(metric,))

    def _current_centers(self, rows: Dataset) -> Array:
        """Return `cluster_centers_` as a float64 matrix that has the features of these rows."""
        centers = as_float64(as_matrix(self.cluster_centers_, "cluster_centers_"))
        if centers.shape[1] != rows.columns.n_all:
            raise ValueError(f"X has {rows.columns.n_all} features, but cluster_centers_ has {centers.shape[1]}.")
        return centers

    def _derived(
        self,
        name: Hashable,
        rows: Dataset,
        derive: Callable[..., Derived],
        *,
        public: tuple[Array, ...] = (),
        private: tuple[Any, ...] = (),
    ) -> Derived:
        """Return `derive(*public)`, cached under `name` for these rows' library and device and the kernels in use.

        It is derived again if an array in `public` has other values, or an item of `private` is another object.
        """
        key = name, repr(type(rows.device_array)), str(device_of(rows.device_array)), settings().kernels
        return derived(self, key, derive, public, private)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.pairwise = tags.input_tags.positive_only = getattr(self, "metric", None) == "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the format number and the model's attributes, with every array on the host."""
        return {"format": PICKLE_FORMAT, "state": map_arrays(to_host, vars(self))}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """Load a pickled state, and bring one of an older format up to date, a format at a time."""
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
        if saved["format"] <= 3:
            self._migrate_from_format_3()
        if saved["format"] <= 4:
            self._migrate_from_format_4()

    def _migrate_from_format_1(self) -> None:
        """Add the fitted state that format 2 has gained."""

    def _migrate_from_format_2(self) -> None:
        """Convert the fitted state that format 3 holds differently."""

    def _migrate_from_format_3(self) -> None:
        """Convert what format 4 holds differently. The model may not be fitted."""

    def _migrate_from_format_4(self) -> None:
        """Add the parameters that format 5 has gained. The model may not be fitted."""
