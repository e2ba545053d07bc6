"""GF-FCM as docs/algorithms/gf-fcm.md states it, in dense float64 with no shortcuts."""

import numpy as np
from reference import fuzzy_memberships, squared_distances


def literal_windows(X, n_neighbors, squared_reach=np.inf):
    squared = squared_distances(X, X)
    near = np.argsort(squared, axis=1, kind="stable")[:, : n_neighbors + 1]
    return [[j for j in near[row] if row in near[j] and squared[row, j] <= squared_reach] for row in range(len(X))]


def literal_exponent(X):
    units = X - X.mean(axis=0)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    share = np.linalg.eigvalsh(units.T @ units / len(X))[-1]
    return max(min(2, (1 + 1 / (1 - 2 * share)) / 2 if share < 0.5 else 2), min(2, 1 + 2 / X.shape[1]))


def literal_filter(X, windows, U, weights, ridges):
    """The a, b equations. Axes are window, cluster, feature."""
    a, b = np.zeros((2, len(X), U.shape[1], X.shape[1]))
    for k, window in enumerate(windows):
        x, u = X[window], U[window]
        covariance = np.mean(u[:, :, None] * x[:, None, :], axis=0) - np.outer(u.mean(axis=0), x.mean(axis=0))
        a[k] = covariance / (x.var(axis=0) + ridges)
        b[k] = u.mean(axis=0)[:, None] - a[k] * x.mean(axis=0)
    return np.array([np.mean(a[window] * X[j] + b[window], axis=0) @ weights for j, window in enumerate(windows)])


def literal_averaged(X, n_neighbors, rounds):
    """For rows that are all in reach of their neighbours."""
    n = len(X)
    near = np.argsort(squared_distances(X, X), axis=1, kind="stable")[:, : n_neighbors + 1]
    links = np.zeros((n, n))
    for row in range(n):
        incoming = [other for rank in near.T for other in np.flatnonzero(rank == row)]
        np.add.at(links[row], [*near[row], *incoming[: 2 * (n_neighbors + 1)]], 1)
    return np.linalg.matrix_power(links / links.sum(axis=1)[:, None], rounds) @ X


def literal_features(kernel, y, k, chosen):
    """For "rbf", every row is a landmark. For "diffusion", y is in the landmarks' units."""
    if kernel == "rbf":
        e, Q = np.linalg.eigh(similar := np.exp(-squared_distances(y, y) / y.var(axis=0).sum()))
        return similar @ Q[:, e > 1e-6 * e.max()] / np.sqrt(e[e > 1e-6 * e.max()])
    t = squared_distances(y, chosen["landmarks"])
    second, ranked = np.sort(t, axis=1)[:, [1, chosen["rank"][0]]].T[:, :, None]
    z = np.exp(-np.clip((t - second) / (0.25 * (ranked - second) + 1e-12), 0, 60))
    z /= z.sum(axis=1, keepdims=True)
    B = z / np.sqrt(z.sum(axis=0))
    features = B @ np.linalg.eigh(B.T @ B)[1][:, -k:]
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def literal_fit(X, groups, weighted, kernel, passes, chosen, steps=150):
    """Memberships, weights, m and passes, started from the planted groups and run to a fixed point.

    `chosen` holds the diffusion kernel's landmarks, scales and rank, which come from a random search.
    """
    (n, d), k, variances = X.shape, groups.max() + 1, X.var(axis=0)
    is_averaged = passes != 0 and not weighted and not kernel
    points = literal_averaged(X, min(10, n // (4 * k)), 4) if is_averaged else X
    m, weights, U = min(2, 1 + 2 / d) if kernel else literal_exponent(points), np.full(d, 1 / d), np.eye(k)[groups]

    def centers(F, U):
        return (U**m).T @ F / (U**m).sum(axis=0)[:, None]

    for _ in range(steps * weighted):
        V = centers(X, U)
        weights = np.exp(-np.einsum("ji,jif->f", U**m, (X[:, None] - V) ** 2) / (n * variances) / 0.5)
        weights /= weights.sum()
        U = fuzzy_memberships(X * np.sqrt(weights), V * np.sqrt(weights), m)
    F = points * np.sqrt(weights)
    if kernel:
        F = literal_features(kernel, F if kernel == "rbf" else (X - chosen["origin"]) * chosen["scales"], k, chosen)
        S = np.cov(F.T)
        m = min(m, 1 + np.sum(S * S) / np.trace(S) ** 2) if kernel == "rbf" else min(2, 1 + 2 / k)
    for _ in range(steps):
        U = fuzzy_memberships(F, centers(F, U), m)

    reach = 9 * np.sum(U**m * squared_distances(X, centers(X, U))) / np.sum(U**m)
    W = literal_filter(X, literal_windows(X, 10, reach), np.eye(n), weights, 0.01 * variances)
    if passes == "auto":
        kept = [
            p for p in range(1, 31) if (np.linalg.matrix_power(W, p) @ U).var(axis=0).sum() >= 0.6 * U.var(axis=0).sum()
        ]
        passes = max(kept, default=1)
    W = np.linalg.matrix_power(W, passes)
    for _ in range(steps):
        U = np.maximum(W @ fuzzy_memberships(F, centers(F, U), m), 0)
        U /= U.sum(axis=1, keepdims=True)
    return U, weights, m, passes
