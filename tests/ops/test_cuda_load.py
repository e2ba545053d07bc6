"""How the CUDA path would load a card, from counts on the stand-in."""

from functools import partial

import numpy as np
import pytest
import standin
from cards import needs_counts

import gpuclust
from bench.workloads import mixture, noise
from gpuclust._algorithms.agglomerative import ward
from gpuclust._index.tree import TreeIndex

pytestmark = [needs_counts, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]

N, MULTIPROCESSORS = 100_000, 132
LABELS = np.arange(N) % 3


def random_rows(n, d):
    return np.random.default_rng(0).random((n, d), dtype=np.float32)


def calls_of(work):
    with standin.record() as calls:
        work()
    return calls


@pytest.mark.parametrize(
    ("model", "cap", "most_calls"),
    [
        (gpuclust.FuzzyCMeans(3), "max_iter", 5),
        (gpuclust.GuidedFuzzyCMeans(3, weighted=True, passes=0), "max_iter", 5),
        (gpuclust.GuidedFuzzyCMeans(3, max_iter=2), "max_filter_iter", 5 + 2),
        (gpuclust.GuidedFuzzyCMeans(13, max_iter=2, passes=3), "max_filter_iter", 5 + 3 * 2),
    ],
)
def test_a_fuzzy_iteration_is_a_few_calls_and_one_wait(cuda_path, model, cap, most_calls):
    X = cuda_path.put(random_rows(300, 5))
    model.set_params(n_init=1, tol=0, random_state=0)
    short, long = (calls_of(lambda n=n: model.set_params(**{cap: n}).fit(X)) for n in (2, 5))
    assert long.waits - short.waits == 3 and long.device_calls - short.device_calls <= 3 * most_calls


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_an_iteration_of_a_mixture_is_a_few_calls_and_one_wait(cuda_path, covariance_type):
    X = cuda_path.put(random_rows(600, 5))
    model = gpuclust.GaussianMixture(3, covariance_type=covariance_type, tol=0, random_state=0).fit(X[:30])
    short, long = (calls_of(lambda n=n: model.set_params(max_iter=n).fit(X)) for n in (2, 5))
    assert long.waits - short.waits == 3 and long.device_calls - short.device_calls <= 3 * 8


@pytest.mark.parametrize(("far", "most_sorts"), [(0, 1), (1e7, 30)])
def test_a_tree_takes_one_sort_unless_that_would_prune_badly(cuda_path, far, most_sorts):
    X = random_rows(20_000, 3).astype(float)
    X[::3] += far
    index = TreeIndex(cuda_path.put(X))
    assert 0 < calls_of(index.prepare).sorts <= most_sorts
    tree = index.prepare()[1]
    sides = cuda_path.get(tree.highs - tree.lows)[1 << tree.depth :][: len(X) // 16]
    assert np.median(sides.prod(axis=1)) < 4 * 16 / len(X)


def k_means(X):
    model = gpuclust.KMeans(3, max_iter=1, random_state=0).fit(X)
    return (
        model.transform(X),
        model.score(X),
        model.representatives(X),
        gpuclust.MiniBatchKMeans(3, max_iter=1, refine=False).fit(X),
    )


PASSES = {
    "k-means": (3, k_means),
    "wide k-means": (16, lambda X: gpuclust.KMeans(3, init=X[:3], max_iter=1).fit(X)),
    "seeding": (3, lambda X: gpuclust.kmeans_plusplus(X, 2)),
    "DBSCAN": (2, lambda X: gpuclust.DBSCAN(0.002).fit(X).predict(X[:5])),
    "neighbors": (16, lambda X: gpuclust.NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X[:1])),
    "silhouette": (3, lambda X: gpuclust.silhouette_score(X, LABELS, sample_size=10)),
    "cosine silhouette": (3, lambda X: gpuclust.silhouette_score(X, LABELS, metric="cosine")),
    "mixture": (3, lambda X: gpuclust.GaussianMixture(2, means_init=X[:2], max_iter=1).fit_predict(X)),
    "PCA": (3, lambda X: gpuclust.PCA(2).fit_transform(X)),
    "GF-FCM": (
        2,
        lambda X: gpuclust.GuidedFuzzyCMeans(2, n_neighbors=2, n_init=1, max_iter=1, max_filter_iter=1).fit(X),
    ),
}


