"""Expectation-maximisation for a Gaussian mixture (Dempster, Laird and Rubin, 1977).

Each iteration is one pass over the rows. The *expectation* shares each row among the components and sums the shares,
and the *maximisation* turns those sums into the next components. No responsibility outlives its tile of rows.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuclust._algorithms.acceleration import Run, Step, iterate
from gpuclust._algorithms.mixture.gaussians import CovarianceType, Mixture, diagonals
from gpuclust._algorithms.mixture.ridge import Ridge
from gpuclust._data.dataset import Block, Dataset
from gpuclust._ops.mixture import Components, MixtureSums, Posterior, mixture_sums, posterior
from gpuclust._runtime.arrays import Array, HostArray, placed_like

LEAST_SHARE = 1e-15  # of the total weight, for a component; at 0 it could never win a row again
LEAST_SHRINKING = 0.25  # of a plain step's variances, that a jump may leave; lower ones head for a collapse


class CollapsedComponentError(ValueError):
    """A component's covariance has no inverse."""

    def __str__(self) -> str:
        return (
            "A component's covariance has no inverse, because its samples are too few or lie in a plane. Use "
            "reg_covar='auto', or fewer components."
        )


@dataclass(frozen=True)
class Model:
    """The checked parameters that say which mixtures may be fitted."""

    k: int
    covariance_type: CovarianceType
    ridge: Ridge

    def run(
        self,
        rows: Dataset,
        start: Mixture,
        max_iter: int,
        tol: float,
        is_accelerated: bool,
        earlier_cost: float = math.inf,
        to_beat: float = math.inf,
    ) -> Run[Mixture]:
        """Iterate until the *cost*, which is minus the mean log-likelihood, changes by less than `tol`.

        `earlier_cost` is that of the iteration before the start, if there was one. The run also ends once its gains
        are too small to bring the cost under `to_beat`.
        """

        def update(mixture: Mixture) -> Step[Mixture]:
            sums = expectation(rows, mixture.components)
            return Step(self.maximisation(sums, mixture.means), cost=-sums.log_likelihood / rows.total_weight)

        def has_converged(step: Step[Mixture], earlier: Step[Mixture] | None) -> bool:
            return abs((earlier.cost if earlier else earlier_cost) - step.cost) < tol

        coordinates = _StandardUnits(start) if is_accelerated else None
        return iterate(update, start, max_iter, has_converged, coordinates, "Gaussian mixture", to_beat)

    def maximisation(self, sums: MixtureSums, means: HostArray) -> Mixture:
        """Return the most likely mixture for sums that were measured from these means.

        A component with no rows keeps its mean, and its covariance is the ridge alone.
        """
        masses = np.where(sums.masses > 0, sums.masses, 1.0)[:, None]
        moves = sums.sums / masses
        if self.covariance_type.is_diagonal:
            covariances = sums.products / masses - moves * moves
        else:
            covariances = sums.products / masses[:, None] - moves[:, :, None] * moves[:, None, :]
            covariances = (covariances + covariances.transpose(0, 2, 1)) / 2
        variances = diagonals(covariances)
        variances += self.ridge.amounts(variances, variances + moves * moves)

        weights = np.maximum(sums.masses, LEAST_SHARE * sums.masses.sum())
        weights /= weights.sum()
        return self.mixture_of(weights, means + moves, covariances)

    def mixture_of(self, weights: HostArray, means: HostArray, covariances: HostArray) -> Mixture:
        """Return the mixture with these parameters, once its covariances are constrained."""
        try:
            return Mixture.of(weights, means, self.covariance_type.constrained(covariances, weights))
        except np.linalg.LinAlgError as error:
            raise CollapsedComponentError from error


def expectation(rows: Dataset, components: Components, is_hard: bool = False) -> MixtureSums:
    """Return the sums of all the rows by their responsibilities, or with `is_hard` by their best components."""
    return rows.fold(partial(_block_sums, components=components, is_hard=is_hard), MixtureSums.combined_with)


def _block_sums(block: Block, components: Components, is_hard: bool) -> MixtureSums:
    X, components = _without_rounding(block, components)
    return mixture_sums(X, block.weights, components, is_hard)


def block_posterior(block: Block, components: Components, with_responsibilities: bool = False) -> Posterior:
    """Return the most likely component and the log density of a block's rows, and on request their responsibilities."""
    return posterior(*_without_rounding(block, components), with_responsibilities)


def _without_rounding(block: Block, components: Components) -> tuple[Array, Components]:
    """Return the block's rows and the components. Integers past 2**53 are exact once both are measured from a mean."""
    if block.residuals is None:
        return block.X, components
    origin = components.means[0]
    X = (block.X - placed_like(origin, block.X)) + block.residuals
    return X, components._replace(means=components.means - origin)


class _StandardUnits:
    """Coordinates of mixtures that depend on no unit or offset: those of the standard deviations of one of them."""

    def __init__(self, reference: Mixture) -> None:
        self.origin = reference.means
        self.deviations = deviations = np.sqrt(diagonals(reference.covariances))
        is_diagonal = reference.covariances.ndim == 2
        self.squares = deviations * deviations if is_diagonal else deviations[:, :, None] * deviations[:, None, :]

    def vector_of(self, state: Mixture) -> HostArray:
        parts = np.log(state.weights), (state.means - self.origin) / self.deviations, state.covariances / self.squares
        return np.concatenate([part.ravel() for part in parts])

    def state_at(self, vector: HostArray, near: Mixture) -> Mixture | None:
        k, d = self.origin.shape
        weights = np.maximum(np.exp(vector[:k] - vector[:k].max()), LEAST_SHARE)
        means = self.origin + vector[k : k + k * d].reshape(k, d) * self.deviations
        covariances = vector[k + k * d :].reshape(self.squares.shape) * self.squares
        if not (diagonals(covariances) > LEAST_SHRINKING * diagonals(near.covariances)).all():
            return None
        try:
            return Mixture.of(weights / weights.sum(), means, covariances)
        except np.linalg.LinAlgError:
            return None
