"""The leading eigenvectors of a large symmetric matrix with no negative eigenvalue, by restarted block Lanczos.

They are found in *stages*. Each stage works at right angles to the vectors that are already known, so a huge eigenvalue
can't drown the digits of the others, and an eigenvalue that repeats more often than a block is wide is found again.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg

from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.linalg import eigenvectors
from gpuclust._runtime.progress import progress

HELD_BLOCKS = 8  # the least in the basis before a restart; more converge in fewer steps, each of which costs more
KEPT_BLOCKS = 3  # the least that a restart keeps; more lose less progress, but restart sooner
SPARE_VECTORS = 24  # the basis holds at least this many beyond twice the number wanted, however narrow its blocks are
TOLERANCE = 1e-11  # a vector has converged when its residual is within this share of its own eigenvalue
ROUNDING = 1e-14  # the residual may also have this share of the stage's largest eigenvalue, which rounding leaves
STAGE_SHARE = 1e-4  # an eigenvalue under this share of its stage's largest is left to the next stage
LOOK_COST = 4  # solving a projected matrix of side m costs as much as reading this many times m³ values of the basis
ASYMMETRY = 1e-3  # a projected matrix that is less symmetric than this holds only rounding error
TIE = 1e-8  # eigenvalues whose relative difference is under this may be copies of one

Product = Callable[[HostArray], HostArray]
"""A function that multiplies some vectors, given as rows, by the matrix."""


def block_size(count: int) -> int:
    """Return how many vectors to multiply at once to find `count` eigenvectors: a few more, in a multiple of 8.

    This suits matrices for which a wide product costs little more than a narrow one.
    """
    return -(-(count + 4 + count // 4) // 8) * 8


def basis_size(count: int, width: int) -> int:
    """Return how many vectors the basis holds, in blocks of `width`. The matrix's side must be at least twice that."""
    return max(HELD_BLOCKS, -(-(2 * count + SPARE_VECTORS) // width)) * width


@one_blas_thread()
def leading_eigenvectors(
    times_matrix: Product, size: int, count: int, width: int, most_steps: int
) -> tuple[HostArray, HostArray] | None:
    """Return the `count` largest eigenvalues, largest first, and their vectors as rows.

    The matrix has `size` rows and columns. Each step multiplies `width` vectors by it. Returns None if the vectors have
    not converged within `most_steps`.
    """
    values = np.empty(0)
    vectors = np.empty((0, size))
    rng = np.random.default_rng(0)
    with progress("eigenvectors", most_steps) as advance:
        steps = (advance() for _ in range(most_steps))
        while len(values) < count:
            found = _Stage(times_matrix, vectors, count - len(values), width, rng).run(steps)
            if found is None:
                return None
            new_values, new_vectors = found
            values = np.append(values, new_values)
            vectors = np.vstack([vectors, new_vectors])
    order = np.argsort(-values, kind="stable")
    return values[order], vectors[order]


class _Stage:
    """One search for up to `count` eigenvectors, at right angles to the known ones."""

    def __init__(
        self, times_matrix: Product, known: HostArray, count: int, width: int, rng: np.random.Generator
    ) -> None:
        self.times_matrix = times_matrix
        self.known = known
        self.count = count
        self.width = width
        self.rng = rng
        self.basis = np.empty((basis_size(count, width), known.shape[1]))
        self.projected = np.zeros((len(self.basis), len(self.basis)))  # the matrix, in that basis
        self.n_held = 0
        self.first_reached = 0  # the first vector of the basis along which the next block's products have a part

    def run(self, steps: Iterator[object]) -> tuple[HostArray, HostArray] | None:
        """Return the eigenvalues and the vectors that this stage is sure of, or None if the steps run out."""
        block = self._orthonormal(self.rng.standard_normal((self.width, self.basis.shape[1])))
        for _ in steps:
            remainder = self._extend(block)
            if self._is_only_rounding():
                count = min(self.count, self.n_held)
                return np.zeros(count), self._beside_known(self.basis[:count])
            block = self._orthonormal(remainder)
            is_full = self.n_held == len(self.basis)
            if not is_full and LOOK_COST * self.n_held**2 > self.basis.shape[1] * self.width:
                continue  # a look at the eigenvalues would cost more than a step
            # Each column of `mixes` combines the basis into one approximate eigenvector (a Ritz vector).
            values, mixes = eigenvectors(self.projected[: self.n_held, : self.n_held])
            n_wanted = max(1, int(np.count_nonzero(values[: self.count] > STAGE_SHARE * values[0])))
            if self._have_converged(values[:n_wanted], mixes, remainder @ block.T):
                n_sure = self._count_sure(values[:n_wanted])
                return self._polished(values[:n_sure], mixes[:, :n_sure].T @ self.basis[: self.n_held])
            if is_full:
                self._restart(values, mixes)
        return None

    def _have_converged(self, values: HostArray, mixes: HostArray, outside: HostArray) -> bool:
        """Return whether the Ritz vectors of these leading eigenvalues all have small enough residuals.

        Only the last block's products reach outside the basis. `outside` holds those parts, in terms of the next block.
        """
        scale = values[0] if values[0] > 0 else 1.0
        residuals = np.linalg.norm(mixes[-self.width :, : len(values)].T @ (outside / scale), axis=1)
        return bool((residuals <= TOLERANCE * np.maximum(values, 0) / scale + ROUNDING).all())

    def _extend(self, block: HostArray) -> HostArray:
        """Add a block to the basis, and return the part of its products that lies outside the basis.

        But for rounding, those products reach only the block itself and the one before, or all that a restart kept.
        """
        new = slice(self.n_held, self.n_held + self.width)
        reached = slice(self.first_reached, new.stop)
        self.n_held = new.stop
        self.first_reached = new.start
        self.basis[new] = block
        products = self._times_rest(block)
        inside = products @ self.basis[reached].T
        self.projected[reached, new] = inside.T
        self.projected[new, reached] = inside
        return products - inside @ self.basis[reached]

    def _is_only_rounding(self) -> bool:
        """Return whether the known vectors account for the whole matrix, so that only rounding error is left.

        Rounding error gives itself away, because it does not make a symmetric projection.
        """
        held = self.projected[: self.n_held, : self.n_held]
        return len(self.known) > 0 and np.abs(held - held.T).max() > ASYMMETRY * np.abs(held).max()

    def _restart(self, values: HostArray, mixes: HostArray) -> None:
        """Shrink the full basis to its leading Ritz vectors, in terms of which the matrix is diagonal."""
        n_kept = max(KEPT_BLOCKS, -(-(2 * self.count + self.n_held) // (3 * self.width))) * self.width
        self.basis[:n_kept] = mixes[:, :n_kept].T @ self.basis
        self.projected[:] = 0
        self.projected[:n_kept, :n_kept] = np.diag(values[:n_kept])
        self.first_reached = 0
        self.n_held = n_kept

    def _count_sure(self, values: HostArray) -> int:
        """Return how many of the values are surely the largest. After `width` equal ones, more may be missing."""
        ties = np.flatnonzero(values[self.width - 1 :] >= (1 - TIE) * values[: max(len(values) - self.width + 1, 0)])
        return int(np.count_nonzero(values >= (1 - TIE) * values[ties[0]])) if len(ties) else len(values)

    def _polished(self, values: HostArray, vectors: HostArray) -> tuple[HostArray, HostArray]:
        """Multiply the vectors by the matrix once more, which makes even their smallest entries accurate.

        Later stages need that where features differ widely in scale. Vectors of mere rounding are left as they are.
        """
        vectors = self._beside_known(vectors)
        if values[-1] > 0:
            polished = self._times_rest(vectors) / values[:, None]
            if np.linalg.norm(polished - vectors, axis=1).max() < TIE:
                vectors = scipy.linalg.solve_triangular(np.linalg.cholesky(polished @ polished.T), polished, lower=True)
        return np.maximum(values, 0), vectors

    def _times_rest(self, rows: HostArray) -> HostArray:
        """Multiply by the matrix, without its known directions."""
        return self._beside_known(self.times_matrix(self._beside_known(rows)))

    def _beside_known(self, rows: HostArray) -> HostArray:
        """Take the known directions out of some rows. The second time takes out what rounding left."""
        for _ in range(2 if len(self.known) else 0):
            rows = rows - (rows @ self.known.T) @ self.known
        return rows

    def _orthonormal(self, rows: HostArray) -> HostArray:
        """Return orthonormal rows that span these, at right angles to the basis and to the known vectors."""
        held = self.basis[: self.n_held]
        rows = np.linalg.qr(rows.T)[0].T
        while True:
            columns, factor = np.linalg.qr(self._beside_known(rows - (rows @ held.T) @ held).T)
            rows = np.ascontiguousarray(columns.T)
            lengths = np.abs(np.diag(factor))
            if lengths.min() > 0.5:
                return rows
            # The products have run out of new directions, so random ones take their place.
            is_lost = lengths < TIE
            rows[is_lost] = self.rng.standard_normal((is_lost.sum(), rows.shape[1])) / np.sqrt(rows.shape[1])
