"""Minka's choice of the number of components ("Automatic choice of dimensionality for PCA", NIPS 2000)."""

import numpy as np
from scipy.special import gammaln

from gpuclust._runtime.arrays import HostArray

LEAST = np.finfo(np.float64).eps  # of the largest variance; stands in for 0


def likeliest_count(variances: HostArray, n: float) -> int:
    """From 1 to d - 1, by the Laplace approximation to the evidence. `variances` are all d, largest first."""
    d, usable = len(variances), min(len(variances) - 1, int(np.count_nonzero(variances)))
    if usable <= 1:
        return 1
    values = np.maximum(variances / variances[0], LEAST)
    k, logs = np.arange(1, usable + 1), np.log(values)
    noise = np.cumsum(values[::-1])[::-1][k] / (d - k)

    def log_sum(gaps: HostArray) -> float:
        return float(np.log(np.maximum(gaps, LEAST)).sum())

    among = np.cumsum([log_sum(values[i] - values[i + 1 :]) + log_sum(1 / values[i] - 1 / values[:i]) for i in k - 1])
    to_noise = (d - k) * np.array([log_sum(1 / noise[i - 1] - 1 / values[:i]) for i in k])
    n_angles = d * k - k * (k + 1) / 2
    prior = np.cumsum(gammaln((d - k + 1) / 2) - np.log(np.pi) * (d - k + 1) / 2) - k * np.log(2)
    fit = -n / 2 * (np.cumsum(logs)[:usable] + (d - k) * np.log(noise))
    volume = (n_angles + k) / 2 * np.log(2 * np.pi / n) - (among + to_noise) / 2
    return int(k[np.argmax(prior + fit + volume)])
