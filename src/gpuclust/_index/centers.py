"""Centres that many calls will be compared with."""

from typing import Any

from gpuclust._ops import distances, nearest
from gpuclust._ops.paths import kernels_by_size, kernels_for
from gpuclust._runtime.arrays import Array, device_of, placed_like, to_host

TRANSFORM_PASSES = 32  # a portable pass that returns every distance costs this many that only compare them


class PreparedCenters:
    """They are moved and packed once for each device, dtype and path that meets them. Threads may share this."""

    def __init__(self, centers: Array) -> None:
        self.centers = centers
        self.count = int(centers.shape[0])
        self._packed: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedCenters, (to_host(self.centers),)

    def nearest(self, X: Array) -> Array:
        kernels: nearest.Kernels = kernels_for("nearest", X, self.count)
        return self._packed_by(kernels.PackedCenters, X).nearest(X)

    def distances(self, X: Array) -> Array:
        kernels: distances.Kernels = kernels_by_size("distances", X, self.count, TRANSFORM_PASSES)
        return self._packed_by(kernels.CenterDistances, X).from_rows(X)

    def nearest_and_squared(self, X: Array) -> tuple[Array, Array]:
        """Each row's nearest centre, and the reference's squared distance to it."""
        labels = self.nearest(X)
        return labels, distances.squared_distance_to_own(X, placed_like(self.centers, X), labels)

    def _packed_by(self, pack: Any, X: Array) -> Any:
        key = pack, type(X), str(device_of(X)), X.dtype
        if key not in self._packed:
            self._packed[key] = pack(placed_like(self.centers, X), X.dtype)
        return self._packed[key]
