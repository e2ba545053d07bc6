"""PCA against scikit-learn's full SVD in float64."""

import numpy as np
import pytest
import scipy.linalg
import sklearn.decomposition
from hypothesis import given
from numpy.testing import assert_allclose
from reference import awkward_matrices, peak_bytes
from scipy.sparse import csr_array

from gpuclust import PCA, backend
from gpuclust._algorithms.pca import decomposition


def correlated(n, d):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, d)) @ (rng.standard_normal((d, d)) * 0.8 ** np.arange(d)[:, None]) + 3


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("wanted", [1, 5, 0.5, 0.99])
@pytest.mark.parametrize("shape", [(900, 12), (12, 12), (11, 300)])
def test_the_result_is_scikit_learns(path, shape, wanted, whiten):
    X = correlated(*shape)
    peer = sklearn.decomposition.PCA(wanted, whiten=whiten, svd_solver="full").fit(X)
    with backend.config(memory_limit="200kB"):
        model = PCA(wanted, whiten=whiten).fit(path.put(X))
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"):
        assert_allclose(path.get(getattr(model, name), np.float64), getattr(peer, name), atol=1e-9)
    assert (model.n_components_, model.noise_variance_) == pytest.approx((peer.n_components_, peer.noise_variance_))
    coordinates = peer.transform(X)
    assert_allclose(path.get(model.transform(path.put(X)), np.float64), coordinates, atol=1e-8)
    assert_allclose(path.get(model.transform(path.put(X.astype("f4"))), np.float32), coordinates, atol=1e-4)
    assert_allclose(
        path.get(model.inverse_transform(path.put(coordinates))), peer.inverse_transform(coordinates), atol=1e-8
    )


@given(X=awkward_matrices(most_rows=90))
def test_the_variances_are_those_of_the_svd_on_awkward_data(path, X):
    X = np.r_[X, X[:1]]
    offsets = X.astype(np.longdouble) - X[0]
    expected = np.linalg.svd((offsets - offsets.mean(axis=0)).astype(float), compute_uv=False)
    model = PCA().fit(path.put(X))
    components = path.get(model.components_)
    assert_allclose(path.get(model.singular_values_), expected, rtol=0, atol=1e-11 * expected[0])
    assert_allclose(components @ components.T, np.eye(len(components)), atol=1e-12)


@pytest.mark.parametrize(("offset", "dtype"), [(0, "f4"), (1e3, "f4"), (1e4, "f4"), (1.79e9, "f8")])
def test_large_offsets(path, offset, dtype):
    X = (np.random.default_rng(0).standard_normal((20_000, 4)) * [3, 2, 1, 0.5] + offset).astype(dtype)
    model = PCA(whiten=True).fit(path.put(X))
    assert_allclose(path.get(model.explained_variance_), [9.0782, 3.9745, 0.9970, 0.2495], atol=6e-5)
    assert_allclose(np.cov(path.get(model.transform(path.put(X))).T), np.eye(4), atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_redundant_column_whitens_to_zero(path, dtype):
    A = np.random.default_rng(0).standard_normal((2000, 3)) * [1, 2, 3] + 10
    X = np.c_[A, A.sum(axis=1)].astype(dtype)
    model = PCA(whiten=True).fit(path.put(X))
    assert_allclose(path.get(model.explained_variance_), [21.2056, 5.1231, 1.2868, 0], atol=5e-5)
    whitened = model.transform(path.put(X))
    assert not path.get(whitened)[:, 3].any()
    assert_allclose(path.get(model.inverse_transform(whitened)), X, rtol=1e-5)


def test_a_column_of_timestamps_does_not_drown_the_others(path):
    small = correlated(3000, 3)
    X = np.c_[small[:, :2], 1.79e12 + 1e10 * np.random.default_rng(1).random(3000), small[:, 2], np.full(3000, 0.1)]
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    whitened = PCA(whiten=True).fit(path.put(X))
    assert_allclose(path.get(whitened.singular_values_), [*expected[:4], 0], rtol=1e-4)
    assert_allclose(np.cov(path.get(whitened.transform(path.put(X))).T), np.diag([1, 1, 1, 1, 0]), atol=1e-4)


@pytest.mark.parametrize("offset", [0, 1.79e9])
def test_wide_data_gets_orthonormal_components_and_no_square_of_features(path, offset):
    X = np.random.default_rng(0).standard_normal((6, 30_000)) + offset
    model, there = PCA(whiten=True), path.put(X)
    PCA(1).fit(X)  # loads the kernels
    assert peak_bytes(lambda: model.fit(there)) < 10 * X.nbytes
    components, whitened = path.get(model.components_), model.transform(there)
    assert_allclose(components @ components.T, np.eye(6), atol=1e-12)
    assert not path.get(whitened)[:, 5].any()
    assert_allclose(path.get(model.inverse_transform(whitened)), X, atol=1e-6, rtol=0)


@pytest.mark.parametrize("shape", [(5, 2), (2, 5)])
def test_identical_rows(path, shape):
    model = PCA(0.9, whiten=True).fit(X := path.put(np.full(shape, 0.1)))
    assert not path.get(model.explained_variance_ratio_).any() and not path.get(model.transform(X)).any()


@pytest.mark.parametrize("wanted", [-1, 4, 1.0, -0.5, "all", True])
def test_a_bad_component_count_is_named(wanted):
    with pytest.raises(ValueError, match="n_components must be"):
        PCA(wanted).fit(np.eye(3))


def test_inverse_transform_checks_its_columns():
    with pytest.raises(ValueError, match="3 columns, but this PCA has 2"):
        PCA(2).fit(np.eye(3)).inverse_transform(np.eye(3))


def with_spectrum(n, d, sizes):
    """Centred rows with these singular values, in no special directions."""
    rng = np.random.default_rng(0)
    left = np.linalg.qr(np.c_[np.ones(n), rng.standard_normal((n, len(sizes)))])[0][:, 1:]
    return left * sizes @ np.linalg.qr(rng.standard_normal((d, len(sizes))))[0].T


@pytest.mark.parametrize("wanted", [None, 1, 2, 4])
@pytest.mark.parametrize(("n", "d"), [(300, 6), (7, 40)])
def test_small_directions_and_the_noise_are_as_right_as_an_svds(path, n, d, wanted):
    X = with_spectrum(n, d, 10.0 ** np.array([0, -4, -7, -9, -10, -11]))
    peer, model = sklearn.decomposition.PCA(wanted, svd_solver="full").fit(X), PCA(wanted).fit(path.put(X))
    assert_allclose(path.get(model.singular_values_), peer.singular_values_, rtol=1e-9, atol=1e-15)
    assert_allclose(path.get(model.components_)[:6], peer.components_[:6], atol=1e-4)
    assert model.noise_variance_ == pytest.approx(peer.noise_variance_, rel=1e-5, abs=0)


def test_the_noise_beside_a_huge_feature(path):
    X = np.random.default_rng(0).standard_normal((300, 4)) * [3e7, 2, 1, 0.5]
    assert PCA(2).fit(path.put(X)).noise_variance_ == pytest.approx(0.60294, rel=1e-4)


def test_start_and_end_times_keep_their_duration(path):
    start = 1.79e9 + np.random.default_rng(0).uniform(0, 3e7, 400)
    X = np.c_[start, start + np.random.default_rng(1).normal(0.1, 0.03, 400)]
    expected = np.linalg.svd(X - X.mean(axis=0))[1] ** 2 / 399
    assert_allclose(path.get(PCA().fit(path.put(X)).explained_variance_), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(50, 5), (6, 20)])
