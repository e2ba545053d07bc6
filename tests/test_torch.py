"""Smoke tests on torch CPU tensors, which take the portable path."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import DBSCAN, PCA, ClusterLabelPropagation, GuidedFuzzyCMeans, KMeans, choose_k, kmeans_plusplus

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).integers(9, size=(300, 4)).astype(float)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64"])
@pytest.mark.parametrize("init", ["k-means++", "random", np.zeros((5, 4))])
def test_tensors_give_numpys_result(dtype, init):
    tensor, weights = torch.asarray(X, dtype=getattr(torch, dtype)), np.arange(300) % 3
    model = KMeans(5, init=init, n_init=1, random_state=0).fit(tensor, sample_weight=torch.asarray(weights))
    expected = KMeans(5, init=init, n_init=1, random_state=0).fit(X, sample_weight=weights)
    assert model.cluster_centers_.dtype == torch.float64
    assert_array_equal(model.labels_.numpy(), expected.labels_)
    assert_array_equal(model.representatives(tensor).numpy(), expected.representatives(X))
    assert_allclose(model.affinity(tensor).numpy(), expected.affinity(X), rtol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected.labels_)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_tensors_that_track_gradients(device):
    centers, indices = kmeans_plusplus(torch.asarray(X).requires_grad_(), 4, random_state=0, device=device)
    assert_array_equal(centers.numpy(), X[indices.numpy()])


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 1.5), ("cosine", 0.01)])
def test_dbscan_on_tensors(metric, eps):
    tensor = torch.asarray(X + 1, dtype=torch.float32)
    model, expected = (DBSCAN(eps, min_samples=3, metric=metric).fit(rows) for rows in (tensor, X + 1))
    assert_array_equal(model.labels_.numpy(), expected.labels_)
    assert_array_equal(model.predict(tensor, n_neighbors=3).numpy(), expected.predict(X + 1, n_neighbors=3))


@pytest.mark.parametrize("kernel", [None, "rbf", "diffusion"])
def test_guided_fuzzy_on_tensors(kernel):
    rows = X + 30 * (np.arange(300) % 2)[:, None]
    model, expected = (
        GuidedFuzzyCMeans(2, weighted=True, kernel=kernel, random_state=0).fit(x) for x in (torch.asarray(rows), rows)
    )
    assert_allclose(
        model.predict_proba(torch.asarray(rows + 0.1)).numpy(), expected.predict_proba(rows + 0.1), atol=1e-6
    )


def test_workflows_on_tensors():
    tensor, y = torch.asarray(X), np.where(np.arange(300) < 40, np.arange(300) % 3, -1)
    assert_allclose(PCA(2).fit_transform(tensor).numpy(), PCA(2).fit_transform(X), atol=1e-9)
    assert_allclose(*(choose_k(rows, [2, 3], random_state=0).silhouette for rows in (tensor, X)))
    model = ClusterLabelPropagation(random_state=0)
    assert_array_equal(model.fit(tensor, torch.asarray(y)).transduction_.numpy(), model.fit(X, y).transduction_)
