"""Integers past 2**53: exact where only differences matter, and named where centres can't resolve them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal
from reference import fuzzy_memberships, same_partition
from sklearn import clone

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    ClusterLabelPropagation,
    FuzzyCMeans,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    Leiden,
    MiniBatchKMeans,
    NearestNeighbors,
    choose_k,
    kmeans_plusplus,
    silhouette_samples,
    suggest_eps,
)
from gpuclust._data import opening, streamed
from gpuclust._index import long_integers

NOW, YEAR = 1_790_000_000_000_000_000, 31_536_000 * 10**9
BURSTS = np.repeat(np.arange(8), 5)
OFFSETS = (100 * BURSTS + 3 * np.tile(np.arange(5), 8))[:, None]


def frame(library, times):
    return pytest.importorskip(library).DataFrame({"load": np.full(len(times), 0.5), "when": times[:, 0]})


HOLDERS = {
    "negative": lambda times: -times,
    "unsigned": lambda times: times.astype(np.uint64) + np.uint64(2**63),
    "list": lambda times: [[0.5, time] for time in times[:, 0].tolist()],
    "pandas": lambda times: frame("pandas", times),
    "nullable": lambda times: frame("pandas", times).convert_dtypes(),
    "polars": lambda times: frame("polars", times),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_every_container_gives_the_exact_values_answer(hold):
    assert_array_equal(DBSCAN(10, min_samples=3).fit_predict(hold(NOW + OFFSETS)), BURSTS)
    assert_allclose(
        silhouette_samples(hold(NOW + OFFSETS), BURSTS), sklearn.metrics.silhouette_samples(OFFSETS, BURSTS)
    )
    assert PCA(1).fit(hold(NOW + OFFSETS)).explained_variance_ == pytest.approx(OFFSETS.var(ddof=1))


@pytest.mark.parametrize("span", [0, 30 * YEAR])
def test_dbscan_is_exact_over_any_span_and_for_new_rows(path, span):
    times = NOW + OFFSETS + span * (BURSTS[:, None] % 2)
    model = DBSCAN(3, min_samples=2).fit(path.put(times))
    assert_array_equal(path.get(model.labels_), BURSTS)
    loaded, new = pickle.loads(pickle.dumps(model)), np.r_[times[::5] - 3, times[::5] - 4]
    assert loaded.predict(new).tolist() == [*range(8), *[-1] * 8]
    assert path.get(model.predict(path.put(new), n_neighbors=1, max_distance=4)).tolist() == [*range(8)] * 2


def test_leiden_links_by_the_exact_gaps():
    found, expected = (Leiden(n_neighbors=4, random_state=0).fit(times) for times in (NOW + OFFSETS, OFFSETS))
    assert_array_equal(found.labels_, BURSTS)
    assert_allclose(found.graph().toarray(), expected.graph().toarray())
    assert_array_equal(pickle.loads(pickle.dumps(found)).predict(NOW + OFFSETS + 1), BURSTS)


def test_suggest_eps_sees_the_exact_gaps(path):
    assert suggest_eps(path.put(NOW + OFFSETS), 3) == suggest_eps(OFFSETS, 3)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("n", [200, 2])
def test_pca_keeps_durations_of_nanoseconds(monkeypatch, is_streamed, n):
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1 if is_streamed else 1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 40 * n)
    rng = np.random.default_rng(0)
    offsets = rng.integers(10**7, size=(n, 1)) + rng.integers(50, size=(n, 3))
    model, expected = PCA(whiten=True).fit(NOW + offsets), PCA(whiten=True).fit(offsets)
    assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-8)
    assert_allclose(model.transform(NOW + offsets), expected.transform(offsets), atol=1e-7)


NEED_CENTERS = [
    lambda X: KMeans(8, random_state=0).fit(X).labels_,
    lambda X: MiniBatchKMeans(8, random_state=0).fit(X).labels_,
    lambda X: MiniBatchKMeans(8, random_state=0).partial_fit(X).labels_,
    lambda X: FuzzyCMeans(8, random_state=0).fit(X).labels_,
    lambda X: GuidedFuzzyCMeans(8, n_neighbors=3, random_state=0).fit(X).labels_,
    lambda X: GaussianMixture(8, random_state=0).fit_predict(X),
    lambda X: choose_k(X, [8], random_state=0).best_model.labels_,
    lambda X: ClusterLabelPropagation(8, random_state=0).fit(X, BURSTS).predict(X),
    lambda X: KMeans(8, init=kmeans_plusplus(X, 8, random_state=0)[0]).fit(X).labels_,
]


@pytest.mark.parametrize("labels_of", NEED_CENTERS)
def test_centres_name_the_column_that_they_cannot_resolve(labels_of):
    with pytest.raises(ValueError, match=r"Column 'when'.*Subtract"):
        labels_of(frame("pandas", NOW + OFFSETS))


@pytest.mark.parametrize("unit", [10**3 + 1, 10**15 + 1])
@pytest.mark.parametrize("labels_of", NEED_CENTERS)
def test_ordinary_timestamps_are_not_refused(labels_of, unit):
    assert same_partition(labels_of(frame("pandas", NOW + unit * OFFSETS)), BURSTS)


def test_repeated_timestamps_beside_small_features_are_not_refused():
    table = pd.DataFrame({"when": NOW + 1 + 10**9 * (BURSTS % 2), "size": BURSTS // 2 * 1.0})
    assert same_partition(KMeans(8, random_state=0).fit_predict(table), BURSTS)


def test_a_streamed_column_is_named_too(monkeypatch):
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    with pytest.raises(ValueError, match="Column 0 of X holds integers"):
        KMeans(8).fit(NOW + OFFSETS)


def spread_times(kind, n, seed):
    """Integers in two columns, whose differences float64 would round."""
    rng = np.random.default_rng(seed)
    starts = {
        "one burst": np.full(n, NOW),
        "bursts over all of int64": rng.integers(-(2**61), 2**61, size=6)[rng.integers(6, size=n)],
        "a steady year": NOW + rng.integers(YEAR, size=n),
        "a grid of odd steps": NOW + (YEAR // n | 1) * rng.permutation(n),
    }[kind]
    return np.c_[starts + rng.integers(200, size=n) * ("burst" in kind), rng.integers(50, size=n) * ("burst" in kind)]


def exact_squares(A, B):
    differences = (A.astype(object)[:, None] - B.astype(object)).astype(float)
    return (differences**2).sum(axis=2)


each_kind = pytest.mark.parametrize(
    "kind", ["one burst", "bursts over all of int64", "a steady year", "a grid of odd steps"]
)


@each_kind
@pytest.mark.parametrize("seed", range(2))
def test_searches_are_exact(path, kind, seed):
    times, new = np.split(spread_times(kind, 90, seed), [70])
    index = NearestNeighbors().fit(path.put(times))
    for queries in times, new:
        squared = exact_squares(queries, times)
        distances, rows = map(path.get, index.kneighbors(path.put(queries), 4))
        assert_array_equal(rows, np.argsort(squared, axis=1, kind="stable")[:, :4])
        assert_array_equal(distances, np.sqrt(np.sort(squared, axis=1)[:, :4]))
        for radius in np.sqrt(np.quantile(squared, [0.05, 0.6], method="lower")).tolist():
            distances, rows = index.radius_neighbors(path.put(queries), radius)
            is_inside = squared <= radius * radius
            assert_array_equal(np.concatenate(list(map(path.get, rows))), np.nonzero(is_inside)[1])
            assert_array_equal(np.concatenate(list(map(path.get, distances))), np.sqrt(squared[is_inside]))


@each_kind
def test_density_models_and_the_silhouette_are_exact(path, kind):
    times, new = np.split(spread_times(kind, 90, 0), [70])
    among, to_new = np.sqrt(exact_squares(times, times)), np.sqrt(exact_squares(new, times))
    for model in DBSCAN(np.quantile(among, 0.05) * (1 + 1e-15), min_samples=3), HDBSCAN(3):
        expected = clone(model).set_params(metric="precomputed").fit(among)
        assert_array_equal(path.get(model.fit_predict(path.put(times))), expected.labels_)
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), expected.predict(to_new))
    assert_allclose(path.get(model.outlier_scores_), expected.outlier_scores_, atol=1e-14)
    labels = times[:, 0].argsort().argsort() // 5
    expected = sklearn.metrics.silhouette_samples(among, labels, metric="precomputed")
    assert_allclose(path.get(silhouette_samples(path.put(times), path.put(labels))), expected, atol=1e-9)


@pytest.mark.parametrize("model", [KMeans(5), MiniBatchKMeans(5), FuzzyCMeans(5, n_init=1)], ids=str)
def test_labels_and_distances_are_exact_for_the_centres_as_they_are_stored(path, model):
    times = NOW + np.random.default_rng(0).integers(10**5, size=(600, 1))
    model = clone(model).set_params(random_state=0).fit(path.put(times))
    centers = path.get(model.cluster_centers_).astype(np.int64)
    squared = exact_squares(times, centers)
    assert (squared.argmin(axis=1) != np.abs(times.astype(float) - centers.T).argmin(axis=1)).any()
    for labels in model.labels_, model.predict(path.put(times)):
        assert_array_equal(path.get(labels), squared.argmin(axis=1))
    assert_allclose(path.get(model.transform(path.put(times))), np.sqrt(squared), rtol=1e-12)
    if isinstance(model, FuzzyCMeans):
        assert_allclose(path.get(model.memberships_), fuzzy_memberships(times - NOW, centers - NOW, model.m_))
    else:
        assert model.inertia_ == -model.score(path.put(times)) == squared.min(axis=1).sum()


def test_guided_memberships_are_those_of_the_exact_differences():
    offsets = np.random.default_rng(0).integers(10**5, size=(300, 1))
    found, expected = (GuidedFuzzyCMeans(3, random_state=0).fit(x) for x in (NOW + offsets, offsets))
    assert_allclose(found.memberships_, expected.memberships_, atol=1e-9)
    assert_allclose(
        pickle.loads(pickle.dumps(found)).predict_proba(NOW + offsets + 7),
        expected.predict_proba(offsets + 7),
        atol=1e-9,
    )


def test_many_rows_of_a_wide_span_are_searched_without_a_table_or_else_refused_by_name(monkeypatch):
    monkeypatch.setattr(long_integers, "MOST_COMPARED_VALUES", 0)
    times = spread_times("a steady year", 3000, 0)
    gaps = np.diff(np.sort(times[:, 0]))
    assert NearestNeighbors().fit(times).kneighbors(n_neighbors=1)[0].min() == gaps.min()
    assert DBSCAN(3e13, min_samples=1).fit_predict(times).max() == np.count_nonzero(gaps > 3e13)
    labels = times[:, 0].argsort().argsort() // 1000
    assert_allclose(silhouette_samples(times, labels), silhouette_samples((times - [NOW, 0]) * 1.0, labels), atol=1e-9)
    with pytest.raises(ValueError, match=r"Column 0 of X holds integers that span.*coarser unit"):
        HDBSCAN().fit(times)
    assert HDBSCAN().fit(times // 1000 * 1000).labels_.max() > 0


@pytest.mark.parametrize("sign", [1, -1])
def test_the_first_integer_that_float64_rounds_is_kept_apart(sign):
    X = sign * np.array([[2**53], [2**53 + 1]])
    assert DBSCAN(0.5, min_samples=2).fit_predict(X).tolist() == [-1, -1]


@pytest.mark.parametrize("hold", [np.array, list, pd.DataFrame])
@pytest.mark.parametrize("distance", [2**53 + 1, 2**60 + 1])
def test_given_distances_that_float64_would_round_are_refused_in_any_container(hold, distance):
    with pytest.raises(ValueError, match="integers past 2"):
        DBSCAN(metric="precomputed").fit(hold([[0, distance], [distance, 0]]))
