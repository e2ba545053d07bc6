"""The benchmark's inputs."""

import numpy as np

import gpuclust

KMEANS = [(2_000_000, 3, 64), (1_000_000, 32, 100), (200_000, 128, 1024), (50_000, 768, 256)]  # rows, features, k
KMEANS_NOISE = (200_000, 64, 256)
KMEANS_ITERATIONS = 20
DBSCAN = [(1_000_000, 2, 6, 0.0388), (500_000, 3, 6, 0.2175), (200_000, 8, 2, 0.934), (50_000, 64, 2, 2.4)]
DBSCAN_GROUPS, MIN_SAMPLES = 50, 10  # on mixture(rows, features, DBSCAN_GROUPS, spread), with the last number as eps
HDBSCAN = [
    (500_000, 2, 6, 1),
    (200_000, 5, 3, 1),
    (50_000, 16, 2, 2),
    (12_000, 384, 0.4, 8),
]  # the last is the lead to reach
FUZZY, FUZZY_ITERATIONS = (200_000, 16, 10), 20  # rows, features, groups
GUIDED = (50_000, 32, 10)  # rows, features, groups
SILHOUETTE = (30_000, 32, 10)  # rows, features, groups
NEIGHBORS = [
    (500_000, 2, 10),
    (50_000, 8, 10),
    (50_000, 32, 10),
    (20_000, 128, 10),
    (10_000, 1024, 10),
]  # rows, features, groups


def mixture(n, d, groups, spread=1.0, seed=0, xp=np):
    """Overlapping Gaussian groups whose variance decays along rotated axes, as embeddings' does. `xp` may be CuPy."""
    rng = xp.random.default_rng(seed)
    means = rng.standard_normal((groups, d)).astype(np.float32) * spread
    X = 0.6 * rng.standard_normal((n, d), dtype=np.float32)
    X += means[rng.integers(0, groups, size=n)]
    X /= xp.sqrt(1 + xp.arange(d, dtype=np.float32) / 4)
    rotation = np.linalg.qr(gpuclust.backend.to_device(rng.standard_normal((d, d)), "cpu"))[0]
    return X @ xp.asarray(rotation, np.float32)


def topics(n, d, groups, seed=0):
    """Return rows like the embeddings of texts, and their groups, which are uneven in size and made of subgroups."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.sqrt(1 + np.arange(groups))
    labels = rng.choice(groups, n, p=shares / shares.sum())
    means = 0.65 * rng.standard_normal((groups, 1, d)) + 0.3 * rng.standard_normal((groups, 8, d))
    X = rng.standard_normal((n, d), dtype=np.float32)
    X += means.astype(np.float32)[labels, rng.integers(8, size=n)]
    X /= np.sqrt(1 + np.arange(d, dtype=np.float32) / 4)
    return X @ np.linalg.qr(rng.standard_normal((d, d)))[0].astype(np.float32), labels


def noise(n, d, xp=np):
    return xp.random.default_rng(0).random((n, d), dtype=np.float32)


def spoiled(X):
    draw = np.random.default_rng(1).random((len(X), 1))
    return {
        "1% of rows at -9999": np.where(draw < 0.01, -9999, X),
        "half shifted by 1000": np.where(draw < 0.5, X + 1000, X),
    }


def random_start(X, k):
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def blobs(centers, sizes, shuffle=True):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(centers)), sizes)
    if shuffle:
        rng.shuffle(groups)
    return np.asarray(centers, float)[groups] + rng.standard_normal((len(groups), len(centers[0]))), groups


def tilted_mixture(n_rows, n_features, n_groups, separation, seed=0):
    """Gaussians of unequal sizes, each stretched and tilted its own way. `separation` is the spread of their means."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.full(n_groups, 4.0)))
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    for group in range(n_groups):
        axes = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
        stretches = np.exp(rng.normal(0, 0.5, (n_features, 1)))
        X[groups == group] = X[groups == group] @ (stretches * axes) + rng.normal(0, separation, n_features)
    return X
