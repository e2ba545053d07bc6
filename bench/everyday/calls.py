"""Each call as a function of a library: gpuclust, or the module of scikit-learn that has the same names."""

from functools import partial

import numpy as np
import sklearn.cluster

import gpuclust

LIBRARIES = gpuclust, sklearn.cluster
BATCH_ROWS, BATCHES = 1000, 100
MOST_MINI_BATCH_ROWS = 1_000_000  # scikit-learn's fit takes minutes on more


def stream(library, batches, k):
    model = library.MiniBatchKMeans(k, random_state=0)
    for batch in batches:
        model.partial_fit(batch)
    return model


def fitted(estimator, X, k, seed):
    return estimator(k, random_state=seed).fit(X)


def fits(X, k):
    """Pairs of calls that take a seed and return a model."""
    for name in ("KMeans", "MiniBatchKMeans") if len(X) <= MOST_MINI_BATCH_ROWS else ("KMeans",):
        yield f"{name}.fit", [partial(fitted, getattr(library, name), X, k) for library in LIBRARIES]
    size = max(k, min(BATCH_ROWS, len(X) // 5))
    batches = [X[start : start + size] for start in range(0, min(len(X), BATCHES * size), size)]
    yield (
        f"partial_fit x {len(batches)}",
        [lambda _, library=library: stream(library, batches, k) for library in LIBRARIES],
    )


def others(X, k, models):
    """Pairs of calls that take nothing. `models` are the two libraries' fits."""
    for n_rows in sorted({1, min(1000, len(X)), len(X)}):
        rows = X[:n_rows]
        yield f"predict {n_rows:,}", [partial(model.predict, rows) for model in models]
        if n_rows * k <= 5e7:
            yield f"transform {n_rows:,}", [partial(model.transform, rows) for model in models]
    yield "score", [partial(model.score, X) for model in models]
    floats = np.asarray(X, np.result_type(np.asarray(X[:1]), np.float32))  # scikit-learn's takes no integers
    yield "kmeans_plusplus", [partial(library.kmeans_plusplus, floats, k, random_state=0) for library in LIBRARIES]
