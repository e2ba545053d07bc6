"""The guided filter (He, Sun and Tang, 2010), and its use on memberships."""

from typing import NamedTuple

from gpuclust._algorithms.fuzzy.loop import new_centers, sweep_over
from gpuclust._algorithms.fuzzy.windows import GraphWindows, LayoutWindows, centered_column, rounding_of_variances
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._ops.fuzzy import FuzzySums, Windows, as_memberships, membership_sums, smooth
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    cast,
    device_of,
    item_size,
    namespace,
    to_host,
)
from gpuclust._runtime.linalg import mean_and_variance
from gpuclust._runtime.memory import fits_memory, require_memory, tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles, run_tiles

MOST_AUTO_PASSES = 30  # more would smooth further along a cluster, but each costs time in every iteration
KEPT_VARIANCE = 0.6  # of the memberships' variance, by passes="auto"; less smooths more, and blurs clusters together
WINDOW_BYTES_PER_SLOT = 49  # a padded window's members, and the portable path's results for a few clusters
MOST_BLOCK_MEMORY = 4  # times that of the window means; more gives more graphs the quicker Gram blocks
MOST_TEMPORARY_BYTES = 3 << 27  # of the window means, on all threads together; more keeps more threads busy


class GuidedFilter:
    """A linear map that smooths values within windows, but keeps the edges that a guide shows.

    In window k, the values u get a ridge fit to each feature f of the guide x. Each row then takes the mean of its
    fitted values in all its windows, with feature f counted by its weight w_f:

        a_kf = cov_k(x_f, u) / (var_k(x_f) + ridge_f)
        u'_j = mean over the windows k that hold j of [mean_k(u) + sum_f w_f a_kf (x_jf - mean_k(x_f))]

    The map is stored in one of two ways. Small windows get a Gram block each, which takes their values straight to the
    fitted values, so that a pass costs the same for any number of features. On a grid, and on a graph whose blocks
    would be too large, a pass takes the window means above for each feature in turn.

    `windows` come from mutual neighbours, a graph or a grid. A row that they mask keeps its values. `origin` is a point
    among the guide's rows. `feature_weights`, which sum to 1, and `ridges` have an entry for each feature.
    `strengths` may be a column that says, from 0 to 1, how much of the filter's change each row takes.
    """

    def __init__(
        self,
        windows: Windows | LayoutWindows,
        guide: Array,
        origin: Array,
        feature_weights: Array,
        ridges: Array,
        strengths: Array = None,
    ) -> None:
        self.strengths = None if strengths is None else cast(strengths, guide.dtype)
        if isinstance(windows, GraphWindows) and _claim_room_for_blocks(windows, guide):
            windows = windows.padded()
        self.windows = windows
        if isinstance(windows, Windows):
            self._blocks = _gram_blocks(windows, hold(guide), feature_weights, ridges)
        else:
            self._features = _guide_features(windows, guide, origin, feature_weights, ridges)

    def apply(self, values: Array) -> Array:
        """Return each column of `values` after one pass of the filter."""
        if isinstance(self.windows, Windows):
            filtered = smooth(self.windows, self._blocks, values)
        else:
            filtered = _apply_by_means(self.windows, self._features, values)
        if self.strengths is not None:
            filtered -= values
            filtered *= cast(self.strengths, values.dtype)
            filtered += values
        return filtered

    def filter_memberships(self, memberships: Array, passes: int) -> Array:
        """Return the memberships after one or more passes, clipped at 0 and scaled so that each row sums to 1 again."""
        for _ in range(passes):
            memberships = self.apply(memberships)
        return as_memberships(memberships)


def block_bytes_per_row(window_size: int, guide: Array) -> int:
    """Return the memory that filtering by Gram blocks takes for each row, with windows padded to this size."""
    return window_size * (window_size * item_size(guide) + WINDOW_BYTES_PER_SLOT)


def _claim_room_for_blocks(windows: GraphWindows, guide: Array) -> bool:
    """Return whether a graph's Gram blocks are small enough to use. If they are, check that the device has room.

    One hub pads every window to its own size, so the blocks are weighed against what the window means would need. The
    answer doesn't depend on the free memory, because it decides the last bits of the results.
    """
    n_rows, n_features = guide.shape
    block_bytes = n_rows * block_bytes_per_row(windows.largest_size(), guide)
    mean_bytes = n_rows * (16 * n_features + _temporary_bytes_per_value(windows))
    fits_as_cache = fits_memory(2 * block_bytes)  # caches may take a quarter of a `memory_limit`
    if block_bytes > MOST_BLOCK_MEMORY * mean_bytes or not fits_as_cache:
        return False
    require_memory(block_bytes, f"The guided filter on {n_rows:,} rows", guide)
    return True


