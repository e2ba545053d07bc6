"""Dask arrays, on worker processes on this machine."""

import os
import pickle
import signal

import numpy as np
import pytest
from cards import needs_real_card
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, same_partition

from gpuclust import DBSCAN, PCA, FuzzyCMeans, KMeans, MiniBatchKMeans, backend, choose_k, silhouette_score

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X, GROUPS = blobs(1.79e9 + 30 * np.eye(5)[:4], [1500, 1490, 5, 5], 1.0)
CHUNKS = ((700, 0, 1, 1299, 1000), (2, 3))


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options, silence_logs=50) as client:
        yield client


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("known_sizes", [True, False])
def test_from_a_given_start_it_is_the_fit_in_memory(kernels, known_sizes):
    lazy, weights, init = da.from_array(X, CHUNKS), np.arange(len(X)) % 3, np.r_[X[:5], np.zeros((1, 5))]
    lazy = lazy if known_sizes else lazy[lazy[:, 0] > 0]
    expected = KMeans(6, init=init, max_iter=6).fit(X, sample_weight=weights)
    with backend.config(kernels=kernels):
        given_weights = weights if known_sizes else da.from_array(weights, 999)
        model = KMeans(6, init=init, max_iter=6).fit(lazy, sample_weight=given_weights)
        answers = model.labels_, model.predict(lazy), model.transform(lazy)
    assert all(isinstance(answer, da.Array) for answer in answers)
    assert_array_equal(da.compute(*answers[:2]), [expected.labels_] * 2)
    assert_allclose(answers[2].compute(), expected.transform(X), atol=1e-5)
    assert (model.inertia_, model.score(lazy)) == pytest.approx((expected.inertia_, expected.score(X)))
    assert_array_equal(model.representatives(lazy), expected.representatives(X))
    assert type(pickle.loads(pickle.dumps(model)).labels_) is np.ndarray


@pytest.mark.parametrize("model", [KMeans(4, random_state=0), MiniBatchKMeans(4, random_state=0)])
def test_seeding_finds_rare_groups(model):
    assert same_partition(model.fit_predict(da.from_array(X, CHUNKS)).compute(), GROUPS)


def test_pca():
    lazy, expected = da.from_array(X, CHUNKS), PCA(2).fit(X)
    model = PCA(2).fit(lazy)
    assert_allclose(model.explained_variance_, expected.explained_variance_)
    assert_allclose(
        model.inverse_transform(model.transform(lazy)).compute(),
        expected.inverse_transform(expected.transform(X)),
        atol=1e-5,
        rtol=0,
    )


def test_the_first_bad_row_is_named():
    bad = X.copy()
    bad[[705, 2999], 4] = np.inf
    with pytest.raises(ValueError, match="infinity at row 705, column 4"):
        KMeans(2).fit(da.from_array(bad, CHUNKS))


@pytest.mark.parametrize(
    "call", [DBSCAN().fit, FuzzyCMeans().fit, lambda X: silhouette_score(X, GROUPS), lambda X: choose_k(X, [2])]
)
def test_other_algorithms_refuse_clearly(call):
    with pytest.raises(TypeError, match="only KMeans, MiniBatchKMeans, GaussianMixture and PCA"):
        call(da.from_array(X, CHUNKS))


def test_killing_a_worker_during_a_fit_changes_nothing(client, monkeypatch):
    lazy, compute, passes = da.from_array(X, CHUNKS), da.compute, []
    expected = KMeans(6, max_iter=5, refine=False, random_state=0).fit(lazy)

    def kill_on_the_eighth_pass(*tasks):
        passes.append(futures := client.compute(list(tasks)))
        if len(passes) == 8:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        return client.gather(futures)

    monkeypatch.setattr("dask.compute", kill_on_the_eighth_pass)
    model = KMeans(6, max_iter=5, refine=False, random_state=0).fit(lazy)
    assert len(passes) > 9
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(*compute(model.labels_, expected.labels_))


@pytest.mark.gpu
@needs_real_card
def test_cupy_chunks_travel_between_workers():
    import cupy

    lazy = da.from_array(cupy.asarray(X), 1000).persist().rechunk(700)
    labels = KMeans(4, random_state=0).fit_predict(lazy).compute()
    assert isinstance(labels, cupy.ndarray) and same_partition(labels.get(), GROUPS)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_mask_survives_column_chunks(device):
    masked = np.ma.masked_array(X, np.arange(X.size).reshape(X.shape) == 5 * 800 + 3)
    with pytest.raises(ValueError, match="masked value at row 800, column 3"):
        PCA(1, device=device).fit(da.from_array(masked, CHUNKS, asarray=False))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_model_keeps_its_labels_when_the_cluster_that_held_its_rows_closes(method):
    with distributed.Client(
        processes=False, protocol="tcp://", host="127.0.0.1", n_workers=1, dashboard_address="127.0.0.1:0"
    ):
        model = getattr(MiniBatchKMeans(3, init=X[:3]), method)(da.from_array(X, CHUNKS).persist())
    assert isinstance(model.labels_, da.Array) and model.labels_.dtype == np.int32
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.predict(X))