def test_the_kept_share_exceeds_one_that_is_a_running_total(shape):
    for seed in range(40):
        X = np.random.default_rng(seed).standard_normal(shape)
        assert PCA(PCA().fit(X).explained_variance_ratio_.cumsum()[2]).fit(X).n_components_ == 4


def test_tied_loadings_keep_their_signs_in_any_row_order():
    X = correlated(200, 2)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    signs = {np.sign(PCA().fit(np.random.default_rng(seed).permutation(X)).components_).tobytes() for seed in range(30)}
    assert len(signs) == 1


@pytest.mark.parametrize("shape", [(60, 5), (9, 30)])
def test_weights_count_as_copies(path, shape):
    X, counts = correlated(*shape), np.arange(shape[0]) % 4
    X[counts == 0] = 1e20
    peer = sklearn.decomposition.PCA(3, whiten=True, svd_solver="full").fit(np.repeat(X, counts, axis=0))
    model = PCA(3, whiten=True).fit(path.put(X), sample_weight=counts)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_"):
        assert_allclose(path.get(getattr(model, name)), getattr(peer, name), atol=1e-9)
    assert_allclose(path.get(model.transform(path.put(X[1:4]))), peer.transform(X[1:4]), atol=1e-9)


def test_light_weights_give_the_unbiased_weighted_variance(path):
    X, weights = correlated(60, 3), np.random.default_rng(0).dirichlet(np.ones(60))
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    assert_allclose(path.get(PCA().fit(path.put(X), sample_weight=weights).explained_variance_), expected)


def test_one_heavy_row_far_from_the_rest(path):
    X, weights = np.r_[[[1e9, 1e9]], correlated(50, 2)], np.r_[1e30, np.ones(50)]
    expected = np.linalg.svd(X[1:] - X[0])[1]
    assert_allclose(path.get(PCA().fit(path.put(X), sample_weight=weights).singular_values_), expected, rtol=1e-5)