@pytest.mark.parametrize("name", PASSES)
def test_every_launch_that_reads_all_rows_fills_the_card(cuda_path, name):
    (d, work), narrow = PASSES[name], set()
    X = cuda_path.put(random_rows(N, d))
    for launch in calls_of(lambda: work(X)).launches:
        # A card reduces a whole array by CUB, on many blocks. The stand-in has only CuPy's plain kernel for that.
        is_whole_reduction = launch.blocks == 1 and launch.threads == 512 and launch.work.n_bytes < 8.1 * N
        is_cupys_scan = "scan" in launch.name or "bsum" in launch.name  # of a value for each row, 512 in a block
        # Hopper's filter keeps one large block on each multiprocessor, which takes all its shared memory.
        fills = launch.blocks >= MULTIPROCESSORS * (1 if launch.threads >= 384 and "hopper" in launch.name else 2)
        if launch.work.n_bytes >= X.nbytes and not (fills or is_whole_reduction or is_cupys_scan):
            narrow.add((launch.name, launch.blocks, launch.work.n_bytes))
    assert not narrow


@pytest.mark.parametrize("d", [14, 64])
@pytest.mark.parametrize(
    "work",
    [
        lambda X: gpuclust.KMeans(200, init=X[:200], max_iter=1).fit(X).transform(X),
        lambda X: gpuclust.silhouette_score(X, LABELS[: len(X)]),
        lambda X: gpuclust.DBSCAN(0.2 * X.shape[1] ** 0.5).fit(X),
        lambda X: gpuclust.DBSCAN(0.01, metric="cosine").fit(X) if X.shape[1] > 16 else gpuclust.DBSCAN(0.5).fit(X),
        lambda X: gpuclust.FuzzyCMeans(200, 1.01, init=X[:200], max_iter=1).fit(X[:200]).predict_proba(X),
    ],
    ids=["k-means", "silhouette", "DBSCAN", "cosine", "memberships"],
)
def test_pairs_of_float32_rows_are_not_measured_in_float64(cuda_path, work, d):
    X = cuda_path.put(random_rows(2000, d))
    work(X[:256])  # the first call also checks the card
    calls = calls_of(lambda: work(X))
    _, float32, float64, tensor = np.sum([launch.work for launch in calls.launches] + calls.library_work, axis=0)
    assert float64 < 0.25 * (float32 + 64 * tensor)


@pytest.mark.parametrize("d", [14, 64])
def test_later_seeds_measure_few_pairs_in_float64(cuda_path, d):
    """The reference measures the rows that a candidate would take. For the first seeds, those are most rows."""
    X = cuda_path.put(random_rows(2000, d))
    calls = calls_of(lambda: gpuclust.kmeans_plusplus(X, 200, n_local_trials=8, random_state=0))
    scoring = [launch.work for launch in calls.launches if launch.name == "score_candidates"]
    _, float32, float64, _ = np.sum(scoring[100:], axis=0)
    assert float64 < 0.25 * float32


@pytest.mark.parametrize("n_queries", [1, 300, 2500])
@pytest.mark.parametrize(("n", "d"), [(2048, 384), (3000, 20), (5000, 3)])
def test_a_batch_of_queries_takes_at_most_twenty_calls(cuda_path, n, d, n_queries):
    X = mixture(n + n_queries, d, 20)
    queries = cuda_path.put(X[n:] if d < 100 else X[n : n + 300])
    neighbors = gpuclust.NearestNeighbors(n_neighbors=16).fit(cuda_path.put(X[:n]))
    clusters = gpuclust.HDBSCAN(device="cpu").fit(cuda_path.put(X[:n])).set_params(device=None)
    for ask in neighbors.kneighbors, clusters.predict:
        ask(queries[:1])  # builds the index
        assert calls_of(partial(ask, queries)).device_calls <= 20


@pytest.mark.parametrize("kind", ["mixture", "noise", "tight groups", "cosine"])
def test_a_wide_query_measures_few_rows_in_float64(walk_path, kind):
    n, d, k, n_queries = 6000, 64, 16, 256
    X = noise(n + n_queries, d) if kind == "noise" else mixture(n + n_queries, d, 4, 1e-3 if "tight" in kind else 1)
    model = gpuclust.NearestNeighbors(n_neighbors=k, metric="cosine" if kind == "cosine" else "euclidean")
    queries = walk_path.put(X[n:])
    model.fit(walk_path.put(X[:n])).kneighbors(queries[:1])
    launches = calls_of(lambda: model.kneighbors(queries)).launches
    # The walks use float64 only to widen their radii. A distance is a subtraction, a product and a sum for each
    # feature, after two conversions, and under cosine four divisions.
    measured = sum(launch.work.float64 for launch in launches if launch.name in ("settle_candidates", "walk_exactly"))
    assert k <= measured / (n_queries * d * (9 if kind == "cosine" else 5)) <= 3 * k


