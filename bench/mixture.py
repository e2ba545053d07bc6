"""Gaussian mixtures beside scikit-learn's: one iteration, and the whole default fit."""

import warnings
from functools import partial

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import mixture, tilted_mixture

ITERATIONS = 10
# The rows, features and components, the covariance type, and the lead that one iteration should have.
SHAPES = [
    (1_000_000, 2, 10, "full", 10),
    (200_000, 16, 20, "full", 6),
    (30_000, 64, 20, "full", 4),
    (100_000, 128, 64, "diag", 2),
]
SMALL_SHAPES = [(300, 4, 3, "full"), (3000, 2, 8, "full"), (5000, 16, 10, "full"), (20_000, 8, 10, "tied")]
LIBRARIES = {"gpuclust": gpuclust, "scikit-learn": sklearn.mixture}


def iterations():
    """Both libraries run the same iterations from the same start, on groups that lie apart and on ones that overlap."""
    warnings.simplefilter("ignore", ConvergenceWarning)

    def compare(_, theirs, ours):
        return abs(theirs - ours) < 1e-2, f"mean log-likelihood {theirs:.4f}"

    for n, d, k, covariance_type, goal in SHAPES:
        for kind, X in ("apart", mixture(n, d, k)), ("overlapping", tilted_mixture(n, d, k, separation=1 / d**0.5)):
            precision = np.ones(d, X.dtype) if covariance_type == "diag" else np.eye(d, dtype=X.dtype)
            start = {
                "weights_init": np.full(k, 1 / k, X.dtype),
                "reg_covar": 1e-3,  # which float32 can resolve
                "means_init": X[:: n // k][:k],
                "precisions_init": np.array([precision / X.var(axis=0).mean()] * k),
            }

            def fit(library, max_iter=ITERATIONS, X=X, k=k, start=start, covariance_type=covariance_type):
                model = library.GaussianMixture(k, covariance_type=covariance_type, max_iter=max_iter, tol=0, **start)
                model.fit_predict(X)  # scikit-learn's fit labels the rows too
                return model.lower_bound_

            contenders = {name: partial(fit, library) for name, library in LIBRARIES.items()}
            warm_ups = {name: partial(work, 1) for name, work in contenders.items()}
            title = f"{ITERATIONS} iterations, {n:,} x {d}, k={k}, {covariance_type}, {kind}"
            target("lead", lead(race(title, contenders, compare, warm_ups)), at_least=goal)


def default_fits():
    """Our one default fit, beside the mean time of five of scikit-learn's, and the best of their likelihoods."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    for n, d, k, covariance_type, *_ in SMALL_SHAPES + SHAPES:
        X = tilted_mixture(n, d, k, separation=6 / d**0.5)

        def best_of(library, n_init, rows=X, k=k, covariance_type=covariance_type):
            return library.GaussianMixture(k, covariance_type=covariance_type, n_init=n_init, random_state=0).fit(rows)

        def compare(_, model, __, X=X):
            return True, f"mean log-likelihood {model.score(X):.4f}"

        contenders = {
            "gpuclust": partial(best_of, gpuclust, 1),
            "five of scikit-learn": partial(best_of, sklearn.mixture, 5),
        }
        warm_ups = {"five of scikit-learn": partial(best_of, sklearn.mixture, 1, X[:3000])}
        runs = race(f"Default fit, {n:,} x {d}, k={k}, {covariance_type}", contenders, compare, warm_ups)
        target("lead over one start", lead(runs) / 5, at_least=1)
