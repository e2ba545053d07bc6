"""Fast, exact clustering for NumPy and CuPy arrays."""

from gpuclust import backend, plot
from gpuclust.choice import KChoice
from gpuclust.dbscan import DBSCAN, suggest_eps
from gpuclust.fuzzy import FuzzyCMeans, GuidedFuzzyCMeans
from gpuclust.kmeans import KMeans, MiniBatchKMeans, kmeans_plusplus
from gpuclust.pca import PCA
from gpuclust.propagation import ClusterLabelPropagation
from gpuclust.selection import choose_k
from gpuclust.silhouette import silhouette_samples, silhouette_score

__version__ = "0.1.0"

__all__ = [
    "DBSCAN",
    "PCA",
    "ClusterLabelPropagation",
    "FuzzyCMeans",
    "GuidedFuzzyCMeans",
    "KChoice",
    "KMeans",
    "MiniBatchKMeans",
    "backend",
    "choose_k",
    "kmeans_plusplus",
    "plot",
    "silhouette_samples",
    "silhouette_score",
    "suggest_eps",
]