@pytest.mark.parametrize("spectrum", ["falling", "flat", "tied", "low rank"])
@pytest.mark.parametrize("shape", [(400, 300), (300, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("least_iterated", "side_per_vector"), [(10**6, 1), (0, 10**6), (0, 1)], ids=["LAPACK", "square", "rows"]
)
def test_a_few_components_are_an_svds(path, monkeypatch, least_iterated, side_per_vector, shape, spectrum):
    if not path.is_fast and spectrum != "falling":
        pytest.skip("slow here")
    monkeypatch.setattr(decomposition, "LEAST_ITERATED", least_iterated)
    monkeypatch.setattr(decomposition, "SIDE_PER_VECTOR", side_per_vector)
    rng, steps = np.random.default_rng(0), np.arange(299)
    sizes = {
        "falling": 1 / (1 + steps),
        "flat": 2 - steps / 299,
        "tied": 1 / (1 + steps // 3),
        "low rank": 1e-7 ** (steps > 1) / (1 + steps),
    }[spectrum]
    left, right = (rng.standard_normal((side, 299)) for side in shape)
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(right)[0]
    model = PCA(3).fit(path.put(left * sizes @ right.T + 0.01))
    components = path.get(model.components_)
    assert_allclose(path.get(model.singular_values_), sizes[:3], rtol=1e-8 if spectrum == "low rank" else 1e-12)
    assert_allclose(components.T @ components, right[:, :3] @ right[:, :3].T, atol=1e-9)
    assert model.noise_variance_ == pytest.approx((sizes[3:] ** 2).sum() / 297 / (shape[0] - 1), rel=1e-7, abs=0)


@pytest.mark.parametrize("count", [0, 1, 4, None])
def test_the_gaussian_is_scikit_learns(path, count):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(200, 7)) @ rng.normal(size=(7, 7)) + 50, rng.random(200)
    ours, theirs = PCA(count, whiten=True).fit(path.put(X)), sklearn.decomposition.PCA(count, svd_solver="full").fit(X)
    assert_allclose(path.get(ours.get_covariance()), theirs.get_covariance(), atol=1e-9)
    assert_allclose(path.get(ours.get_precision()), theirs.get_precision(), rtol=1e-7, atol=1e-9)
    assert_allclose(path.get(ours.score_samples(path.put(X))), theirs.score_samples(X), rtol=1e-7)
    assert ours.score(path.put(X), sample_weight=weights) == pytest.approx(
        np.average(theirs.score_samples(X), 0, weights)
    )


@pytest.mark.parametrize("seed", range(12))
def test_minkas_count_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40 + 30 * seed, 3 + seed)) * rng.choice([1, 1, 1.4, 3], 3 + seed)
    ours, theirs = (make("mle").fit(X) for make in (PCA, sklearn.decomposition.PCA))
    assert (ours.n_components_, ours.noise_variance_) == pytest.approx((theirs.n_components_, theirs.noise_variance_))


def test_minkas_count_is_the_rank_of_flat_data():
    rng = np.random.default_rng(0)
    assert PCA("mle").fit(rng.normal(size=(90, 3)) @ rng.normal(size=(3, 8))).n_components_ == 3


def with_large_columns(n, d, scales, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) * (1 + 2 * 0.7 ** np.arange(d)) * (rng.random((n, d)) < density)
    return np.c_[X, (rng.standard_normal((n, len(scales))) + X[:, :1] + 5) * scales]


def graded_singular_values(X):
    """Jacobi's method keeps the small values of a matrix whose columns differ in scale."""
    values, _, _, work, _, _ = scipy.linalg.lapack.dgejsv(X - X.mean(axis=0), joba=0, jobu=3, jobv=3)
    return values * work[0] / work[1]


@pytest.mark.parametrize("scales", [[300], [1e6], [1e15], [1e9, 1e4], [1e5] * 4], ids=str)
@pytest.mark.parametrize("route", ["square", "dense rows", "sparse rows"])
def test_large_columns_need_no_full_factorisation(monkeypatch, route, scales):
    monkeypatch.delattr(decomposition, "_factor")
    if route != "square":
        monkeypatch.delattr(decomposition, "_tall")
        monkeypatch.setattr(decomposition, "LEAST_ITERATED", 0)
        monkeypatch.setattr(decomposition, "SIDE_PER_VECTOR", 0)
        solve = decomposition.leading_eigenvectors  # which would soon give up on so small a matrix
        monkeypatch.setattr(decomposition, "leading_eigenvectors", lambda *arguments: solve(*arguments[:-1], 200))
    X = with_large_columns(900, 600, scales, density=0.1 if route == "sparse rows" else 1)
    rows = csr_array(X) if route == "sparse rows" else X
    model, variances = PCA(5).fit(rows), graded_singular_values(X) ** 2 / 899
    assert_allclose(model.explained_variance_, variances[:5], rtol=1e-9)
    assert model.noise_variance_ == pytest.approx(variances[5:].mean(), rel=1e-9)
    coordinates = model.transform(rows) / np.sqrt(variances[:5])
    assert_allclose(np.cov(coordinates.T), np.eye(5), atol=1e-8)


@pytest.mark.parametrize("rank", [1, 3, 5])
def test_more_components_than_a_large_sparse_matrix_has(monkeypatch, rank):
    monkeypatch.delattr(decomposition, "_tall")
    rng = np.random.default_rng(0)
    X = (rng.random((rank + 1, 400)) * (rng.random((rank + 1, 400)) < 0.6))[rng.integers(rank + 1, size=500)]
    model = PCA(5).fit(csr_array(X))
    assert_allclose(model.singular_values_, np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:5], atol=1e-11)
    assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-12)
    assert model.noise_variance_ < 1e-25
