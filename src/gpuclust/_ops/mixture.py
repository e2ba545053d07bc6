"""The contract for the passes of a Gaussian mixture: sharing rows among the components, and summing them by share.

A row's *score* for a component is the logarithm of the component's weight times its density at the row. Its
*responsibilities* are the exponentials of its scores, scaled to sum to 1. All arithmetic is float64, on differences
from each component's own mean, so an offset in the data costs no digits. Components and sums are small, and stay on the
host.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpuclust._ops.paths import kernels_by_size
from gpuclust._runtime.arrays import Array, HostArray

NEGLIGIBLE_SCORE = 40.0  # a score this far under a row's best has a responsibility below float64's rounding, so gets 0
MOST_MAHALANOBIS = 1e300  # squared; larger ones are cut to this, so that a row far from every component has scores
USUAL_PASSES = 64  # over the same rows in a fit, counting all starts; it only steers the choice of path


class Components(NamedTuple):
    """k Gaussians and their weights. A row's score is `offset - |(x - mean) @ factor|² / 2`."""

    means: HostArray  # (k, d)
    factors: HostArray  # (k, d, d) upper triangular matrices, or (k, d) diagonals; each is the root of a precision
    offsets: HostArray  # (k,) the score at the mean

    @property
    def is_diagonal(self) -> bool:
        return self.factors.ndim == 2


class MixtureSums(NamedTuple):
    """Sums over the rows, with r = weight * responsibility and z = x - mean, for each component."""

    masses: HostArray  # (k,) sum of r
    sums: HostArray  # (k, d) sum of r z
    products: HostArray  # (k, d, d) sum of r z zᵀ, or (k, d) diagonals if the factors are diagonal
    log_likelihood: float  # sum of weight * the logarithm of the mixture's density

    def combined_with(self, other: "MixtureSums") -> "MixtureSums":
        """Return the sums over both sets of rows, which must have been made with the same components."""
        return MixtureSums(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]


class Posterior(NamedTuple):
    """What a mixture says of each row, on the device of X."""

    labels: Array  # (n,) int32, the component with the best score; ties go to the lowest
    log_densities: Array  # (n,) float64
    responsibilities: Array  # (n, k) in the dtype of X, or None if they were not asked for


class Kernels(Protocol):
    """What each path's `mixture` module must define. The functions below state the contracts."""

    def mixture_sums(self, X: Array, weights: Array | None, components: Components, is_hard: bool) -> MixtureSums: ...

    def posterior(self, X: Array, components: Components, with_responsibilities: bool) -> Posterior: ...


def mixture_sums(X: Array, weights: Array | None, components: Components, is_hard: bool = False) -> MixtureSums:
    """Return the sums from which a step of expectation-maximisation makes the next components.

    With `is_hard`, each row goes wholly to the component with its best score, or evenly to those that tie for it.
    """
    return _kernels(X, components, USUAL_PASSES).mixture_sums(X, weights, components, is_hard)


def posterior(X: Array, components: Components, with_responsibilities: bool = False) -> Posterior:
    """Return each row's most likely component and log density, and on request its responsibilities."""
    return _kernels(X, components, USUAL_PASSES).posterior(X, components, with_responsibilities)


def from_lower_triangles(matrices: HostArray) -> HostArray:
    """Return a stack of symmetric matrices, of which a kernel has filled only the lower triangles."""
    return np.where(np.tri(matrices.shape[1], dtype=bool), matrices, matrices.transpose(0, 2, 1))


def _kernels(X: Array, components: Components, passes: int) -> Kernels:
    k, d = components.means.shape
    return kernels_by_size("mixture", X, k if components.is_diagonal else k * (1 + d // 8), passes)
