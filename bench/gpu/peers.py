"""k-means on a card, by each library that is installed."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import gpuclust

BOTH_WIDTHS = "float32", "float16"


class Contender(NamedTuple):
    """Both calls take CuPy rows and a start, in one of `dtypes`."""

    fit: Callable  # also takes a number of iterations
    assign: Callable  # returns the library's labels for the start itself
    dtypes: tuple[str, ...] = ("float32",)


def our_fit(X, start, iterations):
    return gpuclust.KMeans(len(start), init=start, max_iter=iterations, tol=0).fit(X)


def on_torch(lloyd, dtypes):
    """`lloyd` takes tensors, and returns the labels that made its last centres."""

    def fit(X, start, iterations):
        import torch

        return lloyd(torch.from_dlpack(X), torch.from_dlpack(start).clone(), iterations)

    return Contender(fit, partial(fit, iterations=1), dtypes)


def plain_torch(X, centers, iterations):
    import torch

    for _ in range(iterations):
        norms = (centers * centers).sum(dim=1)
        labels = torch.cat(
            [torch.addmm(norms, rows, centers.T, alpha=-2).argmin(dim=1) for rows in X.split(2**27 // len(centers))]
        )
        counts = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(counts > 0, torch.zeros_like(centers).index_add_(0, labels, X) / counts, centers)
    return labels


def batched(module, function, X, start, iterations):
    fit = getattr(import_module(module), function)
    return fit(X[None], len(start), max_iters=iterations, tol=0.0, init_centroids=start[None])[0][0]


def cuml_fit(X, start, iterations):
    import cuml

    return cuml.KMeans(n_clusters=len(start), init=start, n_init=1, max_iter=iterations, tol=1e-30).fit(X)


def predicting(fit):
    """A fit of the start to itself leaves the centres where they are."""
    return lambda X, start: fit(start, start, 1).predict(X)


def contenders():
    peers = {
        "flash_kmeans": on_torch(partial(batched, "flash_kmeans", "batch_kmeans_Euclid"), BOTH_WIDTHS),
        "flashlib": on_torch(partial(batched, "flashlib", "flash_kmeans"), BOTH_WIDTHS),
        "torch": on_torch(plain_torch, ("float32",)),
        "cuml": Contender(cuml_fit, predicting(cuml_fit)),
    }
    installed = {name: peer for name, peer in peers.items() if find_spec(name)}
    return {"gpuclust": Contender(our_fit, predicting(our_fit), BOTH_WIDTHS)} | installed
