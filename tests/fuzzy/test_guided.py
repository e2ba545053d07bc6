"""GuidedFuzzyCMeans as a whole."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from literal_gf_fcm import literal_averaged, literal_fit
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, fuzzy_memberships, nearest, peak_bytes, same_partition
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpuclust import FuzzyCMeans, GuidedFuzzyCMeans, backend
from gpuclust._algorithms.fuzzy.averaging import averaged
from gpuclust._data.in_memory import Rows
from gpuclust._index.tree import TreeIndex

X, GROUPS = blobs([[0, 0, 0, 0], [3.5, 0, 0, 0], [0, 3.5, 0, 0]], 33, 1.0)
VARIANTS = [
    {"weighted": weighted, "kernel": kernel} for weighted in (False, True) for kernel in (None, "rbf", "diffusion")
]
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)


def fitted(path, rows=X, sample_weight=None, **parameters):
    return GuidedFuzzyCMeans(3, **{"n_init": 2, "random_state": 0} | parameters).fit(
        path.put(rows), sample_weight=sample_weight
    )


@each_variant
@pytest.mark.parametrize("passes", [0, 1, "auto"])
def test_each_variant_reaches_the_literal_fixed_point(path, variant, passes):
    model = fitted(path, passes=passes, tol=1e-8, max_filter_iter=200, **variant)
    chosen = pickle.loads(pickle.dumps(model))._fitted
    expected, weights, m, n_passes = literal_fit(X, GROUPS, passes=passes, chosen=chosen, **variant)
    memberships = path.get(model.memberships_, np.float64)
    assert (model.m_, model.passes_) == pytest.approx((m, n_passes))
    assert_allclose(memberships[:, (expected.T @ memberships).argmax(axis=1)], expected, atol=1e-6)
    pulls = memberships**m
    assert_allclose(path.get(model.cluster_centers_, np.float64), pulls.T @ X / pulls.sum(axis=0)[:, None], atol=1e-12)
    assert hasattr(model, "feature_weights_") == variant["weighted"]
    if variant["weighted"]:
        assert_allclose(path.get(model.feature_weights_, np.float64), weights, atol=1e-7)


def test_no_passes_is_plain_fuzzy_c_means(path):
    plain = FuzzyCMeans(3, 2, n_init=2, random_state=0).fit(path.put(X))
    assert_allclose(path.get(fitted(path, passes=0, m=2).memberships_), path.get(plain.memberships_), atol=1e-9)


@each_variant
def test_a_shift_a_scale_or_a_constant_feature_changes_nothing(path, variant):
    expected = path.get(fitted(path, **variant).memberships_)
    for rows in (X + 1e6, X * 1e-100, np.c_[np.full(len(X), 1e20), X * 1e100]):
        model = fitted(path, rows, **variant)
        assert_allclose(path.get(model.memberships_), expected, atol=1e-6)
    if variant["weighted"]:
        assert path.get(model.feature_weights_)[0] == 0
    rows[:, 0] = -5
    assert_array_equal(path.get(model.predict_proba(path.put(rows))), path.get(model.memberships_))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    rows=awkward_matrices(most_rows=70), variant=st.sampled_from(VARIANTS), m=st.sampled_from([1 + 1e-9, "auto", 50])
)
def test_memberships_are_always_shares_and_predict_reproduces_them(path, rows, variant, m):
    rows = np.r_[rows, rows[:1] / 2, rows[:1] * 0 + 1, rows[:1] * 0 + 2, rows[:1] * 0]
    model = fitted(path, rows, m=m, n_init=1, max_iter=3, max_filter_iter=2, **variant)
    memberships = path.get(model.memberships_, rows.dtype)
    assert np.isfinite(path.get(model.cluster_centers_)).all()
    assert_array_equal(path.get(model.predict_proba(path.put(rows))), memberships)
    assert_array_equal(
        path.get(model.predict(path.put(rows[-3:].astype(float))), np.int32), path.get(model.labels_)[-3:]
    )
    for shares in (memberships, path.get(model.predict_proba(path.put(rows[:9] * 0.9)), rows.dtype)):
        assert (shares >= 0).all()
        assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)


def test_new_rows_take_the_filters_effect_on_their_nearest_training_row(path):
    model, new = fitted(path, averaging=0, tol=1e-10, max_filter_iter=200), X[:40] + 0.3
    centers, m = path.get(model.cluster_centers_), model.m_
    effect = path.get(model.memberships_) - fuzzy_memberships(X, centers, m)
    expected = np.maximum(fuzzy_memberships(new, centers, m) + effect[nearest(new, X)], 0)
    assert_allclose(path.get(model.predict_proba(path.put(new))), expected / expected.sum(axis=1)[:, None], atol=1e-8)


@each_variant
def test_copies_count_as_weights_and_weight_zero_as_absent(path, variant):
    counts = np.random.default_rng(0).choice([0, 1, 15], len(X))
    repeated = fitted(path, np.repeat(X, counts, axis=0), **variant)
    weighted = fitted(path, np.where(counts[:, None], X, 1e20), sample_weight=counts, **variant)
    assert_allclose(
        np.repeat(path.get(weighted.memberships_), counts, axis=0), path.get(repeated.memberships_), atol=1e-9
    )
    assert_allclose(path.get(weighted.cluster_centers_), path.get(repeated.cluster_centers_), atol=1e-9)
    assert_array_equal(path.get(weighted.predict(path.put(X)))[counts > 0], path.get(weighted.labels_)[counts > 0])


@each_variant
def test_float32_agrees_with_float64(path, variant):
    single, double = (fitted(path, X.astype("f4").astype(dtype), n_init=1, **variant) for dtype in ("f4", "f8"))
    assert_allclose(path.get(single.memberships_, np.float32), path.get(double.memberships_), atol=2e-3)


@pytest.mark.parametrize(("passes", "least"), [(1, 0.74), ("auto", 0.72)])
def test_digits(passes, least):
    rows, digits = load_digits(return_X_y=True)
    model = GuidedFuzzyCMeans(10, passes=passes, random_state=0).fit(rows)
    assert adjusted_rand_score(digits, model.labels_) > least and model.memberships_.max(axis=1).mean() > 0.5


@pytest.mark.parametrize("is_on_sphere", [False, True])
def test_averaging_follows_its_definition_also_at_hubs(path, is_on_sphere):
    rows = np.random.default_rng(0).standard_normal((150, 40))
    rows[:3] /= 9  # everyone's neighbours
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True) if is_on_sphere else rows
    expected = literal_averaged(rows, 5, 3)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if is_on_sphere else 1
    with Rows(path.put(rows)) as held:
        squared, neighbors = TreeIndex(held.X).k_nearest(6)
        assert_allclose(path.get(averaged(held, neighbors, squared < np.inf, 3)), expected, atol=1e-12)


def test_new_digits_are_labelled_as_well_as_the_fitted_ones():
    rows, digits = load_digits(return_X_y=True)
    model = GuidedFuzzyCMeans(10, random_state=0).fit(rows[::2])
    assert (
        adjusted_rand_score(digits[1::2], model.predict(rows[1::2]))
        > adjusted_rand_score(digits[::2], model.labels_) - 0.06
    )


def test_the_diffusion_kernel_follows_moons_also_for_new_rows(host_path):
    rows, moons = make_moons(1500, noise=0.06, random_state=0)
    model = GuidedFuzzyCMeans(2, kernel="diffusion", random_state=0).fit(rows[:1000])
    assert adjusted_rand_score(moons, model.predict(rows)) > 0.98


def test_the_rbf_kernel_separates_a_core_from_a_ring():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 300)
    rows = np.r_[np.zeros((300, 2)), np.c_[np.cos(angles), np.sin(angles)]] + rng.normal(0, 0.08, (600, 2))
    assert same_partition(GuidedFuzzyCMeans(2, kernel="rbf", random_state=0).fit_predict(rows), np.arange(600) // 300)


def test_memory_is_linear_in_the_rows():
    rows = blobs(10 * np.eye(3), 20_000, 1.0)[0].astype(np.float32)
    with backend.config(kernels="tuned", n_threads=2):
        model = GuidedFuzzyCMeans(3, n_init=1, random_state=0).fit(rows[:99])
        assert peak_bytes(lambda: model.fit(rows)) < 1500 * len(rows)
    with backend.config(memory_limit="10MB"), pytest.raises(MemoryError, match="guided filter on 60,000 rows"):
        model.fit(rows)


def test_warnings_name_the_cause(host_path):
    with pytest.warns(ConvergenceWarning, match="Raise max_filter_iter"):
        fitted(host_path, max_filter_iter=1)
    with pytest.warns(ConvergenceWarning, match="m=3 is too large"):
        fitted(host_path, np.random.default_rng(0).standard_normal((300, 30)), m=3)


@each_variant
@pytest.mark.parametrize(("rows", "n_distinct"), [(np.ones((9, 2)), 1), (np.tile(np.eye(2), (5, 1)), 2)])
def test_too_few_distinct_rows_get_a_cluster_each(path, rows, n_distinct, variant):
    with pytest.warns(ConvergenceWarning, match=f"Only {n_distinct} of 3 clusters"):
        model = fitted(path, rows, **variant)
    assert_allclose(path.get(model.cluster_centers_)[path.get(model.labels_)], rows)
    assert_allclose(path.get(model.predict_proba(path.put(rows + 1e9))).sum(axis=1), 1)


@pytest.mark.parametrize("per_group", [1, 3])
def test_windows_do_not_span_far_groups(path, per_group):
    rows, groups = blobs([[0, 0], [100, 0], [0, 100]], per_group, 0.5)
    model = fitted(path, np.repeat(rows, 50, axis=0))
    assert path.get(model.memberships_).max(axis=1).min() > 0.99
    means = np.array([rows[groups == group].mean(axis=0) for group in groups])
    assert_allclose(path.get(model.cluster_centers_)[path.get(model.labels_)[::50]], means, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_diffusion_kernel_finds_small_far_groups(seed):
    rows, groups = make_blobs([10_000, 60, 60], centers=[[0, 0], [100, 0], [0, 100]], random_state=0)
    assert same_partition(GuidedFuzzyCMeans(3, kernel="diffusion", random_state=seed).fit_predict(rows), groups)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("sizes", "d"), [([20_000, 140, 50, 50], 5), ([12_000, 12, 30], 3)])
def test_the_diffusion_kernel_finds_groups_that_have_few_landmarks(sizes, d, seed):
    rows, groups = make_blobs(sizes, centers=70 * np.eye(len(sizes), d), random_state=seed)
    model = GuidedFuzzyCMeans(len(sizes), kernel="diffusion", n_init=2, random_state=0)
    assert same_partition(model.fit_predict(rows), groups)


def test_a_format_1_diffusion_model_keeps_its_bandwidth():
    model = GuidedFuzzyCMeans(3, kernel="diffusion", random_state=0).fit(X)
    model._fitted["rank"] = np.array([7])
    state, loaded = model.__getstate__()["state"], GuidedFuzzyCMeans.__new__(GuidedFuzzyCMeans)
    del state["_fitted"]["rank"], state["metric_"], state["metric"], state["grid"]
    loaded.__setstate__({"format": 1, "state": state})
    assert_array_equal(loaded.predict_proba(X + 0.2), model.predict_proba(X + 0.2))


@pytest.mark.parametrize(
    "parameter",
    [
        {"kernel": "linear"},
        {"weighted": "yes"},
        {"passes": -1},
        {"eps": 0},
        {"metric": "haversine"},
        {"radius": 1},
        {"grid": (9, 10)},
        {"grid": 99},
        {"connectivity": np.eye(3)},
        {"entropy": 0},
        {"width": -1},
        {"n_neighbors": 0},
        {"averaging": -1},
        {"n_init": 0},
    ],
)
def test_a_parameter_out_of_range_is_named(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        GuidedFuzzyCMeans(3, **parameter).fit(X)
