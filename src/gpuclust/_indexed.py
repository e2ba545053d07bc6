"""What estimators that search their fitted rows share."""

from typing import Any

from gpuclust._data.in_memory import Rows
from gpuclust._data.long_integers import long_origin, measured_from
from gpuclust._estimator import Estimator
from gpuclust._metrics import Metric
from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._ops.points import Points
from gpuclust._runtime.arrays import Array, as_float64
from gpuclust._runtime.tiny import safe_from_flushing


class IndexedEstimator(Estimator):
    _rows: Array
    _residuals: Array  # what rounding took from long integers in `_rows`, if anything

    def _index_for(self, rows: Rows, metric: Metric) -> tuple[NeighborIndex, Array]:
        """The kept index on the device of these queries, and the origin from which long integers are measured."""
        is_long = metric.embed is None and not (self._residuals is None and rows.residuals is None)

        def build() -> tuple[NeighborIndex, Array]:
            residuals = None if self._residuals is None else rows.on_device(self._residuals)
            return index_of(rows.on_device(self._rows), residuals, metric, is_long)

        return self._kept((self._rows,), rows, build, key=is_long)

    def _store_indexed(
        self, rows: Rows, X: Array, residuals: Array, built: tuple[NeighborIndex, Array], **fitted: Any
    ) -> None:
        held = None if residuals is None else rows.result(residuals)
        self._store_fit(rows, _rows=rows.float_result(X), _residuals=held, **fitted)
        self._kept((self._rows,), rows, lambda: built, key=built[1] is not None)


def index_of(X: Array, residuals: Array, metric: Metric, is_long: bool = False) -> tuple[NeighborIndex, Array]:
    if metric.embed is None and (is_long or residuals is not None):
        origin = long_origin(as_float64(X))
        return NeighborIndex(measured_from(origin, X, residuals)), origin
    return NeighborIndex(metric.search_points(safe_from_flushing(X))), None


def as_queries(X: Array, residuals: Array, metric: Metric, origin: Array, weights: Array | None = None) -> Points:
    return metric.search_points(X, weights) if origin is None else Points(measured_from(origin, X, residuals))
