"""Centres that many rows will be compared with."""

from typing import Any

from gpuclust._index.long_integers import LongIntegerIndex, LongTable
from gpuclust._index.points import LongPoints
from gpuclust._ops import distances, nearest
from gpuclust._ops.paths import kernels_by_size, kernels_for
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, device_of, namespace, placed_like, to_host
from gpuclust._runtime.tiles import fill_by_tiles

TRANSFORM_PASSES = 32  # a portable pass that returns every distance costs this many that only compare them


class PreparedCenters:
    """Centres that are moved and packed once for each device, dtype and path that meets them.

    Each method takes a matrix of rows, or `LongPoints`. Threads may share the object. The centres must not change.
    """

    def __init__(self, centers: Array) -> None:
        self.centers = centers
        self.count = int(centers.shape[0])
        self._packed: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedCenters, (to_host(self.centers),)

    def nearest(self, X: Array | LongPoints) -> Array:
        """Return each row's nearest centre, as int32. Ties go to the lowest index."""
        if isinstance(X, LongPoints):
            return self.nearest_and_squared(X)[0]
        kernels: nearest.Kernels = kernels_for("nearest", X, self.count)
        return self._packed_by(kernels.PackedCenters, X).nearest(X)

    def nearest_and_squared(self, X: Array | LongPoints) -> tuple[Array, Array]:
        """Return each row's nearest centre, and the reference's squared distance to it."""
        if isinstance(X, LongPoints):
            squared, labels = LongIntegerIndex(Points(placed_like(self.centers, X.X))).k_nearest(1, X)
            return labels[:, 0], squared[:, 0]
        labels = self.nearest(X)
        return labels, distances.squared_distance_to_own(X, placed_like(self.centers, X), labels)

    def distances(self, X: Array | LongPoints) -> Array:
        """Return the Euclidean distance from each row to each centre, in the rows' dtype."""
        if isinstance(X, LongPoints):
            return self._distances_from_long(X)
        kernels: distances.Kernels = kernels_by_size("distances", X, self.count, TRANSFORM_PASSES)
        return self._packed_by(kernels.CenterDistances, X).from_rows(X)

    def _distances_from_long(self, points: LongPoints) -> Array:
        xp = namespace(points.X)
        table = LongTable(LongPoints.of(Points(self.centers)))

        def of_tile(rows: slice) -> Array:
            return xp.sqrt(placed_like(table.values(table.as_queries(points.take(rows))), points.X))

        return fill_by_tiles(of_tile, points.X, table.bytes_per_query(points), xp.float64, (self.count,))

    def _packed_by(self, pack: Any, X: Array) -> Any:
        """Return `pack(centers, dtype)` for the library, device and dtype of X. It is made once for each."""
        key = pack, type(X), str(device_of(X)), X.dtype
        if key not in self._packed:
            self._packed[key] = pack(placed_like(self.centers, X), X.dtype)
        return self._packed[key]
