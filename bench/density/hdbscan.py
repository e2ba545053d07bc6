"""HDBSCAN on the CPU. quitefastmst makes only the spanning tree."""

from functools import partial

from sklearn.metrics import adjusted_rand_score

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import DBSCAN_GROUPS, HDBSCAN, MIN_SAMPLES, mixture

MOST_TREE_FEATURES = 16  # fast_hdbscan takes minutes on more


def fits():
    import fast_hdbscan
    import quitefastmst

    def compare(name, theirs, ours):
        if name == "quitefastmst":
            return abs(theirs[0].sum() / ours._edges[0].sum() - 1) < 1e-4, "the same length"
        agreement = adjusted_rand_score(theirs.labels_, ours.labels_)
        return True, f"ARI {agreement:.3f}, {theirs.labels_.max() + 1} clusters"

    for n, d, spread, goal in HDBSCAN:
        X = mixture(n, d, DBSCAN_GROUPS, spread)
        works = {
            "gpuclust": lambda rows: gpuclust.HDBSCAN(MIN_SAMPLES).fit(rows),
            "quitefastmst": lambda rows: quitefastmst.mst_euclid(
                rows, M=MIN_SAMPLES - 1
            ),  # it doesn't count the row itself
        }
        if d <= MOST_TREE_FEATURES:
            works["fast_hdbscan"] = lambda rows: fast_hdbscan.HDBSCAN(
                min_cluster_size=MIN_SAMPLES, min_samples=MIN_SAMPLES - 1
            ).fit(rows)
        contenders, warm_ups = ({name: partial(work, rows) for name, work in works.items()} for rows in (X, X[:3000]))
        runs = race(f"HDBSCAN {n:,} x {d}", contenders, compare, warm_ups)
        target("lead of our whole fit over that tree", lead(runs, "quitefastmst"), at_least=goal)
