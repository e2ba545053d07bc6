"""Fast, exact clustering for NumPy and CuPy arrays."""

from gpuclust import backend, plot
from gpuclust._choose_k.result import KChoice
from gpuclust._choose_k.search import choose_k
from gpuclust._density.estimator import DBSCAN
from gpuclust._density.hdbscan import HDBSCAN
from gpuclust._density.suggest_eps import suggest_eps
from gpuclust._fuzzy.guided import GuidedFuzzyCMeans
from gpuclust._fuzzy.plain import FuzzyCMeans
from gpuclust._kmeans.estimator import KMeans
from gpuclust._kmeans.minibatch import MiniBatchKMeans
from gpuclust._kmeans.seeding import kmeans_plusplus
from gpuclust._neighbors import NearestNeighbors
from gpuclust._pca.estimator import PCA
from gpuclust._propagation.estimator import ClusterLabelPropagation
from gpuclust._silhouette import silhouette_samples, silhouette_score

__version__ = "0.1.0"

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "PCA",
    "ClusterLabelPropagation",
    "FuzzyCMeans",
    "GuidedFuzzyCMeans",
    "KChoice",
    "KMeans",
    "MiniBatchKMeans",
    "NearestNeighbors",
    "backend",
    "choose_k",
    "kmeans_plusplus",
    "plot",
    "silhouette_samples",
    "silhouette_score",
    "suggest_eps",
]
