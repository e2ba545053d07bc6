"""Fast, exact clustering for NumPy and CuPy arrays."""

from gpuclust import backend
from gpuclust.dbscan import DBSCAN, suggest_eps
from gpuclust.fuzzy import FuzzyCMeans, GuidedFuzzyCMeans
from gpuclust.kmeans import KMeans, kmeans_plusplus

__version__ = "0.1.0"

__all__ = ["DBSCAN", "FuzzyCMeans", "GuidedFuzzyCMeans", "KMeans", "backend", "kmeans_plusplus", "suggest_eps"]
