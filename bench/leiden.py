"""Leiden on the CPU: its time beside EVoC's, and how well each finds the groups."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import topics
from gpuclust._algorithms.leiden import cells
from gpuclust._ops.shared.points import Points

SIZES = [10_000, 30_000, 100_000, 200_000]
N_NEIGHBORS = 30
CHECKED_ROWS = 500  # whose true neighbours are found, for the recall


def leiden(files=()):
    """Each of `files` is an .npz with embeddings `X` and their classes `y`, and replaces the made inputs."""
    for name in files:
        with np.load(name) as stored:
            compare(name, stored["X"], stored["y"])
    for n_rows in () if files else SIZES:
        compare(f"{n_rows:,} x 384", *topics(n_rows, 384, 100))


def compare(title, X, classes):
    import evoc

    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)

    def ours(rows=X):
        return gpuclust.Leiden(metric="cosine", random_state=0).fit_predict(rows)

    def theirs(rows=X):
        return evoc.EVoC().fit_predict(rows)  # a seed would hold it to one thread

    def quality(_, labels, __):
        return True, f"{labels.max() + 1} clusters, ARI {adjusted_rand_score(classes, without_noise(X, labels)):.3f}"

    warm_ups = {"gpuclust": lambda: ours(X[:20_000]), "EVoC": lambda: theirs(X[:5000])}
    runs = race(f"Leiden, {title}", {"gpuclust": ours, "EVoC": theirs}, quality, warm_ups)
    target("lead", lead(runs), at_least=2)
    if cells.is_worth_cells(Points(X), N_NEIGHBORS):
        print(f"  the graph has {recall(X):.1%} of the true neighbours")


def without_noise(X, labels):
    """Give each noise row the label of its nearest row that has one."""
    is_clustered = labels >= 0
    if is_clustered.all() or not is_clustered.any():
        return labels
    nearest = gpuclust.NearestNeighbors(n_neighbors=1).fit(X[is_clustered]).kneighbors(X, return_distance=False)
    return labels[is_clustered][nearest[:, 0]]


def recall(X):
    checked = np.random.default_rng(0).choice(len(X), CHECKED_ROWS, replace=False)
    found = cells.nearest_in_cells(Points(X), N_NEIGHBORS + 1, np.random.default_rng(0))[1][checked]
    true = gpuclust.NearestNeighbors(n_neighbors=N_NEIGHBORS + 1).fit(X).kneighbors(X[checked], return_distance=False)
    return np.mean([np.isin(wanted[1:], got).mean() for wanted, got in zip(true, found, strict=True)])
