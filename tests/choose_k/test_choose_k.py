"""choose_k against the loop that it replaces."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics
from numpy.testing import assert_allclose
from reference import blobs, same_partition
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from gpuclust import DBSCAN, PCA, FuzzyCMeans, KMeans, choose_k

X, GROUPS = blobs([[0, 0], [8, 0], [0, 9], [9, 10], [40, 0], [48, 3], [20, 40], [28, 43]], 150, 0.7)


def test_the_curves_are_those_of_a_loop(path):
    rows, estimator = X[:300], KMeans(random_state=0)
    choice = choose_k(path.put(rows), [5, 1, 3, 2, 5], estimator)
    models = [KMeans(k, random_state=0).fit(rows) for k in (1, 2, 3, 5)]
    assert choice.ks.tolist() == [1, 2, 3, 5] and not choice.standard_error.any()
    assert_allclose(choice.inertia, [model.inertia_ for model in models], rtol=1e-6)
    assert_allclose(
        choice.silhouette, [np.nan, *(sklearn.metrics.silhouette_score(rows, m.labels_) for m in models[1:])]
    )
    assert path.get(choice.best_model.cluster_centers_).shape == (choice.best_k, 2)
    assert not hasattr(estimator, "labels_")


@pytest.mark.parametrize("most", [10, 15, 30, 60])
def test_nested_blobs_show_the_runner_up_and_a_steady_elbow(most):
    choice = choose_k(X, range(2, most + 1), random_state=0)
    assert choice.silhouette[choice.ks == 8] == pytest.approx(0.8512, abs=5e-5)
    assert (choice.best_k, choice.runners_up[0], choice.elbow_k) == (8, 3, 8) and choice.stands_out
    for view in (repr(choice), choice._repr_html_()):
        assert "Runners-up: 3" in view and "0.8512" in view and "No k" not in view


@pytest.mark.parametrize("most", [10, 60])
@pytest.mark.parametrize(("kind", "d"), [("standard_normal", 2), ("standard_normal", 20), ("random", 1), ("random", 2)])
def test_no_k_stands_out_in_featureless_data(most, kind, d):
    choice = choose_k(
        getattr(np.random.default_rng(3), kind)((1200, d)), range(2, most + 1, most // 10), random_state=0
    )
    assert not choice.stands_out
    assert "No k stands out" in repr(choice) and "No k stands out" in choice._repr_html_()


def test_the_standard_error_is_that_of_the_sample():
    estimator, rows = KMeans(random_state=0), X[:400]
    exact = choose_k(rows, [8], estimator).silhouette[0]
    samples = [choose_k(rows, [8], estimator, sample_size=100, random_state=seed) for seed in range(40)]
    misses = np.array([(choice.silhouette[0] - exact) / choice.standard_error[0] for choice in samples])
    assert abs(misses.mean()) < 0.5 and 0.7 < misses.std() < 1.4
    assert "sample of 100 rows" in repr(samples[0]) and samples[0].elbow_k is None


def test_large_data_is_sampled():
    choice = choose_k(blobs(10 * np.eye(3), 40_000, 1.0)[0].astype(np.float32), [2, 3], random_state=0)
    assert choice.best_k == 3 and choice.n_scored == 16_666 and choice.standard_error.all()


@pytest.mark.parametrize(
    "estimator",
    [
        FuzzyCMeans(random_state=0),
        sklearn.cluster.AgglomerativeClustering(),
        make_pipeline(PCA(), KMeans(random_state=0)),
    ],
)
def test_other_estimators(estimator):
    rows, groups = blobs(10 * np.eye(3), 50, 1.0)
    choice = pickle.loads(pickle.dumps(choose_k(rows, range(2, 5), estimator)))
    assert choice.best_k == 3 and same_partition(choice.best_model.fit_predict(rows), groups)


def test_an_estimators_name_stays_text_in_a_notebook():
    estimator = type("<b>", (KMeans,), {})(random_state=0)
    assert "&lt;b&gt;" in choose_k(X, [3], estimator)._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ks": 5}, "ks must list"),
        ({"ks": [1]}, "2 or more"),
        ({"ks": [2, 0]}, "each of ks"),
        ({"ks": [2, 5000]}, "more than the number of rows"),
        ({"ks": [2], "estimator": DBSCAN()}, "n_clusters parameter"),
        ({"ks": [2], "estimator": sklearn.cluster.AgglomerativeClustering(metric="l1")}, "its own metric"),
        ({"ks": [2], "estimator": sklearn.cluster.Birch(), "sample_weight": 2}, "takes no sample_weight"),
        ({"ks": [2], "sample_size": "all"}, "sample_size"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        choose_k(X, **arguments)


def test_a_pipeline_is_scored_on_the_rows_that_it_clusters():
    wine, pipeline = (
        load_wine().data,
        make_pipeline(StandardScaler(), make_pipeline("passthrough", KMeans(random_state=0))),
    )
    choice, expected = choose_k(wine, range(2, 7), pipeline), choose_k(scale(wine), range(2, 7), KMeans(random_state=0))
    assert choice.best_k == 3 and not hasattr(pipeline[0], "mean_")
    assert_allclose([choice.silhouette, choice.inertia], [expected.silhouette, expected.inertia])
    assert choice.best_model.predict(wine).tolist() == expected.best_model.labels_.tolist()


def test_scores_follow_the_metric(path):
    rows, _ = blobs(np.eye(5, 16) + 0.5, 40, 0.05)
    rows *= np.random.default_rng(1).lognormal(0, 1.5, (200, 1))
    choice = choose_k(path.put(rows), [2, 5, 7], KMeans(metric="cosine", random_state=0), random_state=0)
    labels = path.get(choice.best_model.labels_)
    assert choice.best_k == 5 and choice.stands_out and choice.inertia[1] == pytest.approx(choice.best_model.inertia_)
    assert choice.silhouette[1] == pytest.approx(sklearn.metrics.silhouette_score(rows, labels, metric="cosine"))


NOISE = {
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "correlated": lambda rng, shape: rng.exponential(size=shape) + 3 * rng.exponential(size=(shape[0], 1)),
    "heavy tails": lambda rng, shape: rng.standard_t(4, shape),
    "left-skewed": lambda rng, shape: -rng.gamma(0.7, size=shape),
}


@pytest.mark.parametrize("d", [1, 2, 6])
@pytest.mark.parametrize("kind", NOISE)
def test_no_k_stands_out_in_skewed_noise(kind, d):
    assert not choose_k(NOISE[kind](np.random.default_rng(0), (2000, d)), range(2, 7), random_state=0).stands_out


@pytest.mark.parametrize("sizes", [[500, 500], [900, 100], [600, 300, 100]])
def test_unequal_groups_still_stand_out(sizes):
    choice = choose_k(blobs([[0, 0], [12, 0], [0, 12]][: len(sizes)], sizes, 1.0)[0], range(2, 7), random_state=0)
    assert choice.stands_out and choice.best_k == len(sizes)


def test_weights_count_as_copies(path):
    rows, counts = blobs([[0, 0], [9, 0], [0, 9]], 30, 1.0)[0], np.arange(90) % 4
    model = make_pipeline(PCA(whiten=True), KMeans(random_state=0))
    weighted = choose_k(path.put(rows), [3], model, sample_weight=counts)
    copies = choose_k(np.repeat(rows, counts, axis=0), [3], model)
    assert_allclose([weighted.silhouette, weighted.inertia], [copies.silhouette, copies.inertia])


COUNTS = {
    "counts": lambda rng: rng.poisson(1, (2000, 3)),
    "rare events": lambda rng: rng.poisson(0.2, (2000, 2)),
    "ratings": lambda rng: rng.integers(1, 6, (2000, 2)),
    "flags": lambda rng: rng.random((2000, 3)) < 0.3,
    "counts beside a measurement": lambda rng: np.c_[rng.poisson(0.7, (2000, 2)), rng.normal(size=2000)],
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("draw", COUNTS.values(), ids=COUNTS)
def test_independent_counts_do_not_stand_out(draw, seed):
    counts = draw(np.random.default_rng(seed)) * 1.0
    assert not choose_k(counts / counts.std(axis=0), range(2, 8), random_state=0).stands_out


@pytest.mark.parametrize("as_flags", [False, True])
def test_groups_of_counts_stand_out(as_flags):
    rng = np.random.default_rng(0)
    is_high = np.repeat(np.eye(3), 3, axis=1)[rng.integers(3, size=1500)]
    counts = rng.random((1500, 9)) < 0.03 + 0.94 * is_high if as_flags else rng.poisson(1 + 14 * is_high)
    choice = choose_k(counts, range(2, 6), random_state=0)
    assert choice.stands_out and choice.best_k == 3
