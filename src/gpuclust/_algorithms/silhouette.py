"""The silhouette (Rousseeuw, 1987), exact and in linear memory.

A row's score needs only its sum of distances to each cluster. Several labelings of the same rows can share one pass
over the distances: the sums are taken by *group*, a set of rows on which all those labelings agree, and each labeling
then adds its groups up into its clusters.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import Any

from gpuclust._data.distances import check_complete
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels, with_noise_as_cluster
from gpuclust._data.parameters import check_count, random_generator, with_jobs
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.table import sums_by_group
from gpuclust._model.metrics import Metric, any_metric
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.sums import Moments, label_moments, totals_by_label
from gpuclust._runtime.arrays import Array, HostArray, as_float64, device_of, item_size, joined, namespace, row_numbers
from gpuclust._runtime.linalg import matrix_product, weighted_mean
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.sorting import first_by_label, sort_by_label
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles, take

# Labelings share a pass while they make no more groups than this. More saves passes, but holds more sums for each row.
MOST_GROUPS = 1000
# Under cosine, sparse rows are compared in pairs if the groups' dense means would hold more values than this.
MOST_MEAN_VALUES = 1 << 24
MOST_WORK_PER_BATCH = 1 << 42  # in pairs times features; a GPU sees Ctrl-C only between batches
LEAST_BATCH = 256  # queries; fewer would answer Ctrl-C sooner, but use the kernels poorly

# From the numbers of some query rows to their weighted sums of distances to each group, of shape (queries, groups).
GroupSums = Callable[[Array], Array]


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    noise: str = "zero",
    sample_weight: Any = None,
    n_jobs: int | None = None,
    device: str | None = None,
    **metric_params: Any,
) -> Array:
    """Compute the silhouette coefficient of each sample.

    The coefficient is `(b - a) / max(a, b)`, where `a` is the sample's mean distance to the rest of its cluster, and
    `b` is its least mean distance to another cluster. A sample that is alone in its cluster scores 0. So do the
    samples of a cluster that has only noise beside it.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples or, with `metric="precomputed"`, the distances between them.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise.
    metric : str or callable, default="euclidean"
        The distance between samples. "euclidean", "cosine" and "haversine" (of latitude and longitude in radians) run
        on any device. Any other name that SciPy's `cdist` knows, or a function of two samples, runs on the CPU. With
        "precomputed", `X` must hold a finite distance for every pair, and may carry rounding errors below zero and on
        the diagonal.
    noise : {"zero", "exclude", "cluster"}, default="zero"
        How to treat the label -1. With "zero" and "exclude", noise is not a cluster. Its samples score 0 or NaN.
        Leaving noise out rewards a clustering for discarding samples. "cluster" treats noise as one more cluster, as
        scikit-learn does.
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 may hold NaN,
        and then scores NaN.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.
    **metric_params : dict
        Keyword arguments for SciPy's metric, or for the callable.

    Returns
    -------
    array of shape (n_samples,)
        The coefficient of each sample, from -1 to 1, in the same kind of array as `X`.

    Raises
    ------
    ValueError
        If all samples are in one cluster, or if all are noise and `noise="exclude"`. Also if the only labels are -1
        and 1, which may mean two clusters, unless `noise="cluster"`.

    Examples
    --------
    >>> from gpuclust import silhouette_samples
    >>> silhouette_samples([[0], [1], [5], [99]], [0, 0, 1, -1])
    array([0.8 , 0.75, 0.  , 0.  ])
    """
    measure = any_metric(metric, metric_params)
    with with_jobs(n_jobs), measure.open(X, sample_weight, device).fittable() as rows:
        _, codes = cluster_codes(labels, rows, noise)
        (scores,) = silhouettes(rows, measure.fitted_to(rows), [codes], row_numbers(codes))
        if (has_point := measure.weights_for(rows.X)) is not None:
            scores = scores * has_point + 0.0  # a zero vector under cosine scores 0, and the sum turns -0 into 0
        if noise == "zero":
            scores = rows.xp.where(codes < 0, 0.0, scores)
        return rows.row_result(scores)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    noise: str = "zero",
    sample_weight: Any = None,
    sample_size: int | None = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    device: str | None = None,
    **metric_params: Any,
) -> float:
    """Compute the mean silhouette coefficient of a clustering.

    A sample's coefficient is `(b - a) / max(a, b)`, where `a` is its mean distance to the rest of its cluster, and
    `b` is its least mean distance to another cluster.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples or, with `metric="precomputed"`, the distances between them.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise.
    metric : str or callable, default="euclidean"
        The distance between samples. "euclidean", "cosine" and "haversine" (of latitude and longitude in radians) run
        on any device. Any other name that SciPy's `cdist` knows, or a function of two samples, runs on the CPU. With
        "precomputed", `X` must hold a finite distance for every pair, and may carry rounding errors below zero and on
        the diagonal.
    noise : {"zero", "exclude", "cluster"}, default="zero"
        How to treat the label -1. With "zero" and "exclude", noise is not a cluster. Its samples count as 0 in the
        mean, or are left out of it. Leaving noise out rewards a clustering for discarding samples.
        "cluster" treats noise as one more cluster, as scikit-learn does.
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored,
        and may hold NaN.
    sample_size : int, default=None
        If given, score only this many samples, drawn at random. Each is still compared with *all* samples, so the
        estimate is unbiased, and sees every cluster.
    random_state : int, Generator or RandomState, default=None
        The source of randomness for `sample_size`. Pass an integer for a repeatable result.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.
    **metric_params : dict
        Keyword arguments for SciPy's metric, or for the callable.

    Returns
    -------
    float
        The weighted mean coefficient, from -1 to 1. Higher means better separated clusters.

    Raises
    ------
    ValueError
        If all samples are in one cluster, or if all are noise and `noise="exclude"`. Also if the only labels are -1
        and 1, which may mean two clusters, unless `noise="cluster"`.

    Examples
    --------
    >>> from gpuclust import silhouette_score
    >>> silhouette_score([[0], [0], [5], [5]], ["a", "a", "b", "b"])
    1.0
    """
    size = None if sample_size is None else check_count(sample_size, "sample_size")
    rng = random_generator(random_state)
    measure = any_metric(metric, metric_params)
    with with_jobs(n_jobs), measure.open(X, sample_weight, device).fittable() as rows:
        _, codes = cluster_codes(labels, rows, noise)
        share = clustered_share(rows, codes) if noise == "zero" else 1.0
        if share == 0:
            return 0.0
        queries, weights = rows.sample_by_weight(size, rng, among=rows.xp.nonzero(codes >= 0)[0])
        (scores,) = silhouettes(rows, measure.fitted_to(rows), [codes], queries)
        return share * weighted_mean(scores, weights)


def clustered_share(rows: Rows, codes: Array) -> float:
    """Return the share of the rows' weight that is in a cluster, and so is not noise."""
    return weighted_mean(as_float64(codes >= 0), rows.weights)


