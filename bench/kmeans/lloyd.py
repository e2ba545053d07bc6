"""Lloyd's loop, seeding and start-up."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import sklearn.cluster
from sklearn.metrics import pairwise_distances_argmin_min

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import KMEANS, KMEANS_ITERATIONS, KMEANS_NOISE, mixture, noise, random_start, spoiled

EXACT_PEERS = ("scikit-learn", "sklearnex", "faiss")


def fitted(estimator, X, start):
    return estimator(len(start), init=start, n_init=1, max_iter=KMEANS_ITERATIONS, tol=0).fit(X)


class Faiss:
    def __init__(self, X, start):
        import faiss

        self.model = faiss.Kmeans(X.shape[1], len(start), niter=KMEANS_ITERATIONS, max_points_per_centroid=len(X))
        self.model.train(X, init_centroids=start)
        self.cluster_centers_ = self.model.centroids

    def predict(self, X):
        return self.model.assign(X)[1]


class SuperKMeans:
    """Approximate, and picks its own start."""

    def __init__(self, X, start):
        import superkmeans

        whole = {"hierarchical": False, "sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
        self.model = superkmeans.SuperKMeans(*start.shape, iters=KMEANS_ITERATIONS, early_termination=False, **whole)
        self.cluster_centers_ = self.model.train(X)

    def predict(self, X):
        return self.model.assign(X, self.cluster_centers_)


def contenders(X, start):
    fits = {"gpuclust": partial(fitted, gpuclust.KMeans), "scikit-learn": partial(fitted, sklearn.cluster.KMeans)}
    if X.dtype == np.float32:
        if os.uname().machine == "x86_64":
            import sklearnex.cluster

            fits["sklearnex"] = partial(fitted, sklearnex.cluster.KMeans)
        fits |= {"faiss": Faiss, "SuperKMeans": SuperKMeans}
    return {name: partial(fit, X, start) for name, fit in fits.items()}


def inertia(X, centers):
    return (pairwise_distances_argmin_min(X.astype(float), np.asarray(centers, float))[1] ** 2).sum()


def wrong_labels(X, model, labels):
    """The share of a sample whose label is not its nearest centre by float64 brute force."""
    sample, centers = slice(None, None, len(X) // 2000), np.asarray(model.cluster_centers_, float)
    return np.mean([((row - centers) ** 2).sum(axis=1).argmin() for row in X[sample]] != np.ravel(labels)[sample])


def race_fits(title, X, k):
    def compare(name, theirs, ours):
        excess = inertia(X, theirs.cluster_centers_) / ours.inertia_ - 1
        # faiss refills empty clusters in another way, and so may end in another optimum.
        allowed = {"gpuclust": 1e-9, "faiss": 0.02, "SuperKMeans": np.inf}.get(name, 2e-3)
        return abs(excess) <= allowed, f"inertia {excess:+.3%}"

    return race(f"{title}: fit {len(X):,} x {X.shape[1]}, k={k}", contenders(X, random_start(X, k)), compare)


def race_predictions(X, fits):
    def compare(name, labels, _):
        wrong = wrong_labels(X, fits[name].result, labels)
        return wrong <= (0 if name == "gpuclust" else 0.01), f"{wrong:.2%} wrong"

    runs = race("predict", {name: partial(run.result.predict, X) for name, run in fits.items()}, compare)
    target("lead over the fastest peer", lead(runs), at_least=1)


def lloyd():
    leads = []
    for n, d, k in KMEANS:
        X = mixture(n, d, k // 2)
        runs = race_fits("float32", X, k)
        leads.append(lead(runs, *EXACT_PEERS))
        target("lead over the fastest exact peer", leads[-1], at_least=3)
        target("lead over SuperKMeans", lead(runs, "SuperKMeans"), at_least=1)
        race_predictions(X, runs)
        target("lead over scikit-learn", lead(race_fits("float64", X.astype(float), k)), at_least=2)
    print("\nAll four inputs")
    target("geometric mean of the leads", geometric_mean(leads), at_least=4)

    n, d, k = KMEANS_NOISE
    runs = race_fits("uniform noise", noise(n, d), k)
    target("lead over the fastest peer", lead(runs), at_least=1.3)
    race_predictions(noise(n, d), runs)


def race_inputs(title, inputs, k):
    def compare(name, model, _):
        wrong = wrong_labels(inputs[name], model, model.labels_)
        return wrong == 0, f"{wrong:.2%} wrong"

    fits = {name: partial(fitted, gpuclust.KMeans, X, random_start(X, k)) for name, X in inputs.items()}
    return race(title, fits, compare)


def spoiled_inputs():
    n, d, k = KMEANS[1]
    clean = mixture(n, d, k // 2)
    runs = race_inputs("gpuclust on spoiled data", {"clean": clean, **spoiled(clean)}, k)
    target("slowest over clean", max(run.seconds for run in runs.values()) / runs["clean"].seconds, at_most=3)


def scaling():
    inputs = {"1M rows": mixture(1_000_000, 32, 50), "10M rows": mixture(10_000_000, 32, 50)}
    small, large = race_inputs("gpuclust on 32 features, k=100", inputs, 100).values()
    target("time for ten times the rows", large.seconds / small.seconds, at_most=12)
    target("memory over the input's size", large.megabytes * 1e6 / inputs["10M rows"].nbytes, at_most=0.5)
    X = inputs["10M rows"]
    seeded = race(
        "the same from k-means++",
        {"10M rows": lambda: gpuclust.KMeans(100, max_iter=20, refine=False).fit(X)},
        lambda *_: (True, ""),
    )
    target("memory over the input's size", seeded["10M rows"].megabytes * 1e6 / X.nbytes, at_most=0.5)


def seeding():
    seedings = {"gpuclust": gpuclust.kmeans_plusplus, "scikit-learn": sklearn.cluster.kmeans_plusplus}
    for n, d, k in KMEANS:
        X = mixture(n, d, k // 2)

        def compare(_, theirs, ours, X=X):
            excess = inertia(X, theirs[0]) / inertia(X, ours[0]) - 1
            return abs(excess) < 0.1, f"inertia {excess:+.1%} for this seed"

        runs = race(
            f"k-means++ {n:,} x {d}, k={k}",
            {name: partial(seed, X, k, random_state=0) for name, seed in seedings.items()},
            compare,
            warm_ups={name: partial(seed, X, 16) for name, seed in seedings.items()},
        )
        target("lead", lead(runs), at_least=5)
    print("\nk-means++ 50,000 x 32, k=100, mean of 30 seeds")
    X = mixture(50_000, 32, 50)
    ours, theirs = (np.mean([inertia(X, f(X, 100, random_state=s)[0]) for s in range(30)]) for f in seedings.values())
    target("inertia over scikit-learn's", ours / theirs, at_most=1.005)


README_EXAMPLE = """
X = numpy.random.default_rng(0).random((200_000, 8), dtype=numpy.float32)
gpuclust.silhouette_score(X, KMeans(16, random_state=0).fit(X).labels_, sample_size=1000)"""
FIRST_HDBSCAN = "gpuclust.HDBSCAN().fit(numpy.random.default_rng(0).random((10_000, 2)))"


def in_a_new_process(imports, work, cache):
    """Return the seconds of the whole process, and those of the work after the imports."""
    code = f"""
