"""suggest_eps recovers planted clusters."""

import numpy as np
import pytest
from reference import blobs
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import DBSCAN, suggest_eps

SHAPES = {
    "moons": lambda n: make_moons(n, noise=0.06, random_state=11),
    "circles": lambda n: make_circles(n, noise=0.04, factor=0.5, random_state=11),
    "blobs": lambda n: blobs([[0, 0], [7, 0], [0, 7], [12, 12]], n // 4, 0.8, seed=11),
}


def with_background(X, share):
    margin = 0.15 * np.ptp(X, axis=0)
    return np.r_[X, np.random.default_rng(0).uniform(X.min(0) - margin, X.max(0) + margin, (int(share * len(X)), 2))]


def recovery(X, groups, eps, min_samples, metric="euclidean"):
    labels = DBSCAN(eps, min_samples=min_samples, metric=metric).fit(X).labels_
    return adjusted_rand_score(groups, labels[: len(groups)]), np.mean(labels[len(groups) - 1 :] == -1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n", "share", "min_samples"), [(1000, 0, 5), (1000, 0.1, 5), (2000, 0.25, 10), (40_000, 0.1, 10)]
)
def test_shapes_with_background_noise(shape, n, share, min_samples):
    X, groups = SHAPES[shape](n)
    X = with_background(X, share)
    agreement, noise_found = recovery(X, groups, suggest_eps(X, min_samples), min_samples)
    assert agreement > 0.95 and (noise_found > 0.4 or share == 0)


def test_every_path_suggests_the_same(path):
    X = with_background(SHAPES["moons"](200)[0], 0.1)
    assert suggest_eps(path.put(X), 5) == suggest_eps(X, 5, device="cpu")


def test_digits_are_not_one_giant_cluster():
    X, digits = load_digits(return_X_y=True)
    assert recovery(X, digits, suggest_eps(X, 5), 5)[0] > 0.5


def test_scale_offset_and_far_outliers_make_no_difference():
    X, groups = SHAPES["moons"](1000)
    assert suggest_eps(X * 1e-20) == pytest.approx(1e-20 * suggest_eps(X + 1e6), rel=1e-6, abs=0)
    X = np.r_[X, np.random.default_rng(0).uniform(-1e9, 1e9, (30, 2))]
    assert recovery(X, groups, suggest_eps(X), 5)[0] > 0.95


@pytest.mark.parametrize("metric", ["cosine", "haversine"])
def test_eps_is_in_the_metrics_units(metric):
    X, groups = blobs([[1, 0.1], [0.7, 0.7], [0.1, 1]], 200, 0.02)
    assert recovery(X, groups, suggest_eps(X, metric=metric), 5, metric)[0] > 0.95


@pytest.mark.parametrize("n_distinct", [1, 4])
def test_rows_that_all_have_copies(n_distinct):
    X, groups = blobs(0.01 * np.eye(4)[:n_distinct], 30, 0)
    assert recovery(X, groups, suggest_eps(X), 5)[0] == 1


@pytest.mark.parametrize("shape", [(1500, 10), (30_000, 2), (5000, 1)])
@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize("seed", [0, 3])
def test_a_single_cloud_stays_whole(shape, decimals, seed):
    X = np.random.default_rng(seed).standard_normal(shape).round(decimals)
    labels = DBSCAN(suggest_eps(X)).fit(X).labels_
    assert labels.max() == 0 and np.mean(labels == 0) > 0.97


@pytest.mark.parametrize(
    ("sizes", "centers", "copies"),
    [
        ([170] * 3, [[0, 0], [20, 0], [0, 20]], 5),
        ([100] * 225, [[10 * i, 10 * j] for i in range(15) for j in range(15)], 1),
        ([4000, 30, 30], [[0, 0], [50, 0], [0, 50]], 1),
    ],
    ids=["repeated", "many", "unequal"],
)
def test_groups_that_are_repeated_many_or_unequal(sizes, centers, copies):
    X, groups = (
        np.repeat(x, copies, axis=0) for x in make_blobs(sizes, centers=centers, cluster_std=0.5, random_state=0)
    )
    assert recovery(X, groups, suggest_eps(X), 5)[0] > 0.99


def test_weights_count_as_copies(path):
    X, counts = SHAPES["blobs"](200)[0], np.random.default_rng(0).integers(4, size=200)
    assert suggest_eps(path.put(X), sample_weight=counts) == suggest_eps(np.repeat(X, counts, axis=0), device="cpu")


def test_mixed_densities_get_a_warning_that_names_hdbscan():
    X, _ = make_blobs(
        3000, centers=[[0, 0], [0.3, 0], [9, 9], [20, 9]], cluster_std=[0.02, 0.02, 1.5, 1.5], random_state=0
    )
    with pytest.warns(UserWarning, match="No single eps.*HDBSCAN"):
        assert suggest_eps(X) > 0


def test_too_few_rows_are_named():
    with pytest.raises(ValueError, match="min_samples=5 needs at least 5 rows"):
        suggest_eps(np.eye(3))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("n_copies", "share", "jitter"), [(1, 1, 1e-7), (1, 1, 3e-3), (3, 1, 1e-4), (2, 0.3, 1e-5)])
def test_near_copies_are_no_clusters(n_copies, share, jitter, seed):
    X, groups = blobs([[0, 0], [12, 0], [0, 12]], 500, 1.0, seed)
    copied = np.tile(np.arange(int(share * len(X))), n_copies)
    X = np.r_[X, X[copied] + np.random.default_rng(seed).normal(0, jitter, (len(copied), 2))]
    assert adjusted_rand_score(np.r_[groups, groups[copied]], DBSCAN(suggest_eps(X)).fit_predict(X)) > 0.95


def test_many_small_tight_groups_are_not_taken_for_copies():
    X, groups = blobs(100 * np.indices((7, 7)).reshape(2, -1).T, 8, 1e-3)
    assert adjusted_rand_score(groups, DBSCAN(suggest_eps(X)).fit_predict(X)) == 1
