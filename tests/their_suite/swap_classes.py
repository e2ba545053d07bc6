"""A pytest plugin that runs scikit-learn's installed tests on gpuclust's classes: `make their-suite`.

A test that is listed in expected_failures.toml must fail, and any other must pass.
"""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import gpuclust

REPLACED = {
    "sklearn.cluster": ("KMeans", "MiniBatchKMeans", "kmeans_plusplus", "DBSCAN", "HDBSCAN", "AgglomerativeClustering"),
    "sklearn.decomposition": ("PCA",),
    "sklearn.mixture": ("GaussianMixture",),
    "sklearn.metrics.cluster": (
        "calinski_harabasz_score",
        "davies_bouldin_score",
        "silhouette_samples",
        "silhouette_score",
    ),
}


def pytest_configure():
    for module, names in REPLACED.items():
        for name in names:
            setattr(import_module(module), name, getattr(gpuclust, name))


def pytest_collection_modifyitems(items):
    for group in tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text())["failure"]:
        for pattern in group["tests"]:
            matches = re.compile(re.escape(pattern).replace(r"\*", ".*") + r"(\[.*)?").fullmatch
            for item in items:
                if matches(item.name):
                    item.add_marker(pytest.mark.xfail(reason=group["reason"], strict=True))
