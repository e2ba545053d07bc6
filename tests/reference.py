"""Float64 brute force, and data that is hard on anything else."""

import tracemalloc

import numpy as np
from hypothesis import strategies as st


def squared_distances(A, B):
    A, B = np.asarray(A, float), np.asarray(B, float)
    total = np.zeros((len(A), len(B)))
    for feature in range(A.shape[1]):
        total += (A[:, feature, None] - B[:, feature]) ** 2
    return total


def nearest(X, centers):
    return squared_distances(X, centers).argmin(axis=1)


def blobs(centers, sizes, spread, seed=0):
    rng, centers = np.random.default_rng(seed), np.asarray(centers, float)
    groups = np.repeat(np.arange(len(centers)), sizes)
    rng.shuffle(groups)
    return centers[groups] + spread * rng.standard_normal((len(groups), centers.shape[1])), groups


def same_partition(labels, groups):
    return len(set(zip(labels.tolist(), groups.tolist(), strict=True))) == len(set(labels)) == len(set(groups))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


KINDS = ["plain", "grid", "duplicates", "offset", "two_far_groups", "sentinels", "huge", "tiny", "mixed_scales"]


def awkward_rows(kind, n, d, dtype, seed=0, offset=0, scale=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 3 * rng.standard_normal((5, d))[rng.integers(5, size=n)]
    X = (X + offset) * scale
    is_single = dtype == np.float32
    if kind == "grid":
        X = (rng.integers(3, size=(n, d)) + offset) * scale
    elif kind == "duplicates":
        X = X[rng.integers(min(n, 9), size=n)]
    elif kind == "offset":
        X += 5.4e6 if is_single else 1.79e9
    elif kind == "two_far_groups":
        X[::2] += 1e4 if is_single else 1e12
    elif kind == "sentinels":
        X[rng.random(n) < 0.05] = -9999
        X[rng.random(n) < 0.02, 0] = 1e20
        X[n // 2, -1] = -3e38 if is_single else -1e139
    elif kind in ("huge", "tiny"):
        X *= (1e20 if is_single else 1e130) ** (1 if kind == "huge" else -1)
    elif kind == "mixed_scales":
        X *= 10.0 ** rng.integers(-20, 20, size=(n, 1))
    return X.astype(dtype)


@st.composite
def awkward_matrices(draw, most_rows=400):
    return awkward_rows(
        kind=draw(st.sampled_from(KINDS)),
        n=draw(st.integers(1, most_rows)),
        d=draw(st.sampled_from([1, 2, 3, 7, 8, 15, 16, 17, 33, 70])),
        dtype=draw(st.sampled_from([np.float32, np.float64])),
        seed=draw(st.integers(0, 2**32)),
        offset=draw(st.sampled_from([0, 0, -30, 1e4])),
        scale=draw(st.sampled_from([1, 1, 0.1, 2.0**-9, 300])),
    )


def some_centers(X, k, rng):
    """Rows, repeated rows and midpoints: the centres that make ties."""
    first, second = X[rng.integers(len(X), size=(2, k))].astype(float)
    return np.where(rng.random((k, 1)) < 0.5, first, (first + second) / 2)


def fuzzy_memberships(X, centers, m):
    squared = np.maximum(squared_distances(X, centers), 1e-300)
    shares = (squared.min(axis=1, keepdims=True) / squared) ** (1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True)