def mean_and_error(scores: Array, weights: Array | None, n_present: int, is_weighted: bool) -> tuple[float, float]:
    """Return the mean of some rows' silhouettes, and its standard error as an estimate for `n_present` rows.

    The rows and `weights` come from `sample_by_weight`. A row of noise, whose silhouette is NaN, counts as 0.
    """
    xp = namespace(scores)
    size = scores.shape[0]
    scores = xp.where(xp.isnan(scores), 0.0, scores)
    if size == n_present:
        return weighted_mean(scores, weights), 0.0
    # The finite population correction. Draws by weight may repeat, so they get none.
    unsampled = 1 if is_weighted else 1 - size / n_present
    return float(xp.mean(scores)), math.sqrt(float(xp.var(scores, correction=1)) * unsampled / size)


def is_scored_by_moments(rows: Rows, metric: Metric, n_groups: int) -> bool:
    """Return whether a query is sure to be compared only with each group's mean, and not with every row."""
    return metric.measure == Measure.HALF_SQUARE and n_groups * rows.n_features <= MOST_MEAN_VALUES


def silhouettes(rows: Rows, metric: Metric, labelings: Sequence[Array], queries: Array) -> list[Array]:
    """Return, for each labeling, the float64 scores of the query rows, or NaN where the label is -1.

    A labeling numbers its clusters from 0, with no gaps. `queries` are row numbers, each scored against all rows.
    """
    rows = metric.exact_rows(rows)
    if metric.is_given:
        check_complete(rows)
    _require_room(rows, metric, len(labelings) * queries.shape[0])
    scores: list[Array] = []
    for groups, sharing in _refinements(labelings):
        scores += _score_in_one_pass(rows, metric, groups, sharing, queries)
    return scores


