"""k-means."""

from gpuclust.kmeans.estimator import KMeans
from gpuclust.kmeans.seeding import kmeans_plusplus

__all__ = ["KMeans", "kmeans_plusplus"]