def copied_bytes(work):
    return sum(copy.n_bytes for copy in calls_of(work).copies if copy.direction in ("HD", "DH"))


def weighted_hdbscan(X, labels):
    model = gpuclust.HDBSCAN(cluster_selection_epsilon=1e-3).fit(X, sample_weight=labels * 1.0)
    return (
        model.predict(X),
        model.dbscan_clustering(0.1),
        model.predict(X, n_neighbors=1),
        model.set_params(cluster_selection_method="leaf").fit(X),
    )


def searches(X, labels):
    model = gpuclust.NearestNeighbors(radius=0.02).fit(X)
    return (
        model.kneighbors(),
        model.kneighbors_graph(X),
        model.radius_neighbors_graph(mode="distance", sort_results=True),
    )


def fuzzy(X, labels):
    options = {"n_init": 1, "max_iter": 2, "tol": 0, "random_state": 0}
    guided = gpuclust.GuidedFuzzyCMeans(2, max_filter_iter=2, **options)
    return gpuclust.FuzzyCMeans(2, **options).fit(X).predict_proba(X), guided.fit(X).predict(X)


DENSE_CALLS = {
    "k-means": lambda X, labels: k_means(X),
    "size limits": lambda X, labels: gpuclust.KMeans(3, size_max=len(X) // 3, init=X[:3], max_iter=1).fit(X),
    "stream": lambda X, labels: gpuclust.MiniBatchKMeans(3, random_state=0).partial_fit(X).partial_fit(X),
    "DBSCAN": lambda X, labels: gpuclust.DBSCAN(0.05).fit(X).predict(X, n_neighbors=2),
    "HDBSCAN": weighted_hdbscan,
    "Leiden": lambda X, labels: gpuclust.Leiden(n_neighbors=5, resolution=0.1, random_state=0).fit(X).predict(X),
    "single linkage": lambda X, labels: gpuclust.AgglomerativeClustering(linkage="single").fit(X).cut(n_clusters=5),
    "suggest_eps": lambda X, labels: gpuclust.suggest_eps(X, sample_weight=1.0 + labels),
    "neighbors": searches,
    "silhouette": lambda X, labels: gpuclust.silhouette_samples(X, labels),
    "Davies-Bouldin": gpuclust.davies_bouldin_score,
    "describe": lambda X, labels: gpuclust.describe(X, labels, sample_size=30),
    "PCA": lambda X, labels: gpuclust.PCA(2).fit(X).score_samples(X),
    "fuzzy": fuzzy,
    "mixture": lambda X, labels: gpuclust.GaussianMixture(3, means_init=X[:3], max_iter=2).fit(X).predict_proba(X),
    "propagation": lambda X, labels: gpuclust.ClusterLabelPropagation(3, random_state=0).fit(X, labels - 1).predict(X),
}


@pytest.mark.parametrize("name", DENSE_CALLS)
@pytest.mark.filterwarnings("ignore:No single eps")
def test_no_copy_to_or_from_the_host_grows_with_the_rows(cuda_path, name):
    """Even one byte for each row would show. A longer loop adds only a few small copies."""
    copied = []
    for n in 3000, 9000:
        X, labels = cuda_path.put(mixture(n, 3, 3)), cuda_path.put(LABELS[:n])
        copied.append(copied_bytes(partial(DENSE_CALLS[name], X, labels)))
    assert copied[1] - copied[0] < (9000 - 3000) / 2


def test_wards_work_for_the_host_grows_only_with_the_rounds(cuda_path, monkeypatch):
    """Each round reads a few figures, and the last few clusters are merged on the host."""
    monkeypatch.setattr(ward, "FEW_CLUSTERS", 100)
    fit = gpuclust.AgglomerativeClustering(3).fit
    few, many = (calls_of(partial(fit, cuda_path.put(mixture(n, 2, 3)))) for n in (600, 3600))
    assert max(copy.n_bytes for copy in many.copies if "H" in copy.direction) < 3600
    assert many.device_calls < 3 * few.device_calls


def test_pca_reads_its_rows_twice(cuda_path):
    X = cuda_path.put(random_rows(20_000, 32))
    gpuclust.PCA(2).fit(X[:50])  # the first call also checks the card
    calls = calls_of(lambda: gpuclust.PCA(2).fit(X))
    assert sum(work.n_bytes for work in [launch.work for launch in calls.launches] + calls.library_work) < 3 * X.nbytes
