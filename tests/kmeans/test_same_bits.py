"""One seed gives one answer: on every path, and however the rows are cut into blocks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import awkward_matrices, awkward_rows, blobs

from gpuclust import KMeans, backend, kmeans_plusplus
from gpuclust._algorithms.kmeans import levels, refine, seeding_rounds
from gpuclust._data import in_memory, opening, streamed
from gpuclust._ops import paths

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
each_weighting = pytest.mark.parametrize("weighted", [False, True])


def weights_for(X, weighted):
    return np.r_[1, np.random.default_rng(0).choice([0, 1e-9, 0.3, 1.7, 2.9], len(X) - 1)] if weighted else None


def bits_of(model):
    arrays = (backend.to_device(x, "cpu").tobytes() for x in (model.cluster_centers_, model.labels_))
    return *arrays, model.inertia_, model.n_iter_, model.gamma_


def check_against_other_cpu_path(path, model, X, weights):
    found = bits_of(model.fit(path.put(X), sample_weight=path.put(weights)))
    with backend.config(kernels="portable" if path.name == "numpy-tuned" else "tuned"):
        assert bits_of(model.fit(X, sample_weight=weights)) == found


@given(X=awkward_matrices(most_rows=120), weighted=st.booleans(), metric=st.sampled_from(["euclidean", "cosine"]))
def test_a_default_fit_of_awkward_rows(path, X, weighted, metric):
    X[0, 0] = X[0, 0] or 1
    weights = weights_for(X, weighted)
    n_present = np.count_nonzero((1 if weights is None else weights) * (X.any(axis=1) | (metric != "cosine")))
    check_against_other_cpu_path(path, KMeans(min(3, n_present), metric=metric, random_state=0), X, weights)


@each_metric
@each_weighting
@pytest.mark.parametrize(("d", "k"), [(2, 9), (19, 5)])
def test_a_fit_that_samples_seeds_in_rounds_and_refines(path, monkeypatch, metric, weighted, d, k):
    monkeypatch.setattr(levels, "LEAST_SAMPLE", 700)
    monkeypatch.setattr(levels, "SAMPLE_ROWS_PER_CLUSTER", 1)
    monkeypatch.setattr(seeding_rounds, "LEAST_SEEDING_ROWS", 100)
    monkeypatch.setattr(seeding_rounds, "SEEDING_ROWS_PER_CLUSTER", 1)
    monkeypatch.setattr(seeding_rounds, "MOST_SINGLE_SEEDS", 5)
    monkeypatch.setattr(refine, "FEW_CENTERS", 5)
    monkeypatch.setattr(refine, "MOST_TERMS_ON_HOST", 0)
    X = np.random.default_rng(d).standard_t(2, (2000, d)).astype(np.float32)
    check_against_other_cpu_path(
        path, KMeans(k, max_iter=6, metric=metric, random_state=d), X, weights_for(X, weighted)
    )


@given(X=awkward_matrices(), weighted=st.booleans())
def test_k_means_plus_plus(path, X, weighted):
    weights = weights_for(X, weighted)
    k = min(6, len(X) if weights is None else np.count_nonzero(weights))
    found = kmeans_plusplus(path.put(X), k, sample_weight=path.put(weights), random_state=0)[1]
    with backend.config(kernels="portable" if path.name == "numpy-tuned" else "tuned"):
        assert path.get(found).tolist() == kmeans_plusplus(X, k, sample_weight=weights, random_state=0)[1].tolist()


@each_metric
@each_weighting
@pytest.mark.parametrize("block_bytes", [1500, 9000])
def test_streamed_rows_from_a_given_start(streaming_path, monkeypatch, metric, weighted, block_bytes):
    X = awkward_rows("sentinels", 400, 5, np.float32)
    X[333] = 0  # under cosine, only this row's block has weights
    model = KMeans(7, init=np.r_[X[:6], X[:1]], max_iter=5, refine=True, metric=metric, random_state=0)
    expected = bits_of(model.fit(X, sample_weight=weights_for(X, weighted)))
    monkeypatch.setattr(opening, "SMALL_INPUT", 0)
    monkeypatch.setattr(opening, "SHARE_OF_DEVICE", -1)
    monkeypatch.setattr(streamed, "BLOCK_BYTES", block_bytes)
    model.set_params(device="cpu" if streaming_path.xp is np else "cuda")
    assert bits_of(model.fit(X, sample_weight=weights_for(X, weighted))) == expected


@each_metric
@each_weighting
@pytest.mark.parametrize("chunks", [130, (1, 398, 1)])
def test_dask_rows_from_a_given_start(metric, weighted, chunks):
    da = pytest.importorskip("dask.array")
    X = awkward_rows("mixed_scales", 400, 5, np.float64)
    model, weights = KMeans(7, init=X[:7], max_iter=5, metric=metric), weights_for(X, weighted)
    expected = bits_of(model.fit(X, sample_weight=weights))
    assert bits_of(model.fit(da.from_array(X, (chunks, 5)), sample_weight=weights)) == expected


@each_weighting
def test_a_sampled_fit_in_blocks_of_any_size(monkeypatch, weighted):
    X = blobs([[0, 0], [3, 0], [0, 3], [900, 900]], [9000, 9000, 9000, 7], 1.0)[0]
    model, weights = KMeans(5, random_state=0), weights_for(X, weighted)
    expected = bits_of(model.fit(X, sample_weight=weights))
    monkeypatch.setattr(in_memory, "BLOCK_ROWS", 3001)
    assert bits_of(model.fit(X, sample_weight=weights)) == expected


def test_a_fit_that_changes_path_on_its_way(monkeypatch):
    X = np.random.default_rng(0).random((900, 9))
    with backend.config(kernels="tuned"):
        expected = bits_of(KMeans(8, init=X[:8], tol=0).fit(X))
    monkeypatch.setattr(paths, "_portable_work", 0)
    monkeypatch.setattr(paths, "_in_use", set())
    for name in ("LOADING_WORK", "COMPILING_WORK"):
        monkeypatch.setattr(paths, name, 30 * paths.PASS_WORK)
    assert bits_of(KMeans(8, init=X[:8], tol=0, max_iter=1).fit(X)) and not paths._in_use
    assert bits_of(KMeans(8, init=X[:8], tol=0).fit(X)) == expected and "nearest" in paths._in_use