def _score_in_one_pass(
    rows: Rows, metric: Metric, groups: Array, labelings: list[Array], queries: Array
) -> list[Array]:
    """Return the queries' scores under each labeling. Every labeling gives all the rows of a group one label."""
    xp = rows.xp
    n_groups = int(xp.max(groups)) + 1
    order, starts = sort_by_label(groups, n_groups)
    sums_from, batch_size = _sums_to_groups(rows, metric, groups, order, n_groups, queries.shape[0])
    sizes = _group_weights(rows, groups, starts)
    scorers = [_Scorer(rows, labels, xp.take(labels, first_by_label(order, starts)), sizes) for labels in labelings]

    query_order = xp.argsort(xp.take(groups, queries), stable=True)  # products cancel less among queries of one group
    parts: list[list[Array]] = [[] for _ in labelings]
    with progress("silhouette", -(-queries.shape[0] // batch_size)) as advance:
        for span in spans(queries.shape[0], batch_size):
            batch = xp.take(queries, query_order[span])
            by_group = sums_from(batch)
            for scorer, found in zip(scorers, parts, strict=True):
                found.append(scorer.scores(by_group, batch))
            advance()
    places = xp.argsort(query_order, stable=False)
    return [xp.take(joined(found), places) for found in parts]


def _require_room(rows: Rows, metric: Metric, n_scores: int) -> None:
    """Refuse work that would not fit. The Euclidean and haversine sums hold a sorted copy of the points."""
    bytes_of_copy = {"euclidean": rows.values_per_row * item_size(rows.X), "haversine": 48}
    bytes_per_row = 64 + (bytes_of_copy.get(metric.name, 0) if isinstance(metric.name, str) else 0)
    require_memory(rows.n_rows * bytes_per_row + 8 * n_scores, f"The silhouette of {rows.n_rows:,} rows", rows.X)


def _group_weights(rows: Rows, groups: Array, starts: Array) -> Array:
    """Return each group's total weight. `starts` are the groups' bounds among the rows sorted by group."""
    if rows.weights is None:
        return as_float64(starts[1:] - starts[:-1])
    return rows.on_device(totals_by_label(rows.weights, None, groups, starts.shape[0] - 1).by_label())


def _sums_to_groups(
    rows: Rows, metric: Metric, groups: Array, order: Array, n_groups: int, n_queries: int
) -> tuple[GroupSums, int]:
    """Return a function that sums query rows' distances to each group, and how many queries to give it at once.

    `order` sorts the rows by group, and `n_queries` counts the queries of all the calls to come.
    """
    batch = tile_rows(rows.X, 16 * n_groups + 64)
    is_cosine = metric.measure == Measure.HALF_SQUARE
    rows = rows.on_used_columns() if is_cosine else rows
    points = metric.search_points(rows.whole)
    if is_scored_by_moments(rows, metric, n_groups) or (is_cosine and metric.table(points) is None):
        moments = _group_moments(points, rows, groups, n_groups)
        return _cosine_sums(points, moments, rows.values_per_row), batch
    if rows.has_long_integers and not metric.is_embedded and _is_rounding_harmless(rows, groups, n_groups):
        points = Points(rows.X)  # the rounded rows, which the fast kernels can take
    if table := metric.table(points):
        return sums_by_group(table, points, metric.from_squares, rows.weights, groups), batch
    batch = min(batch, max(LEAST_BATCH, MOST_WORK_PER_BATCH // (rows.n_rows * (rows.n_features + 16))))
    return _pair_sums(points.X, rows.weights, groups, order, n_groups, metric.measure, n_queries), batch


def _is_rounding_harmless(rows: Rows, groups: Array, n_groups: int) -> bool:
    """Return whether the error of rounding long integers to float64 is negligible beside every group's radius."""
    xp = rows.xp
    moments = _group_moments(Points(rows.X), rows, groups, n_groups)
    least_radius = float(xp.max(xp.abs(rows.residuals))) / VALUE_ACCURACY
    return bool(xp.all(moments.scatters >= moments.weights * least_radius**2))


def _group_moments(points: Any, rows: Rows, groups: Array, n_groups: int) -> Moments:
    """Return the mean, weight and scatter of each group's points."""

    def of_tile(part: slice) -> Moments:
        weights = None if rows.weights is None else rows.weights[part]
        return label_moments(points.exact(part), weights, groups[part], n_groups)

    # A tile holds at least four times as many values as its result does.
    least_rows = 4 * n_groups * rows.n_features // rows.values_per_row
    return fold_tiles(of_tile, add, points.X, 32 * rows.values_per_row, least_rows)


def _pair_sums(
    X: Array, weights: Array | None, groups: Array, order: Array, n_groups: int, measure: Measure, n_queries: int
) -> GroupSums:
    """Return a function that sums query rows' distances to each group, by measuring every pair of dense rows."""
    xp = namespace(X)
    weights = None if weights is None else xp.take(weights, order)
    sums = distance_sums(take(X, order), weights, xp.take(groups, order), n_groups, measure, n_queries)
    positions = xp.argsort(order, stable=False)
    return lambda queries: sums.from_rows(xp.take(positions, queries))


def _cosine_sums(points: Any, moments: Moments, values_per_row: int) -> GroupSums:
    """Return a function that sums query rows' cosine distances to each group, from the groups' moments alone.

    Twice such a sum is the group's weight times the squared distance to its mean, plus its scatter. Both are positive,
    so no digits cancel.
    """
    xp = namespace(points.X)
    means = PreparedCenters(moments.means)

    def sums_from(queries: Array) -> Array:
        def of_tile(part: slice) -> Array:
            return (moments.weights * means.distances(points.exact(queries[part])) ** 2 + moments.scatters) / 2

        return fill_by_tiles(of_tile, queries, 32 * (values_per_row + means.count), xp.float64, (means.count,))

    return sums_from


def _refinements(labelings: Sequence[Array]) -> Iterator[tuple[Array, list[Array]]]:
    """Split the labelings into runs that can share a pass over the distances.

    For each run, yield each row's int32 group, and the run's labelings. Two rows are in one group if every labeling in
    the run gives them the same label.
    """
    xp = namespace(labelings[0])
    sharing: list[Array] = []
    groups = xp.zeros_like(labelings[0])
    for labels in labelings:
        values, finer = xp.unique_inverse(xp.astype(groups, xp.int64) * 2**32 + labels)
        if sharing and values.shape[0] > MOST_GROUPS:
            yield groups, sharing
            finer = xp.unique_inverse(labels)[1]
            sharing = []
        groups = xp.astype(finer, xp.int32)
        sharing = [*sharing, labels]
    yield groups, sharing


class _Scorer:
    """Turns sums of distances by group into one labeling's silhouettes.

    `labels` has an item for each row. `group_labels` and `group_sizes` give each group's label and total weight.
    """

    def __init__(self, rows: Rows, labels: Array, group_labels: Array, group_sizes: Array) -> None:
        self.xp = xp = namespace(labels)
        self.rows = rows
        self.labels = labels
        self.clusters = xp.arange(max(int(xp.max(labels)), 0) + 1, dtype=xp.int32, device=device_of(labels))
        self.in_cluster = None  # a matrix of groups by clusters, with 1 where the group is in the cluster
        if group_labels.shape[0] <= MOST_GROUPS:
            self.in_cluster = as_float64(group_labels[:, None] == self.clusters)
        self.sizes = self._by_cluster(group_sizes[None, :])[0, :]

    def _by_cluster(self, by_group: Array) -> Array:
        """Add up the columns of each cluster's groups, and drop those of noise."""
        if self.in_cluster is None:  # only a labeling alone has so many groups: its noise, if any, then its clusters
            return by_group[:, -self.clusters.shape[0] :]
        return matrix_product(by_group, self.in_cluster)

    def scores(self, by_group: Array, queries: Array) -> Array:
        """Return the silhouettes of the query rows, from their sums of distances to each group."""
        xp = self.xp
        sums = self._by_cluster(by_group)
        own = xp.take(self.labels, queries)
        is_own = own[:, None] == self.clusters
        # a is the mean distance to the rest of the row's own cluster, and b the least mean distance to another.
        companions = xp.take(self.sizes, xp.where(own < 0, 0, own)) - self._own_weights(queries)
        a = xp.sum(xp.where(is_own, sums, 0.0), axis=1) / xp.where(companions > 0, companions, 1.0)
        is_other = ~is_own & (self.sizes > 0)
        b = xp.min(xp.where(is_other, sums / xp.where(self.sizes > 0, self.sizes, 1.0), xp.inf), axis=1)
        b = xp.where((companions > 0) & (b < xp.inf), b, a)  # with nothing to compare, the score is 0
        larger = xp.maximum(a, b)
        return xp.where(own < 0, xp.nan, (b - a) / xp.where(larger > 0, larger, 1.0))

    def _own_weights(self, queries: Array) -> Any:
        """Return the weight that each query leaves out of its cluster, so as not to be compared with itself.

        That is the weight of one copy, or all of the row's weight if that is less.
        """
        if self.rows.weights is None:
            return 1.0
        weights = self.xp.take(self.rows.weights, queries)
        one_copy = 1 / self.rows.at_given_weights(1.0)
        return self.xp.where(weights < one_copy, weights, one_copy)


def cluster_codes(labels: Any, rows: Rows, noise: str) -> tuple[HostArray, Array]:
    """Return the labels of the clusters, and each row's cluster as a number from 0, or -1 for noise.

    With `noise="cluster"`, any noise becomes cluster 0, and the others move up by one. Labels that can have no
    silhouette are refused.
    """
    if noise not in ("zero", "exclude", "cluster"):
        raise ValueError(f"noise must be 'zero', 'exclude' or 'cluster', got {noise!r}.")
    classes, codes = encode_labels(labels, rows, "labels")
    xp = rows.xp
    if noise == "cluster":
        classes, codes = with_noise_as_cluster(classes, codes)
    present = rows.present(codes)
    least, most = int(xp.min(present)), int(xp.max(present))
    if noise != "cluster" and least < 0 and classes.tolist() == [1]:
        raise ValueError(
            "labels has only -1 and 1. The label -1 marks noise here, which leaves one cluster and a score of 0. If "
            "these are two clusters, pass noise='cluster'. If -1 is noise, number the cluster 0."
        )
    if least == most >= 0:
        raise ValueError("A silhouette needs at least 2 clusters, or one beside noise, and labels has 1.")
    if most < 0 and noise == "exclude":
        raise ValueError("labels has only noise, so noise='exclude' leaves no row to score.")
    return classes, codes