import time, numpy, sklearn.datasets
{imports}
started = time.perf_counter()
{work}
print(time.perf_counter() - started)"""
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache})
    return time.perf_counter() - started, float(output)


def start_up():
    def with_no_cache(work):
        with tempfile.TemporaryDirectory() as empty:
            return in_a_new_process(our_imports, work, empty)[1]

    our_imports, their_imports = "import gpuclust; from gpuclust import KMeans", "from sklearn.cluster import KMeans"
    iris, digits = (
        f"KMeans({k}).fit(sklearn.datasets.load_{name}().data)" for name, k in (("iris", 3), ("digits", 10))
    )
    blobs = "sklearn.datasets.make_blobs(50_000, 10, centers=4, cluster_std=8, random_state=0)[0]"
    script = f"KMeans(8, random_state=0).fit({blobs})"

    compileall.compile_dir(gpuclust.__path__[0], quiet=1)  # as pip has for the peer, but not for an editable install
    print("\nStart-up, each in a new process with no cached kernels")
    target("ms for the first fit of iris", 1e3 * with_no_cache(iris), at_most=20)
    target("s for the first fit of digits", with_no_cache(digits), at_most=3)
    target("s for the first fit of 50,000 x 10", with_no_cache(script), at_most=15)
    target("s for the README's first example", with_no_cache(README_EXAMPLE), at_most=2.5)
    target("s for the first HDBSCAN of 10,000 x 2", with_no_cache(FIRST_HDBSCAN), at_most=1)
    with tempfile.TemporaryDirectory() as cache:
        in_a_new_process(our_imports, f"with gpuclust.backend.config(kernels='tuned'): {script}", cache)
        turns = [[in_a_new_process(each, script, cache)[0] for each in (our_imports, their_imports)] for _ in range(5)]
    ours, theirs = np.min(turns, axis=0)
    target(f"a whole script with cached kernels, {ours:.2f} s: time over scikit-learn's", ours / theirs, at_most=1.15)
