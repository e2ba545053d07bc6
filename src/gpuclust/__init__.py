"""Fast, exact clustering for NumPy and CuPy arrays."""

from gpuclust import backend
from gpuclust.kmeans import KMeans, kmeans_plusplus

__version__ = "0.1.0"

__all__ = ["KMeans", "backend", "kmeans_plusplus"]
