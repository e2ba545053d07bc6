"""Minka's choice of the number of components ("Automatic choice of dimensionality for PCA", NIPS 2000)."""

import numpy as np
from scipy.special import gammaln

from gpuclust._runtime.arrays import HostArray

LEAST = np.finfo(np.float64).eps  # relative to the largest variance; stands in for 0 under a logarithm


def likeliest_count(variances: HostArray, n: float) -> int:
    """Return the number of components that has the greatest evidence, by Laplace's approximation.

    `variances` are those of all d components, largest first, and `n` is the number of rows. The result is at least 1,
    and less than d if d is more than 1. Terms that are the same for every count are left out.
    """
    d = len(variances)
    most = min(d - 1, int(np.count_nonzero(variances)))
    if most <= 1:
        return 1
    values = np.maximum(variances / variances[0], LEAST)
    k = np.arange(1, most + 1)  # each array below has an item for each of these counts
    noise = np.cumsum(values[::-1])[::-1][k] / (d - k)  # the mean of the variances that are left out

    log_prior = np.cumsum(gammaln((d - k + 1) / 2) - np.log(np.pi) * (d - k + 1) / 2) - k * np.log(2)
    log_likelihood = -n / 2 * (np.cumsum(np.log(values))[:most] + (d - k) * np.log(noise))

    # The width of the posterior's peak comes from the Hessian's determinant, a product over pairs of components.
    among = np.cumsum([_log_sum(values[i] - values[i + 1 :]) + _log_sum(1 / values[i] - 1 / values[:i]) for i in k - 1])
    to_noise = (d - k) * np.array([_log_sum(1 / noise[i - 1] - 1 / values[:i]) for i in k])
    n_angles = d * k - k * (k + 1) / 2  # the free parameters of k orthonormal vectors
    log_volume = (n_angles + k) / 2 * np.log(2 * np.pi / n) - (among + to_noise) / 2
    return int(k[np.argmax(log_prior + log_likelihood + log_volume)])


def _log_sum(gaps: HostArray) -> float:
    """Return the sum of the logarithms of the gaps, with each gap raised to at least `LEAST`."""
    return float(np.log(np.maximum(gaps, LEAST)).sum())
