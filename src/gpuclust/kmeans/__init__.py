"""k-means."""

from gpuclust.kmeans.estimator import KMeans
from gpuclust.kmeans.minibatch import MiniBatchKMeans
from gpuclust.kmeans.seeding import kmeans_plusplus

__all__ = ["KMeans", "MiniBatchKMeans", "kmeans_plusplus"]
