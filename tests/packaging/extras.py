"""Check an installed gpuclust beside Dask on a cluster, matplotlib and JAX."""

import pickle

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust

X = np.repeat(9 * np.eye(3), 100, axis=0) + np.random.default_rng(0).random((300, 3))


def check_dask(expected):
    import dask.array
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        rows = dask.array.from_array(X, chunks=(70, 2)).persist()
        model = gpuclust.KMeans(3, init=X[::100]).fit(rows, sample_weight=np.ones(300))
        assert_array_equal(model.predict(rows), expected.labels_)
        assert gpuclust.MiniBatchKMeans(3).fit(rows).inertia_ < 1.01 * expected.inertia_
        assert_allclose(gpuclust.PCA(2).fit_transform(rows), gpuclust.PCA(2).fit_transform(X), atol=1e-9)
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, expected.labels_)


def check_plots(model):
    from matplotlib.figure import Figure

    choice = gpuclust.choose_k(X, [2, 3, 4])
    for draw, arguments in [
        (gpuclust.plot.voronoi, (model, X)),
        (gpuclust.plot.clusters, (X, model.labels_)),
        (gpuclust.plot.memberships, (gpuclust.FuzzyCMeans(3).fit(X), X)),
        (gpuclust.plot.hierarchy, (gpuclust.HDBSCAN().fit(X),)),
        (gpuclust.plot.dendrogram, (gpuclust.AgglomerativeClustering(3).fit(X),)),
        (gpuclust.plot.description, (gpuclust.describe(X, model.labels_),)),
        (gpuclust.plot.silhouette, (X, model.labels_)),
        (gpuclust.plot.elbow, (choice,)),
        (gpuclust.plot.k_distance, (X,)),
    ]:
        assert draw(*arguments, ax=Figure().subplots()).has_data()


def check_jax(expected):
    import jax

    model = gpuclust.KMeans(3, init=X[::100]).fit(jax.numpy.asarray(X))
    assert isinstance(model.cluster_centers_, jax.Array) and model.cluster_centers_.dtype == np.float64
    assert_array_equal(model.labels_, expected.labels_)


if __name__ == "__main__":
    in_memory = gpuclust.KMeans(3, init=X[::100]).fit(X)
    for check in check_dask, check_plots, check_jax:
        check(in_memory)
