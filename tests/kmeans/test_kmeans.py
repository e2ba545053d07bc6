"""KMeans against scikit-learn, the definition, and inputs on which other libraries go wrong."""

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, nearest, same_partition, squared_distances
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans, backend
from gpuclust._data import in_memory


def overlapping(n=700, d=5, seed=0):
    return blobs(np.random.default_rng(seed).normal(0, 2, (7, d)), n // 7, 1.0, seed)[0]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("max_iter", [1, 3, 300])
@pytest.mark.parametrize(("d", "k"), [(2, 6), (20, 35)])
def test_from_a_given_start_it_is_scikit_learns_lloyd(path, d, k, max_iter, weighted):
    X = overlapping(d=d)
    weights = np.random.default_rng(0).uniform(0.1, 5, len(X)) if weighted else None
    peer = sklearn.cluster.KMeans(k, init=X[:k], tol=0, max_iter=max_iter).fit(X, sample_weight=weights)
    model = KMeans(k, init=X[:k], tol=0, max_iter=max_iter).fit(path.put(X), sample_weight=path.put(weights))
    assert_array_equal(path.get(model.labels_, np.int32), peer.labels_)
    assert_allclose(path.get(model.cluster_centers_, np.float64), peer.cluster_centers_, atol=1e-12)
    assert model.inertia_ == pytest.approx(peer.inertia_, rel=1e-12)
    assert model.n_iter_ == peer.n_iter_


@pytest.mark.filterwarnings("ignore:X has only")
@given(X=awkward_matrices(most_rows=150), k=st.integers(1, 20), init=st.sampled_from(["k-means++", "random"]))
def test_the_result_is_a_fixed_point(path, X, k, init):
    model = KMeans(min(k, len(X)), init=init, n_init=1, tol=0, random_state=0).fit(path.put(X))
    labels, centers = path.get(model.labels_), path.get(model.cluster_centers_)
    assert_array_equal(labels, nearest(X, centers))
    assert len(set(labels)) == min(k, len(np.unique(X, axis=0)))
    for label in set(labels):
        members = X[labels == label].astype(float)
        assert_allclose(centers[label], members.mean(axis=0), rtol=1e-13, atol=1e-11 * np.ptp(members, axis=0).max())
    assert model.inertia_ == pytest.approx(squared_distances(X, centers).min(axis=1).sum(), rel=1e-12, abs=0)


def test_map_coordinates_in_float32(path):
    grid = 100.0 * np.array([(i, j) for i in range(3) for j in range(2)])
    X, groups = blobs(grid + np.array([450_000, 5_400_000]), 500, 5.0)
    X = X.astype(np.float32)
    model = KMeans(6, random_state=0).fit(path.put(X))
    labels = path.get(model.labels_)
    assert same_partition(labels, groups)
    assert model.inertia_ == pytest.approx(150_400.4, abs=0.05)
    for batch in (1, 7, 1000):
        parts = [path.get(model.predict(path.put(X[start : start + batch]))) for start in range(0, 3 * batch, batch)]
        assert_array_equal(np.concatenate(parts), labels[: 3 * batch])


def test_float32_centers_past_two_to_the_24(path):
    if not path.is_fast:
        pytest.skip("24 million rows take too long here")
    X = np.full((24_000_000, 1), 200, np.float32)
    X[::6] = 20
    X += np.random.default_rng(0).integers(-5, 6, X.shape, dtype=np.int8)
    model = KMeans(2, random_state=0).fit(path.put(X))
    assert_allclose(np.sort(path.get(model.cluster_centers_)[:, 0]), [20.0007, 199.9986], atol=5e-5)
    assert model.inertia_ == pytest.approx(239_990_618, abs=1)


def test_weightless_sentinels_reach_the_known_optimum(path):
    X = np.random.default_rng(0).random((5000, 2))
    spoiled, weights = np.r_[X, np.full((50, 2), -9999.0)], np.r_[np.ones(5000), np.zeros(50)]
    model = KMeans(10, init=X[:10], tol=0).fit(path.put(spoiled), sample_weight=path.put(weights))
    assert model.inertia_ == pytest.approx(84.659, abs=5e-4)


@pytest.mark.parametrize("tol", [0, 1e-4, 0.1])
@pytest.mark.parametrize("init", ["k-means++", "random", lambda X, k, random_state: X[:k, :], np.zeros((5, 5))])
def test_a_row_of_weight_zero_is_absent(path, init, tol):
    X = overlapping(n=210)
    present = np.arange(len(X)) % 5 > 0
    spoiled = np.where(present[:, None], X, np.where(X > 0, 1e20, -9999))
    model = KMeans(5, init=init, tol=tol, n_init=2, random_state=0)
    clean = sklearn.clone(model).fit(path.put(X[present]))
    model.fit(path.put(spoiled), sample_weight=path.put(present))
    assert_array_equal(path.get(model.labels_)[present], path.get(clean.labels_))
    assert_allclose(path.get(model.cluster_centers_), path.get(clean.cluster_centers_), atol=1e-12)
    assert (model.n_iter_, model.inertia_, model.gamma_) == pytest.approx((clean.n_iter_, clean.inertia_, clean.gamma_))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e100])
