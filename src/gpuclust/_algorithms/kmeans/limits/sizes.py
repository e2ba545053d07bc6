"""The limits on a cluster's size: checking them, and meeting them without regard to cost."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._data.parameters import check_count
from gpuclust._runtime.arrays import Array, HostArray, namespace, placed_like, to_host
from gpuclust._runtime.scatter import inverse_of, sums_at
from gpuclust._runtime.sorting import ranks_among, sort_by_label


class SizeLimits(NamedTuple):
    """The least and the most rows of positive weight that a cluster may have."""

    least: int
    most: int

    def allow(self, sizes: HostArray) -> bool:
        """Return whether all these sizes are within the limits."""
        return bool(self.least <= sizes.min() and sizes.max() <= self.most)

    def quotas(self, sizes: HostArray, prices: HostArray) -> HostArray:
        """Return the nearest sizes that these prices allow: the most if positive, and the least if negative."""
        return np.where(prices > 0, self.most, np.where(prices < 0, self.least, sizes.clip(*self)))

    def for_sample(self, n_sampled: int, n_rows: int) -> "SizeLimits":
        """Return the limits in proportion for a sample of the rows, rounded outwards so that they can still be met."""
        return SizeLimits(self.least * n_sampled // n_rows, -(-self.most * n_sampled // n_rows))

    def tightened(self, n_rows: int, k: int) -> "SizeLimits":
        """Return limits that forbid an empty cluster, and any size that would leave the other clusters no valid one."""
        least = max(self.least, 1, n_rows - (k - 1) * self.most)
        return SizeLimits(least, min(self.most, n_rows - (k - 1) * least))


def check_size_limits(size_min: Any, size_max: Any, k: int, rows: Dataset) -> SizeLimits:
    """Return the parameters as limits, or raise a ValueError if k clusters of these rows can't meet them."""
    n = rows.n_present
    least = 0 if size_min is None else check_count(size_min, "size_min", least=0)
    most = n if size_max is None else check_count(size_max, "size_max")
    held = f"X has {n:,}" + ("" if n == rows.n_rows else " of positive weight")
    if size_max is not None and least > most:
        raise ValueError(f"size_min={least} is more than size_max={most}.")
    if k * least > n:
        raise ValueError(
            f"size_min={least} with n_clusters={k} needs {k * least:,} rows, but {held}. "
            f"Lower size_min to {n // k} or less, or ask for fewer clusters."
        )
    if k * most < n:
        raise ValueError(
            f"size_max={most} with n_clusters={k} has room for {k * most:,} rows, but {held}. "
            f"Raise size_max to {-(-n // k)} or more, or ask for more clusters."
        )
    return SizeLimits(least, min(most, n))


def cluster_sizes(labels: Array, k: int) -> HostArray:
    """Return how many rows have each label, on the host."""
    return to_host(sums_at(labels, None, k)).astype(np.int64)


def dealt_within(limits: SizeLimits, labels: Array, k: int) -> Array:
    """Return labels that meet the limits, by dealing as few rows as possible to other clusters, however far away."""
    xp = namespace(labels)
    sizes = cluster_sizes(labels, k)
    if limits.allow(sizes):
        return labels
    quotas = _nearest_valid_sizes(limits, sizes)
    order, starts = sort_by_label(labels, k)
    ranks = inverse_of(order) - xp.take(starts, labels)  # of each row within its cluster
    is_dealt = ranks >= xp.take(placed_like(quotas, labels), labels)
    vacancies_so_far = placed_like(np.cumsum(np.maximum(quotas - sizes, 0)), labels)
    receivers = xp.searchsorted(vacancies_so_far, xp.astype(ranks_among(is_dealt), xp.int64), side="right")
    return xp.where(is_dealt, xp.astype(receivers, labels.dtype), labels)


def _nearest_valid_sizes(limits: SizeLimits, sizes: HostArray) -> HostArray:
    """Return sizes within the limits that have the same total. Clusters make up the difference by their room."""
    quotas = np.clip(sizes, *limits)
    missing = int(sizes.sum() - quotas.sum())
    if missing == 0:
        return quotas
    room_so_far = np.cumsum(limits.most - quotas if missing > 0 else quotas - limits.least).tolist()
    shares = np.diff([0] + [room * abs(missing) // room_so_far[-1] for room in room_so_far])
    return quotas + np.sign(missing) * shares
