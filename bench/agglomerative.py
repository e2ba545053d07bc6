"""Agglomerative clustering on the CPU, beside fastcluster and scikit-learn."""

import numpy as np
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph

import gpuclust
from bench.measure import lead, measure, race, target
from bench.workloads import mixture, noise, topics

# Rows, features, and the lead to reach.
WARD = [(30_000, 2, 20), (20_000, 16, 4), (6000, 384, 2)]
MOST_MATRIX_ROWS = 20_000  # past this, the peers that hold every distance need over 3 GB
WARM_UP_ROWS = 1000


def ward(files=()):
    """Each of `files` is an .npy matrix, of which the first 6,000 rows are raced after the made inputs."""
    for n, d, wanted in WARD:
        X = topics(n, d, 60)[0] if d > 100 else mixture(n, d, 20)
        target("lead", lead(compare("ward", f"{n:,} x {d}", X)), at_least=wanted)
    for name in files:
        compare("ward", name, np.load(name)[:6000])

    rng = np.random.default_rng(0)
    untuned = {
        "300 x 4": mixture(300, 4, 5),
        "2,000 x 8": mixture(2000, 8, 5),
        "noise, 8,000 x 64": noise(8000, 64),
        "500 x 5,000": mixture(500, 5000, 5),
        "a chain of widening gaps, 30,000 x 1": np.arange(30_000.0)[:, None] ** 2,
        "a grid, 170 x 170": np.indices((170, 170)).reshape(2, -1).T * 1.0,
        "500 rows, repeated to 30,000 x 3": mixture(500, 3, 5)[rng.integers(500, size=30_000)],
        "hubs, 5,000 x 200": rng.standard_normal((5000, 200)) * np.exp(rng.standard_normal((5000, 1))),
    }
    for title, X in untuned.items():
        compare("ward", title, X, has_ties="grid" in title)
    for n, d in ((1_000_000, 2), (200_000, 8)):
        X = mixture(n, d, 20)
        run = measure(lambda X=X: gpuclust.AgglomerativeClustering().fit(X), warm_up=lambda: None)
        cut = measure(lambda run=run: run.result.cut(n_clusters=50))
        print(f"\nWard, {n:,} x {d}: {run.seconds:.2f} s in {run.megabytes:.0f} MB; another cut, {cut.seconds:.3f} s")


def linkages():
    for linkage, n in (("single", 30_000), ("average", 8000), ("complete", 8000)):
        for X in (mixture(300, 4, 5), mixture(n, 2, 20), mixture(5000, 128, 20)):
            compare(linkage, f"{len(X):,} x {X.shape[1]}", X)

    for side in (16, 300):
        image = np.sin(np.indices((side, side)) * 9 / side).prod(axis=0) + noise(side, side)
        pixels, graph = image.reshape(-1, 1).astype(float), grid_to_graph(side, side)
        contenders = {
            name: lambda module=module, pixels=pixels, graph=graph: heights_of(module, pixels, connectivity=graph)
            for name, module in (("gpuclust", gpuclust), ("scikit-learn", cluster))
        }
        race(f"Ward with connectivity, {side} x {side} pixels", contenders, same_heights)


def heights_of(module, X, **parameters):
    return module.AgglomerativeClustering(compute_distances=True, **parameters).fit(X).distances_


def same_heights(_, theirs, ours):
    error = np.abs(theirs - ours).max() / ours.max()
    return error < 1e-6, f"heights within {error:.0e}"


def compare(linkage, title, X, has_ties=False):
    import fastcluster

    works = {"gpuclust": lambda X: heights_of(gpuclust, X, linkage=linkage)}
    if linkage in ("ward", "single") and X.shape[1] < 100:  # among more features, its matrix form is far quicker
        works["fastcluster, vector"] = lambda X: fastcluster.linkage_vector(X, linkage)[:, 2]
    if len(X) <= MOST_MATRIX_ROWS:
        works["fastcluster"] = lambda X: fastcluster.linkage(X, linkage)[:, 2]
    if len(X) <= MOST_MATRIX_ROWS or linkage == "single":
        works["scikit-learn"] = lambda X: heights_of(cluster, X, linkage=linkage)
    contenders = {name: lambda work=work: work(X) for name, work in works.items()}
    warm_ups = {name: lambda work=work: work(X[:WARM_UP_ROWS]) for name, work in list(works.items())[1:]}

    def same_total(_, theirs, ours):
        """Where merges tie, the trees differ, but Ward's costs still add up to the total sum of squares."""
        return np.isclose(theirs @ theirs, ours @ ours), "the same total cost"

    return race(f"{linkage.title()}, {title}", contenders, same_total if has_ties else same_heights, warm_ups)
