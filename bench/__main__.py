"""`python -m bench [suite ...]` runs the named suites, or all that need no GPU. It fails if answers disagree."""

import argparse
import sys
from functools import partial

from bench import (
    agglomerative,
    blas,
    choose_k,
    explain,
    fuzzy,
    leiden,
    measure,
    mixture,
    neighbors,
    pca,
    silhouette,
    sparse,
)
from bench.density import dbscan, hdbscan
from bench.everyday.suite import GROUPS, everyday
from bench.gpu import suite as gpu
from bench.gpu.model import gpu_model
from bench.kmeans import indexes, large, limits, lloyd, optimum

CPU_SUITES = {
    "everyday": everyday,
    "lloyd": lloyd.lloyd,
    "spoiled": lloyd.spoiled_inputs,
    "scaling": lloyd.scaling,
    "seeding": lloyd.seeding,
    "indexes": indexes.indexes,
    "optimum": optimum.default_fits,
    "size-limits": limits.size_limits,
    "mini-batch": optimum.mini_batch,
    "memmap": large.memmap,
    "dask": large.on_dask,
    "streamed": large.default_fits,
    "dbscan": dbscan.fits,
    "dbscan-extremes": dbscan.extremes,
    "dbscan-wide": dbscan.wide,
    "hdbscan": hdbscan.fits,
    "leiden": leiden.leiden,
    "ward": agglomerative.ward,
    "linkages": agglomerative.linkages,
    "neighbors": neighbors.neighbors,
    "fuzzy": fuzzy.plain,
    "fuzzy-fits": fuzzy.default_fits,
    "guided": fuzzy.guided,
    "images": fuzzy.images,
    "accuracy": fuzzy.accuracy,
    "mixture": mixture.iterations,
    "mixture-fits": mixture.default_fits,
    "silhouette": silhouette.silhouette,
    "choose-k": choose_k.choose_k,
    "explain": explain.explain,
    "pca": pca.pca,
    "sparse": sparse.sparse,
    "other-metrics": sparse.other_metrics,
    "start-up": lloyd.start_up,
}
SUITES = CPU_SUITES | {"gpu": gpu.everything, "gpu-model": gpu_model}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(CPU_SUITES))
    parser.add_argument("--seed", type=int, default=0, help="draws the everyday suite's shapes")
    parser.add_argument("--count", type=int, default=12, help="how many shapes it draws")
    parser.add_argument("--files", nargs="+", default=(), help="inputs to use instead: .npy files, folders or .npz")
    parser.add_argument("--calls", nargs="+", default=GROUPS, choices=GROUPS, help="which of its calls to time")
    options = parser.parse_args()
    names = options.suites
    SUITES["everyday"] = partial(everyday, options.seed, options.count, options.files, options.calls)
    SUITES["sparse"] = partial(sparse.sparse, options.files)
    SUITES["ward"] = partial(agglomerative.ward, options.files)
    SUITES["leiden"] = partial(leiden.leiden, options.files)
    SUITES["fuzzy-fits"] = partial(fuzzy.default_fits, options.files)
    SUITES["gpu"] = partial(gpu.everything, options.files)
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No suite {', '.join(unknown)}. Choose from {', '.join(SUITES)}.")
    if set(names) & set(CPU_SUITES):
        blas.use_best_kernels()
    measure.print_machine(
        [
            "numpy",
            "numba",
            "scikit-learn",
            "scikit-learn-intelex",
            "faiss-cpu",
            "superkmeans",
            "dbscan",
            "evoc",
            "fastcluster",
            "k-means-constrained",
            "scikit-fuzzy",
            "scikit-image",
            "dask",
        ]
    )
    for name in names:
        SUITES[name]()
    if measure.disagreements:
        sys.exit("\n".join(["Answers disagree:", *measure.disagreements]))