def _gram_blocks(windows: Windows, guide: Rows, feature_weights: Array, ridges: Array) -> Array:
    """Return, for each window, the square matrix that takes its members' values to their fitted values.

    That is Z Zᵀ over the number of members. Z has a column of ones, and for each feature the members' offsets from
    their mean, times sqrt(weight / (variance + ridge)). Its rows for the slots that are not in use are 0.
    """
    xp = guide.xp
    size = windows.members.shape[1]

    def tile_blocks(rows: slice) -> Array:
        in_use = as_float64(windows.in_use[rows, :])[:, :, None]
        counts = xp.sum(in_use, axis=1, keepdims=True)
        members, arranged = guide.groups(windows.members[rows, :])
        # Offsets from the window's own row lose no digits, and are 0 in unused slots, which repeat that row.
        offsets = as_float64(members) - as_float64(members[:, :1, :])
        offsets = (offsets - xp.sum(offsets, axis=1, keepdims=True) / counts) * in_use
        variances = xp.sum(offsets * offsets, axis=1, keepdims=True) / counts
        offsets *= xp.sqrt(arranged(feature_weights)) / xp.sqrt(variances + arranged(ridges))
        return (in_use * xp.matrix_transpose(in_use) + offsets @ xp.matrix_transpose(offsets)) / counts

    bytes_per_row = 16 * size * (size + 4 * guide.group_width(size))
    return fill_by_tiles(tile_blocks, guide.X, bytes_per_row, guide.X.dtype, (size, size))


class _GuideFeatures(NamedTuple):
    """What filtering by window means keeps of the guide. The lists have a float64 column for each feature."""

    guide: Array
    origin: Array
    means: list[Array]  # over each window, measured from the origin
    gains: list[Array]  # weight / (variance + ridge), which turns a window's covariance into a weighted slope


def _guide_features(
    windows: LayoutWindows, guide: Array, origin: Array, feature_weights: Array, ridges: Array
) -> _GuideFeatures:
    """Return the statistics of each of the guide's features over each window."""
    features = _GuideFeatures(guide, origin, means=[], gains=[])
    for feature in range(guide.shape[1]):
        column = centered_column(guide, origin, feature)
        means, variances = windows.mean_and_variance(column)
        # A fit's ridge may be too small for new rows, and would then magnify their rounding.
        ridge = max(float(ridges[feature]), rounding_of_variances(windows, column))
        features.means.append(means)
        features.gains.append(feature_weights[feature] / (variances + ridge))
    return features


def _temporary_bytes_per_value(windows: LayoutWindows) -> int:
    """Return the working memory that a pass by window means takes for each value that it filters."""
    return 64 + 16 * windows.terms_per_row


def _apply_by_means(windows: LayoutWindows, features: _GuideFeatures, values: Array) -> Array:
    """Return the filtered values in their own dtype, working on a few columns at a time to bound the memory."""
    result = windows.xp.empty_like(values)

    def fill(columns: slice) -> None:
        result[:, columns] = cast(_fitted_values(windows, features, as_float64(values[:, columns])), values.dtype)

    column_bytes = _temporary_bytes_per_value(windows) * values.shape[0]
    parts = spans(values.shape[1], tile_rows(values, column_bytes))
    part_bytes = column_bytes * parts[0].stop
    for wave in spans(len(parts), max(1, MOST_TEMPORARY_BYTES // part_bytes)):
        run_tiles(fill, values, parts[wave], part_bytes)
    return result


def _fitted_values(windows: LayoutWindows, features: _GuideFeatures, values: Array) -> Array:
    """Fit a line in each window to float64 values, and return each row's mean over the lines of its windows."""
    value_means = windows.mean(values)
    intercepts = windows.xp.asarray(value_means, copy=True)
    result = windows.xp.zeros_like(value_means)
    for feature, (feature_means, gains) in enumerate(zip(features.means, features.gains, strict=True)):
        column = centered_column(features.guide, features.origin, feature)
        slopes = windows.mean(column * values)
        slopes -= feature_means * value_means
        slopes *= gains
        intercepts -= slopes * feature_means
        result += windows.mean(slopes) * column
    return windows.where_present(result + windows.mean(intercepts), values)


def choose_passes(guided_filter: GuidedFilter, memberships: Array, weights: Array | None) -> int:
    """Return the most passes that keep `KEPT_VARIANCE` of the memberships' variance, from 1 to `MOST_AUTO_PASSES`."""

    def total_variance(values: Array) -> float:
        _, variances = mean_and_variance(values, weights)
        return float(namespace(values).sum(variances))

    least_variance = KEPT_VARIANCE * total_variance(memberships)
    passes = 1
    with progress("choosing passes", MOST_AUTO_PASSES) as advance:
        for count in range(1, MOST_AUTO_PASSES + 1):
            memberships = guided_filter.apply(memberships)
            if total_variance(memberships) >= least_variance:
                passes = count
            advance()
    return passes


class FilteredSweep:
    """A `Sweep` of fuzzy c-means whose memberships are filtered before they weigh the rows.

    No objective must fall with the filter on. So its place is taken by how far the centres move, which is 0 at the end.
    """

    def __init__(self, rows: Rows, k: int, guided_filter: GuidedFilter, passes: int) -> None:
        self.rows = rows
        self.origin = to_host(rows.origin)
        self.guided_filter = guided_filter
        self.passes = passes
        self.unfiltered = sweep_over(rows, k)
        self.memberships = rows.xp.zeros((rows.n_rows, k), dtype=rows.X.dtype, device=device_of(rows.X))

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        earlier = self.memberships
        unfiltered = self.unfiltered.shares(centers, m, scales)
        self.memberships = self.guided_filter.filter_memberships(unfiltered, self.passes)
        sums = membership_sums(self.rows.X, self.rows.weights, self.origin, self.memberships, earlier, m)
        moves = new_centers(sums, where_empty=centers) - centers
        return sums._replace(objective=float((sums.masses[:, None] * moves * moves).sum()))
