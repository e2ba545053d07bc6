"""Training a vector index, beside faiss: the many centres of an inverted file, and product quantisation's codebooks."""

from functools import partial

import numpy as np

import gpuclust
from bench.kmeans.lloyd import inertia
from bench.measure import lead, race, target
from bench.workloads import mixture

N_LISTS, FAISS_ITERATIONS = 4096, 10
N_CODEBOOKS, CODE_BITS = 16, 8
FAISS_CODEBOOK_ITERATIONS = 25


def inverted_file():
    import faiss

    def theirs(X, k):
        model = faiss.Kmeans(X.shape[1], k, niter=FAISS_ITERATIONS)
        model.train(X)
        return model.centroids

    def ours(estimator, **options):
        return lambda X, k: estimator(k, random_state=0, **options).fit(X).cluster_centers_

    def compare(name, centers, _):
        errors[name] = inertia(X, centers) / len(X)
        return True, f"mean squared error {errors[name]:.4f}"

    X, errors = mixture(200_000, 128, 3000, 0.6), {}
    fits = {
        "default": ours(gpuclust.KMeans),
        "10 iterations": ours(gpuclust.KMeans, max_iter=FAISS_ITERATIONS, refine=False),
        "mini-batch": ours(gpuclust.MiniBatchKMeans),
        "faiss": theirs,
    }
    runs = race(
        f"The lists of an inverted file: {len(X):,} x {X.shape[1]}, k={N_LISTS}",
        {name: partial(fit, X, N_LISTS) for name, fit in fits.items()},
        compare,
        warm_ups={name: partial(fit, X[:20_000], 256) for name, fit in fits.items()},
    )
    seconds = {name: run.seconds for name, run in runs.items()}
    target("the default's lead over faiss", lead(runs, "faiss"), at_least=1)
    target("its % less error", 100 * (1 - errors["default"] / errors["faiss"]), at_least=1)
    target("the lead of 10 iterations", seconds["faiss"] / seconds["10 iterations"], at_least=2.5)
    target("their % less error", 100 * (1 - errors["10 iterations"] / errors["faiss"]), at_least=0)
    target("mini-batch's lead over the default", seconds["default"] / seconds["mini-batch"], at_least=2)


def codebooks():
    import faiss

    def ours(**options):
        return [gpuclust.KMeans(2**CODE_BITS, random_state=0, **options).fit(part).cluster_centers_ for part in parts]

    def theirs():
        quantizer = faiss.ProductQuantizer(X.shape[1], N_CODEBOOKS, CODE_BITS)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(N_CODEBOOKS, 2**CODE_BITS, -1)

    def compare(name, books, _):
        errors[name] = sum(map(inertia, parts, books)) / len(X)
        return True, f"mean squared error {errors[name]:.4f}"

    X, errors = mixture(65_536, 128, 500), {}
    parts = np.split(X, N_CODEBOOKS, axis=1)
    title = f"{N_CODEBOOKS} codebooks of {len(X):,} x {parts[0].shape[1]}, k={2**CODE_BITS}"
    as_faiss = partial(ours, max_iter=FAISS_CODEBOOK_ITERATIONS, refine=False)
    runs = race(title, {"gpuclust": ours, "25 iterations": as_faiss, "faiss": theirs}, compare)
    target("time over faiss's", 1 / lead(runs, "faiss"), at_most=1.5)
    target("% less error", 100 * (1 - errors["gpuclust"] / errors["faiss"]), at_least=0)


def indexes():
    inverted_file()
    codebooks()
