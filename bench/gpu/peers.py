"""k-means on a card, by each library that is installed. Each takes CuPy rows and a start.

`fit` returns the centres after some iterations. `assign` returns its labels for the start itself.
"""

from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import gpuclust


class Contender(NamedTuple):
    fit: Any
    assign: Any


def ours(kernels):
    def model(X, start, iterations):
        with gpuclust.backend.config(kernels=kernels):
            return gpuclust.KMeans(len(start), init=start, max_iter=iterations, tol=0).fit(X)

    def assign(X, start):
        with gpuclust.backend.config(kernels=kernels):
            return model(start, start, 1).predict(X)

    return Contender(lambda *arguments: model(*arguments).cluster_centers_, assign)


def on_torch(lloyd):
    """`lloyd` takes tensors, and returns the labels that made the last centres, and those centres."""

    def run(X, start, iterations):
        import torch

        return lloyd(torch.from_dlpack(X), torch.from_dlpack(start).clone(), iterations)

    return Contender(lambda *arguments: run(*arguments)[1], lambda X, start: run(X, start, 1)[0])


def plain_torch(X, centers, iterations):
    import torch

    for _ in range(iterations):
        norms = (centers * centers).sum(dim=1)
        labels = torch.cat(
            [torch.addmm(norms, rows, centers.T, alpha=-2).argmin(dim=1) for rows in X.split(2**27 // len(centers))]
        )
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, X) / counts, centers)
    return labels, centers


def batched(module, function, X, start, iterations):
    fit = getattr(__import__(module), function)
    labels, centers = fit(X[None], len(start), max_iters=iterations, tol=0.0, init_centroids=start[None])[:2]
    return labels[0], centers[0]


def cuml_model(X, start, iterations):
    import cuml

    return cuml.KMeans(n_clusters=len(start), init=start, n_init=1, max_iter=iterations, tol=1e-30).fit(X)


def contenders():
    peers = {
        "torch": on_torch(plain_torch),
        "flash_kmeans": on_torch(partial(batched, "flash_kmeans", "batch_kmeans_Euclid")),
        "flashlib": on_torch(partial(batched, "flashlib", "flash_kmeans")),
        "cuml": Contender(
            lambda *a: cuml_model(*a).cluster_centers_, lambda X, start: cuml_model(start, start, 1).predict(X)
        ),
    }
    return {"tuned": ours("tuned"), "portable": ours("portable")} | {
        name: peer for name, peer in peers.items() if find_spec(name)
    }
