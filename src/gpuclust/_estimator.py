"""What all estimators share: feature names, an all-or-nothing fit, and the pickle format."""

from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows
from gpuclust._data.validation import as_matrix, check_values
from gpuclust._runtime.arrays import Array, as_float64, map_arrays, to_host
from gpuclust._runtime.pickling import PublicClass

PICKLE_FORMAT = 2

Data = TypeVar("Data", bound=Dataset)


class Estimator(BaseEstimator, metaclass=PublicClass):
    device: str | None

    def _store_fit(self, rows: Dataset, **fitted: Any) -> None:
        """Replace the fitted state in one step, so that an error or Ctrl-C leaves the earlier one whole."""
        features = BaseEstimator()
        validate_data(features, _named_columns(rows), skip_check_array=True)
        unfitted = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unfitted | vars(features) | fitted

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Rows:
        check_is_fitted(self)
        return self._checked(open_new_rows(X, sample_weight, device=self.device))

    def _checked(self, rows: Data) -> Data:
        """The rows, once their features are known to be those of the fit."""
        validate_data(self, _named_columns(rows), reset=False, skip_check_array=True)
        return rows

    def _centers_for(self, rows: Dataset) -> Array:
        """`cluster_centers_` on the rows' device. A user may have set them by hand."""
        centers = rows.on_device(as_float64(as_matrix(self.cluster_centers_, "cluster_centers_")))
        check_values(centers, "cluster_centers_")
        if centers.shape[1] != rows.n_features:
            raise ValueError(f"X has {rows.n_features} features, but cluster_centers_ has {centers.shape[1]}.")
        return centers

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "state": map_arrays(to_host, vars(self))}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved.get("format") not in range(1, PICKLE_FORMAT + 1):
            raise ValueError(
                f"This {type(self).__name__} was pickled in format {saved.get('format')!r}, and this gpuclust reads "
                f"formats up to {PICKLE_FORMAT}. Upgrade gpuclust to load it."
            )
        self.__dict__ = dict(saved["state"])
        if saved["format"] == 1 and hasattr(self, "n_features_in_"):
            self._migrate_from_format_1()

    def _migrate_from_format_1(self) -> None:
        """Add the fitted state that format 2 has gained."""


def _named_columns(rows: Dataset) -> Any:
    return rows.source if hasattr(rows.source, "columns") else np.empty((1, rows.n_features))
