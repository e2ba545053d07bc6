"""`python -m bench [suite ...]` runs the named suites, or all that need no GPU. It fails if answers disagree."""

import sys

from bench import choose_k, fuzzy, measure, pca, silhouette
from bench.density import dbscan
from bench.gpu import suite as gpu
from bench.kmeans import large, lloyd, optimum

CPU_SUITES = {
    "lloyd": lloyd.lloyd,
    "spoiled": lloyd.spoiled_inputs,
    "scaling": lloyd.scaling,
    "seeding": lloyd.seeding,
    "optimum": optimum.default_fits,
    "mini-batch": optimum.mini_batch,
    "memmap": large.memmap,
    "dask": large.on_dask,
    "dbscan": dbscan.fits,
    "dbscan-extremes": dbscan.extremes,
    "neighbors": dbscan.neighbors,
    "fuzzy": fuzzy.plain,
    "guided": fuzzy.guided,
    "accuracy": fuzzy.accuracy,
    "silhouette": silhouette.silhouette,
    "choose-k": choose_k.choose_k,
    "pca": pca.pca,
    "start-up": lloyd.start_up,
}
SUITES = CPU_SUITES | {"gpu": gpu.everything}

if __name__ == "__main__":
    names = sys.argv[1:] or list(CPU_SUITES)
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No suite {', '.join(unknown)}. Choose from {', '.join(SUITES)}.")
    measure.print_machine(
        [
            "numpy",
            "numba",
            "scikit-learn",
            "scikit-learn-intelex",
            "faiss-cpu",
            "superkmeans",
            "dbscan",
            "scikit-fuzzy",
            "dask",
        ]
    )
    for name in names:
        SUITES[name]()
    if measure.disagreements:
        sys.exit("\n".join(["Answers disagree:", *measure.disagreements]))
