"""Fuzzy c-means, plain and with a guided filter."""

from gpuclust.fuzzy.guided import GuidedFuzzyCMeans
from gpuclust.fuzzy.plain import FuzzyCMeans

__all__ = ["FuzzyCMeans", "GuidedFuzzyCMeans"]
