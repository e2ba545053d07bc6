"""DBSCAN."""

from gpuclust.dbscan.estimator import DBSCAN
from gpuclust.dbscan.suggest import suggest_eps

__all__ = ["DBSCAN", "suggest_eps"]
