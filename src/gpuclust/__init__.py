"""Fast, exact clustering for NumPy and CuPy arrays."""

from gpuclust import backend, plot
from gpuclust._algorithms.agglomerative.estimator import AgglomerativeClustering
from gpuclust._algorithms.choose_k.result import KChoice
from gpuclust._algorithms.choose_k.search import choose_k
from gpuclust._algorithms.density.estimator import DBSCAN
from gpuclust._algorithms.density.hdbscan import HDBSCAN
from gpuclust._algorithms.density.suggest_eps import suggest_eps
from gpuclust._algorithms.describe.result import Description
from gpuclust._algorithms.describe.summary import describe
from gpuclust._algorithms.dispersion import calinski_harabasz_score, davies_bouldin_score
from gpuclust._algorithms.fuzzy.guided import GuidedFuzzyCMeans
from gpuclust._algorithms.fuzzy.plain import FuzzyCMeans
from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.kmeans.minibatch import MiniBatchKMeans
from gpuclust._algorithms.kmeans.seeding import kmeans_plusplus
from gpuclust._algorithms.leiden.estimator import Leiden
from gpuclust._algorithms.mixture.estimator import GaussianMixture
from gpuclust._algorithms.neighbors import NearestNeighbors
from gpuclust._algorithms.pca.estimator import PCA
from gpuclust._algorithms.propagation.estimator import ClusterLabelPropagation
from gpuclust._algorithms.silhouette import silhouette_samples, silhouette_score

__version__ = "0.3.0"

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "PCA",
    "AgglomerativeClustering",
    "ClusterLabelPropagation",
    "Description",
    "FuzzyCMeans",
    "GaussianMixture",
    "GuidedFuzzyCMeans",
    "KChoice",
    "KMeans",
    "Leiden",
    "MiniBatchKMeans",
    "NearestNeighbors",
    "backend",
    "calinski_harabasz_score",
    "choose_k",
    "davies_bouldin_score",
    "describe",
    "kmeans_plusplus",
    "plot",
    "silhouette_samples",
    "silhouette_score",
    "suggest_eps",
]