def test_weights_count_as_repeated_rows(path, unit):
    X, counts = overlapping(n=140), np.random.default_rng(0).integers(4, size=140)
    repeated = KMeans(4, init=X[:4]).fit(path.put(np.repeat(X, counts, axis=0)))
    weighted = KMeans(4, init=X[:4]).fit(path.put(X), sample_weight=counts * unit)
    assert_allclose(path.get(weighted.cluster_centers_), path.get(repeated.cluster_centers_), atol=1e-12)
    assert weighted.inertia_ / unit == pytest.approx(repeated.inertia_, rel=1e-12)
    assert weighted.score(path.put(X), sample_weight=counts * unit) == -weighted.inertia_


def test_an_outlier_does_not_stop_the_fit_early(path):
    X = np.random.default_rng(0).random((600, 2))
    clean = KMeans(6, init=X[:6]).fit(path.put(X))
    spoiled = KMeans(7, init=np.r_[X[:6], [[1e6, 1e6]]]).fit(path.put(np.r_[X, [[1e6, 1e6]]]))
    assert spoiled.n_iter_ == clean.n_iter_ > 5
    assert spoiled.inertia_ == pytest.approx(clean.inertia_)


def test_tol_is_relative_to_the_variance_within_clusters(path):
    # The first step moves one centre by 1, and the variance within clusters is 1.
    X, init = path.put([[-1.0], [1.0], [99.0], [101.0]]), [[1.0], [100.0]]
    assert [KMeans(2, init=init, tol=tol).fit(X).n_iter_ for tol in (0.99, 1.01)] == [2, 1]


def test_an_empty_cluster_moves_to_the_farthest_row(path):
    X = overlapping()
    init = np.r_[X[:3], np.full((1, 5), 1e3)]
    first_step = KMeans(4, init=init, max_iter=1).fit(path.put(X))
    assert_array_equal(path.get(first_step.cluster_centers_)[3], X[squared_distances(X, init).min(axis=1).argmax()])
    model, peer = KMeans(4, init=init, tol=0).fit(path.put(X)), sklearn.cluster.KMeans(4, init=init, tol=0).fit(X)
    assert_array_equal(path.get(model.labels_), peer.labels_)


def test_empty_clusters_are_filled_though_the_far_rows_are_identical(path):
    X = np.r_[overlapping(n=140, d=2), np.full((20, 2), -9999.0)]
    model = KMeans(6, init=np.zeros((6, 2)), tol=1e9).fit(path.put(X))
    assert len(set(path.get(model.labels_))) == 6
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        KMeans(6, init=np.zeros((6, 2)), max_iter=1).fit(path.put(X))


