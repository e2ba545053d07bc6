"""GaussianMixture against scikit-learn's EM, and against the definition of the density."""

import pickle

import dask.array
import numpy as np
import pytest
import sklearn.mixture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import awkward_matrices, blobs, peak_bytes, same_partition
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuclust import GaussianMixture, KMeans, backend, choose_k
from gpuclust._data import opening, streamed

TYPES = ["full", "tied", "diag", "spherical"]
each_type = pytest.mark.parametrize("covariance_type", TYPES)
unfinished_is_fine = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def tilted(n=300, d=3, k=3, separation=6.0, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.arange(n) % k
    shapes = rng.normal(size=(k, d, d)) / np.sqrt(d) + np.eye(d) / 2
    X = np.einsum("ij,ijk->ik", rng.normal(size=(n, d)), shapes[groups])
    return X + separation * rng.normal(size=(k, d))[groups], groups


def start_for(X, k, covariance_type):
    d = X.shape[1]
    matrix = np.eye(d) + 0.1
    precisions = {"full": [matrix] * k, "tied": matrix, "diag": np.full((k, d), 0.7), "spherical": np.full(k, 0.7)}
    weights = np.arange(1, k + 1) / np.arange(1, k + 1).sum()
    start = {"weights_init": weights, "means_init": X[:k], "precisions_init": np.array(precisions[covariance_type])}
    return start | {"n_components": k, "covariance_type": covariance_type}


def matrices(model):
    k, d = model.means_.shape
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(model.covariances_, (k, d, d))
    return model.covariances_.reshape(k, -1, 1) * np.eye(d)


def scores_by_definition(model, X):
    parts = zip(model.weights_, model.means_, matrices(model), strict=True)
    return np.transpose([np.log(weight) + multivariate_normal(mean, cov).logpdf(X) for weight, mean, cov in parts])


@unfinished_is_fine
@each_type
@pytest.mark.parametrize(("n", "d", "k"), [(277, 1, 2), (533, 2, 5), (300, 19, 3)])
def test_from_a_given_start_it_is_scikit_learns_em(path, covariance_type, n, d, k):
    X = tilted(n, d, k, separation=1.5 / np.sqrt(d))[0]
    options = start_for(X, k, covariance_type) | {"reg_covar": 1e-6, "max_iter": 6}
    theirs = sklearn.mixture.GaussianMixture(**options).fit(X)
    there = path.put(X)
    ours = GaussianMixture(**options).fit(there)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert_allclose(path.get(getattr(ours, name), np.float64), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    assert_allclose([ours.lower_bound_, *ours.lower_bounds_], [theirs.lower_bound_, *theirs.lower_bounds_])
    assert_array_equal(path.get(ours.predict(there), np.int32), theirs.predict(X))
    assert_allclose(path.get(ours.predict_proba(there)), theirs.predict_proba(X), atol=1e-10)
    assert (ours.bic(there), ours.aic(there)) == pytest.approx((theirs.bic(X), theirs.aic(X)))


@each_type
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_answers_follow_the_definition_also_far_away(path, covariance_type, dtype):
    X = tilted()[0].astype(dtype)
    model = pickle.loads(pickle.dumps(GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)))
    new = np.r_[X[:70] + 1, X[:5] * 1e4]
    scores = scores_by_definition(model, new)
    tolerance = 1e-6 if dtype == "f4" else 1e-9
    assert_allclose(path.get(model.score_samples(path.put(new)), dtype), logsumexp(scores, axis=1), rtol=tolerance)
    assert_allclose(path.get(model.predict_proba(path.put(new)), dtype), softmax(scores, axis=1), atol=tolerance)
    assert_array_equal(path.get(model.predict(path.put(new))), scores.argmax(axis=1))
    assert model.score(path.put(new)) == pytest.approx(logsumexp(scores, axis=1).mean())


@unfinished_is_fine
@given(
    X=awkward_matrices(most_rows=60),
    k=st.integers(1, 5),
    covariance_type=st.sampled_from(TYPES),
    init_params=st.sampled_from(["kmeans", "k-means++", "random", "random_from_data"]),
)
def test_any_data_gives_a_valid_mixture(host_path, X, k, covariance_type, init_params):
    model = GaussianMixture(min(k, len(X)), covariance_type=covariance_type, init_params=init_params, random_state=0)
    labels = model.set_params(max_iter=5).fit_predict(X)
    assert np.isfinite(model.precisions_).all() and np.isfinite(model.score_samples(X)).all()
    assert model.weights_.sum() == pytest.approx(1)
    assert_array_equal(model.predict(X), labels)
    for rows in X, np.full_like(X, 1e37):
        assert_allclose(model.predict_proba(rows).sum(axis=1), 1, rtol=1e-6)


@each_type
@pytest.mark.parametrize(
    ("scale", "shift", "dtype"),
    [(1e-5, 0, "f8"), (1e20, 0, "f4"), (1e-20, 0, "f4"), (1e-100, 0, "f8"), (1, 1.79e9, "f8"), (1, 1e4, "f4")],
)
def test_the_unit_and_the_offset_make_no_difference(host_path, covariance_type, scale, shift, dtype):
    X = tilted()[0]
    moved = (X * scale + shift).astype(dtype)
    plain, other = (GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(x) for x in (X, moved))
    assert_array_equal(other.predict(moved), plain.predict(X))
    assert_allclose(other.covariances_ / scale**2, plain.covariances_, atol=1e-3)
    assert other.score(moved) + 3 * np.log(scale) == pytest.approx(plain.score(X), abs=1e-3)


def test_each_feature_may_have_its_own_unit(path):
    X, groups = tilted(separation=4)
    units = np.array([1e-8, 1, 1e9])
    model = GaussianMixture(3, random_state=0)
    assert same_partition(path.get(model.fit_predict(path.put(X * units))), groups)
    assert model.score(path.put(X * units)) + np.log(units).sum() == pytest.approx(model.fit(X).score(X), abs=1e-3)


@each_type
def test_tight_clusters_that_lie_far_apart_keep_their_variances(host_path, covariance_type):
    X, groups = blobs([[52.5, 13.4], [-33.9, 151.2], [40.7, -74.0]], 3000, 1e-6)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    assert same_partition(model.fit_predict(X), groups)
    assert_allclose(np.einsum("kii->ki", matrices(model)), 1e-12, rtol=0.1)


@pytest.mark.parametrize("reg_covar", ["auto", 1e-6])
def test_collinear_and_constant_features_in_large_units(path, reg_covar):
    X, groups = blobs([[0, 0], [12, 0], [0, 12]], 100, 1.0)
    X = np.c_[X, X.sum(axis=1), np.ones(len(X))] * 1e9
    model = GaussianMixture(3, reg_covar=reg_covar, random_state=0)
    assert same_partition(path.get(model.fit_predict(path.put(X))), groups)


def test_a_rare_value_sets_its_features_floor(path):
    X = np.c_[tilted(4000, 1, 1)[0], np.arange(4000) == 1234] * 1e-9
    model = GaussianMixture(covariance_type="diag").fit(path.put(X))
    assert_allclose(path.get(model.covariances_)[0], X.var(axis=0), rtol=0.01)


def test_a_start_far_from_the_rows_recovers(path):
    X = tilted(k=1)[0]
    model = GaussianMixture(1, weights_init=[1], means_init=[[1e9, -1e9, 1e9]], precisions_init=[np.eye(3)])
    assert_allclose(path.get(model.fit(path.put(X)).covariances_)[0], np.cov(X.T, bias=True), rtol=1e-5)


@each_type
def test_weights_count_as_repeated_rows_and_zero_as_absent(path, covariance_type):
    X = tilted(separation=1.5)[0]
    counts = np.random.default_rng(0).integers(3, size=len(X))
    options = start_for(X, 3, covariance_type)
    copies, spoiled = path.put(np.repeat(X, counts, axis=0)), path.put(np.where(counts[:, None], X, 1e20))
    repeated = GaussianMixture(**options).fit(copies)
    weighted = GaussianMixture(**options).fit(spoiled, sample_weight=counts)
    assert_allclose(path.get(weighted.covariances_), path.get(repeated.covariances_), rtol=1e-8)
    assert weighted.bic(spoiled, counts) == pytest.approx(repeated.bic(copies))


@pytest.mark.parametrize("n", [400, 12_000])
def test_streamed_and_dask_data_give_the_fit_in_memory(monkeypatch, n):
    X = tilted(n, separation=2)[0]
    X[:, 1] = np.where(np.arange(n) < 99, X[:, 1], X[:, 1].round())
    weights = np.arange(n) % 4
    expected = GaussianMixture(3, random_state=0)
    labels = expected.fit_predict(X, sample_weight=weights)
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", 10 * n)
    for rows in X, dask.array.from_array(X, (n // 3, 2)):
        model = GaussianMixture(3, random_state=0)
        assert_array_equal(np.asarray(model.fit_predict(rows, sample_weight=weights)), labels)
        assert_allclose(model.covariances_, expected.covariances_, rtol=1e-6)
        assert_allclose(np.asarray(model.predict_proba(rows)), expected.predict_proba(X), atol=1e-6)
        assert model.score(rows) == pytest.approx(expected.score(X))


@unfinished_is_fine
def test_memory_does_not_grow_with_rows_times_components(host_path):
    X = tilted(100_000, 2, 5)[0]
    model = GaussianMixture(200, covariance_type="spherical", means_init=X[:200], max_iter=1).fit(X[:999])
    with backend.config(n_threads=2):
        assert peak_bytes(lambda: (model.fit_predict(X), model.score(X))) < 2 * len(X) * 200


@pytest.mark.parametrize(("covariance_type", "angle"), [("diag", 0), ("full", 0.7), ("tied", 2)])
def test_the_search_finds_what_k_means_cuts_across(path, covariance_type, angle):
    rng = np.random.default_rng(0)
    groups = np.arange(900) % 3
    X = np.c_[rng.normal(0, 30, 900), rng.normal(9 * groups, 1)]
    X = X @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert adjusted_rand_score(groups, KMeans(3, random_state=0).fit_predict(X)) < 0.1
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    assert same_partition(path.get(model.fit_predict(path.put(X))), groups)


@each_type
@pytest.mark.parametrize("n_values", [2, 3])
def test_the_search_is_not_drawn_to_discrete_features_that_mean_nothing(covariance_type, n_values):
    X, groups = blobs(9 * np.eye(3), 500, 1.0)
    X = np.c_[X, np.random.default_rng(0).integers(n_values, size=(len(X), 3))]
    for seed in range(4):
        assert same_partition(
            GaussianMixture(3, covariance_type=covariance_type, random_state=seed).fit_predict(X), groups
        )


def test_wine_needs_no_standardising():
    wine, kinds = load_wine(return_X_y=True)
    scores = [adjusted_rand_score(kinds, GaussianMixture(3, random_state=seed).fit_predict(wine)) for seed in range(8)]
    assert min(scores) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_default_is_about_the_best_of_scikit_learns_starts(seed):
    X = tilted(1500, 4, 6, separation=2, seed=seed)[0]
    best = sklearn.mixture.GaussianMixture(6, n_init=5, random_state=0).fit(X).score(X)
    assert GaussianMixture(6, random_state=0).fit(X).score(X) > best - 0.01


@unfinished_is_fine
def test_accelerated_iterations_never_lose_likelihood_and_are_fewer():
    X = tilted(2000, 2, 4, separation=1)[0]
    model = GaussianMixture(4, tol=1e-9, max_iter=3000, random_state=0)
    quick = sklearn.clone(model).fit(X)
    plain = model.set_params(max_iter=0).fit(X).set_params(max_iter=3000, warm_start=True).fit(X)
    assert np.diff(quick.lower_bounds_).min() > -1e-10 and quick.n_iter_ < plain.n_iter_ / 2
    assert quick.lower_bound_ > plain.lower_bound_ - 1e-5


@unfinished_is_fine
def test_a_warm_start_goes_on_and_names_a_change_of_shape(path):
    X = path.put(tilted(separation=1)[0])
    whole = GaussianMixture(3, init_params="random", tol=0, max_iter=4, random_state=0).fit(X)
    halves = sklearn.clone(whole).set_params(max_iter=2, warm_start=True).fit(X).fit(X)
    assert_allclose(path.get(halves.covariances_), path.get(whole.covariances_))
    for change in {"n_components": 2}, {"n_components": 3, "covariance_type": "tied"}:
        with pytest.raises(ValueError, match="warm_start goes on"):
            halves.set_params(**change).fit(X)
    assert_array_equal(path.get(halves.predict(X)), path.get(whole.predict(X)))


@each_type
def test_samples_have_the_mixtures_moments(covariance_type):
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(tilted()[0])
    X, labels = model.sample(60_000)
    for label, covariance in enumerate(matrices(model)):
        assert np.mean(labels == label) == pytest.approx(model.weights_[label], abs=0.01)
        assert_allclose(X[labels == label].mean(axis=0), model.means_[label], atol=0.05)
        assert_allclose(np.cov(X[labels == label].T), covariance, atol=0.04 * covariance.max())


def test_attributes_may_be_set_by_hand_with_either_cholesky_factor(path):
    X = tilted(separation=1)[0]
    fitted, model = GaussianMixture(3, random_state=0).fit(X), GaussianMixture(3)
    model.weights_, model.means_ = list(fitted.weights_), fitted.means_
    for model.precisions_cholesky_ in fitted.precisions_cholesky_, np.linalg.cholesky(fitted.precisions_):
        assert_allclose(path.get(model.score_samples(path.put(X))), fitted.score_samples(X))
    with pytest.raises(ValueError, match="X has 2 features, but means_ has 3"):
        model.predict(X[:, :2])


def test_choose_k_goes_by_the_bic():
    X = np.random.default_rng(0).normal(0, [30, 1], (900, 2)) + np.outer(np.arange(900) % 3, [0, 8])
    weights = 1 + np.arange(900) % 2
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    choice = choose_k(X, range(1, 6), pipeline, sample_weight=weights, random_state=0)
    assert (choice.best_k, choice.stands_out, len(choice.runners_up)) == (3, True, 3)
    assert choice.bic[2] == pytest.approx(choice.best_model[-1].bic(choice.best_model[0].transform(X), weights))
    assert f"{choice.bic[0]:.1f}" in repr(choice) and ">BIC</th>" in choice._repr_html_()
    assert choose_k(X[::3], [1, 2], GaussianMixture(random_state=0)).best_k == 1
    assert choose_k(X, [2, 3]).bic is None


def test_warnings_and_errors_name_the_cause(capsys):
    X = tilted(separation=1)[0]
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        GaussianMixture(3, init_params="random", max_iter=5, tol=0, verbose=1, verbose_interval=2).fit(X)
    assert [line.split()[3] for line in capsys.readouterr().out.splitlines()] == ["2", "4", "5", "start"]
    with pytest.raises(ValueError, match=r"no inverse.*reg_covar='auto'"):
        GaussianMixture(2, reg_covar=0).fit(np.repeat(np.eye(2), 5, axis=0))
    with pytest.raises(TypeError, match="X is sparse"):
        GaussianMixture().fit(csr_array(X))


@pytest.mark.parametrize(
    "parameter",
    [
        {"n_components": 301},
        {"covariance_type": "round"},
        {"tol": -1},
        {"reg_covar": -1e-6},
        {"max_iter": -1},
        {"n_init": 0},
        {"init_params": "kmeans++"},
        {"weights_init": [0.5, 0.6]},
        {"weights_init": [1.5, -0.5]},
        {"means_init": np.zeros((2, 2))},
        {"means_init": np.full((2, 3), np.nan)},
        {"precisions_init": np.zeros((2, 3, 3))},
        {"precisions_init": [np.eye(3) + np.tri(3) / 9] * 2},
        {"precisions_init": "identity"},
        {"warm_start": "yes"},
        {"verbose_interval": 0},
    ],
)
def test_a_parameter_out_of_range_is_named(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        GaussianMixture(**{"n_components": 2} | parameter).fit(tilted()[0])
