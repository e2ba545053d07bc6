"""What estimators that search their fitted rows share."""

from typing import Any

from scipy.sparse import csr_array

from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._data.long_integers import long_origin, measured_from
from gpuclust._index.tree import NeighborIndex
from gpuclust._model.estimator import Estimator
from gpuclust._model.metrics import Index, Metric
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, as_float64
from gpuclust._runtime.sparse import is_sparse


class IndexedEstimator(Estimator):
    _takes_sparse = True
    _rows: Array
    _residuals: Array  # what rounding took from long integers in `_rows`, if anything

    def _index_for(self, rows: Rows, metric: Metric) -> tuple[Index, Array]:
        """The kept index on the device of these queries, and the origin from which long integers are measured."""
        is_long = metric.embed is None and not (self._residuals is None and rows.residuals is None)

        def build() -> tuple[Index, Array]:
            residuals = None if self._residuals is None else rows.on_device(self._residuals)
            return index_of(in_form_of(rows, self._rows, metric, residuals), residuals, metric, is_long)

        return self._kept((self._rows,), rows, build, key=is_long)

    def _store_indexed(self, rows: Rows, X: Array, residuals: Array, built: tuple[Index, Array], **fitted: Any) -> None:
        held = None if residuals is None else rows.result(residuals)
        self._store_fit(rows, _rows=rows.float_result(X), _residuals=held, **fitted)
        self._kept((self._rows,), rows, lambda: built, key=built[1] is not None)


def index_of(X: Array, residuals: Array, metric: Metric, is_long: bool = False) -> tuple[Index, Array]:
    if metric.embed is None and (is_long or residuals is not None):
        origin = long_origin(as_float64(X))
        return NeighborIndex(measured_from(origin, X, residuals)), origin
    return metric.index(metric.search_points(safe_from_flushing(X), metric.weights_for(X))), None


def in_form_of(queries: Rows, fitted: Array, metric: Metric, residuals: Array) -> Array:
    """Fitted rows on the queries' device, and sparse if those are."""
    if (is_sparse(queries.X) or is_sparse(fitted)) and not (residuals is None and queries.residuals is None):
        raise ValueError("Integers past 2**53 can't be compared exactly with sparse rows. Pass both dense.")
    fitted = queries.on_device(fitted)
    return csr_array(fitted) if is_sparse(queries.X) and not metric.is_tabled else fitted


def as_queries(X: Array, residuals: Array, metric: Metric, index: Index, origin: Array = None) -> Points:
    if origin is not None:
        return Points(measured_from(origin, X, residuals))
    X = csr_array(X) if is_sparse(index.points.X) and not metric.is_tabled else X
    return metric.search_points(X, metric.weights_for(X))