@pytest.mark.parametrize("init", ["k-means++", "random", np.zeros((7, 3))])
def test_more_clusters_than_distinct_rows(path, init):
    X = np.repeat(np.random.default_rng(0).random((4, 3)), 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 4 distinct rows"):
        model = KMeans(7, init=init, n_init=2, random_state=0).fit(path.put(X))
    assert same_partition(path.get(model.labels_), np.arange(400) // 100)
    assert model.inertia_ == 0 and model.n_iter_ < 10
    assert np.isfinite(path.get(model.cluster_centers_)).all()
    affinity = path.get(model.affinity(path.put(X)))
    assert (affinity.max(axis=1) == 1).all() and 0 < affinity.min() < 0.5


def test_n_init_keeps_the_lowest_inertia(path):
    X = overlapping(n=210)
    starts = [X[start : start + 8] for start in (0, 20, 40, 60)]
    singles = [KMeans(8, init=start).fit(path.put(X)) for start in starts]
    remaining = iter(starts)
    model = KMeans(8, init=lambda X, k, random_state: next(remaining), n_init=4).fit(path.put(X))
    best = min(singles, key=lambda single: single.inertia_)
    assert len({single.inertia_ for single in singles}) == 4
    assert (model.inertia_, model.n_iter_) == (best.inertia_, best.n_iter_)
    assert_array_equal(path.get(model.labels_), path.get(best.labels_))


@pytest.mark.parametrize("init", ["k-means++", "random", np.zeros((9, 5))])
def test_many_blocks_give_what_one_does(path, monkeypatch, init):
    X, weights = path.put(overlapping(n=350)), np.r_[np.zeros(110), np.random.default_rng(0).random(240)]
    whole = KMeans(9, init=init, n_init=1, random_state=0).fit(X, sample_weight=weights)
    representatives = path.get(whole.representatives(X))
    monkeypatch.setattr(in_memory, "BLOCK_ROWS", 101)
    monkeypatch.setattr(in_memory, "BLOCKS_ON_A_CARD", 1)
    pieces = sklearn.clone(whole).fit(X, sample_weight=weights)
    assert_array_equal(path.get(pieces.labels_), path.get(whole.labels_))
    assert_allclose(path.get(pieces.cluster_centers_), path.get(whole.cluster_centers_), atol=1e-12)
    assert_array_equal(path.get(whole.representatives(X)), representatives)


@pytest.mark.parametrize("d", [3, 8])
def test_the_same_bits_at_any_thread_count(host_path, d):
    X, results = np.random.default_rng(0).random((50_000, d), dtype=np.float32), set()
    for n_threads in (1, 2, 7):
        with backend.config(n_threads=n_threads):
            model = KMeans(30, random_state=0, max_iter=25).fit(X)
        results.add((model.labels_.tobytes(), model.cluster_centers_.tobytes(), model.inertia_, model.n_iter_))
    assert len(results) == 1


def test_the_same_bits_on_every_run(path):
    X = path.put(overlapping().astype(np.float32))
    first, second = (KMeans(9, random_state=3).fit(X) for _ in range(2))
    assert path.get(first.cluster_centers_).tobytes() == path.get(second.cluster_centers_).tobytes()


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize(("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8")])
def test_predict_transform_and_score_on_new_rows(path, fitted, given, returned):
    model = KMeans(5, random_state=0).fit(path.put(overlapping(n=140).astype(fitted)))
    new = overlapping(n=70, seed=1).astype(given)
    squared, before = squared_distances(new, path.get(model.cluster_centers_)), dict(vars(model))
    assert_array_equal(path.get(model.predict(path.put(new)), np.int32), squared.argmin(axis=1))
    assert_allclose(path.get(model.transform(path.put(new)), returned), np.sqrt(squared), rtol=1e-6)
    assert model.score(path.put(new)) == pytest.approx(-squared.min(axis=1).sum(), rel=1e-12)
    assert_allclose(path.get(model.affinity(path.put(new), gamma=0.1), returned), np.exp(-0.1 * squared), rtol=1e-5)
    assert vars(model).keys() == before.keys() and all(vars(model)[name] is before[name] for name in before)


@pytest.mark.parametrize("scale", [1, 1e20, 1e-20])
def test_default_affinity_suits_the_data(path, scale):
    X = (load_digits().data[:300] * scale).astype(np.float32)
    model = KMeans(10, init=X[:10], max_iter=5).fit(path.put(X))
    affinity, squared = path.get(model.affinity(path.put(X))), squared_distances(X, path.get(model.cluster_centers_))
    assert_allclose(affinity, np.exp(-squared / (2 * squared.min(axis=1).mean())), rtol=1e-5)
    assert 0.5 < np.median(affinity.max(axis=1)) < 0.7


def test_representatives_are_the_members_nearest_each_center(path):
    X = np.tile(overlapping(n=140), (2, 1))
    model = KMeans(12, random_state=0).fit(path.put(X))
    table = squared_distances(X, path.get(model.cluster_centers_))
    table[path.get(model.labels_)[:, None] != np.arange(12)] = np.inf
    assert_array_equal(path.get(model.representatives(path.put(X)), np.int64), table.argmin(axis=0))
    second_copy = np.arange(280) >= 140
    assert_array_equal(path.get(model.representatives(path.put(X), second_copy)), table.argmin(axis=0) + 140)


def test_a_cluster_with_no_member_has_no_representative(path):
    model = KMeans(2, init=[[0.0], [10.0]]).fit(path.put([[0.0], [10.0]]))
    assert path.get(model.representatives(path.put([[4.0], [-1.0]]))).tolist() == [1, -1]
