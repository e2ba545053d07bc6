"""Plots of clusterings. They need matplotlib, from the `plot` extra, and take arrays on any device."""

from gpuclust.plot._curves import bic, elbow, k_distance, silhouette
from gpuclust.plot._dendrogram import dendrogram
from gpuclust.plot._description import description
from gpuclust.plot._hierarchy import hierarchy
from gpuclust.plot._planes import clusters, ellipses, memberships, voronoi

__all__ = [
    "bic",
    "clusters",
    "dendrogram",
    "description",
    "elbow",
    "ellipses",
    "hierarchy",
    "k_distance",
    "memberships",
    "silhouette",
    "voronoi",
]
