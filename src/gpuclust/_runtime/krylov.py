"""The leading eigenvectors of a large symmetric matrix with no negative eigenvalue, by restarted block Lanczos."""

from collections.abc import Callable

import numpy as np

from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.linalg import eigenvectors
from gpuclust._runtime.progress import progress

HELD_BLOCKS, KEPT_BLOCKS = 8, 3  # before and after a restart; more converge in fewer steps, each dearer
TOLERANCE, ROUNDING = 1e-11, 1e-14  # of a residual: beside its own eigenvalue, and beside the largest


def block_size(count: int) -> int:
    """A block as large as the count misses no repeated eigenvalue. Spare vectors widen the gap to the rest."""
    return -(-(count + 4 + count // 4) // 8) * 8


@one_blas_thread()
def leading_eigenvectors(
    times_matrix: Callable[[HostArray], HostArray], size: int, count: int, most_steps: int
) -> tuple[HostArray, HostArray] | None:
    """The values, largest first, and the vectors as rows; None if they have not converged in time.

    `times_matrix` multiplies some rows by the matrix, whose size must exceed all the blocks held.
    """
    width = block_size(count)
    basis, images = np.empty((2, HELD_BLOCKS * width, size))
    projected = np.empty((len(basis), len(basis)))
    fresh, n_held = np.random.default_rng(0).standard_normal((width, size)), 0
    with progress("eigenvectors", most_steps) as advance:
        for _ in range(most_steps):
            new, n_held = slice(n_held, n_held + width), n_held + width
            basis[new] = _orthonormal(fresh, basis[: new.start])
            images[new] = times_matrix(basis[new])
            projected[new, :n_held] = images[new] @ basis[:n_held].T
            projected[:n_held, new] = projected[new, :n_held].T
            values, mixes = eigenvectors(projected[:n_held, :n_held])
            mixes = mixes.T[: (KEPT_BLOCKS if n_held == len(basis) else 1) * width].copy()
            vectors, their_images = mixes @ basis[:n_held], mixes @ images[:n_held]
            fresh = their_images[:width] - values[:width, None] * vectors[:width]
            if not values[0] > 0:
                return None
            fresh /= values[0]
            if (np.linalg.norm(fresh[:count], axis=1) <= TOLERANCE * values[:count] / values[0] + ROUNDING).all():
                return values[:count], vectors[:count]
            if n_held == len(basis):
                n_held = len(mixes)
                basis[:n_held], images[:n_held] = vectors, their_images
                projected[:n_held, :n_held] = np.diag(values[:n_held])
            advance()
    return None


def _orthonormal(rows: HostArray, others: HostArray) -> HostArray:
    """Orthonormal rows, at right angles to the others. Twice is enough, also for rows that are mostly rounding."""
    for _ in range(2):
        rows = np.linalg.qr((rows - (rows @ others.T) @ others).T)[0].T
    return rows
