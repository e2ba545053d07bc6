"""Accelerated fixed-point iteration, for fuzzy c-means and Gaussian mixtures.

Both alternate two updates that lower a cost, and both creep where clusters overlap. A plain update is a step down the
cost's gradient, so the last few of them reveal its curvature, as in limited-memory BFGS. The iteration *jumps* by the
step that this curvature suggests, and a jump that raises the cost is undone.

Anderson's method is the usual choice, but it is drawn back to the saddles that many overlapping clusters must cross.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress

State = TypeVar("State")

MEMORY = 6  # steps from which the curvature is taken; more follow more slow directions at once, but old ones go stale
LEAST_CURVATURE = 0.02  # where a plain update has 1; near a saddle it is negative, and this sets how fast that is left
MOST_GAIN = 4.0  # times a plain update, in the directions that the remembered steps say nothing of
MOST_GROWTH = 4.0  # of a jump over the step before it; more cross a plateau sooner, and overshoot more often
LEAST_SQUARED_MOVE = 1e-28  # a smaller step is only rounding, and says nothing of the curvature
PATIENCE = 30  # a run is given up if it would need more updates than this, at its latest pace, to catch up


class Step(NamedTuple, Generic[State]):
    """The result of one plain update of a state."""

    updated: State
    cost: float  # of the state before the update
    change: float = np.inf  # since the last update, by a measure of the caller's own, if it has one


class Coordinates(Protocol[State]):
    """A map between states and vectors, whose entries should be of comparable scale."""

    def vector_of(self, state: State) -> HostArray: ...

    def state_at(self, vector: HostArray, near: State) -> State | None:
        """Return the state with these coordinates, or None if there is none. `near` gives whatever they leave out."""


class Run(NamedTuple, Generic[State]):
    """Where an iteration ended."""

    state: State
    costs: list[float]  # for each update, the cost of the last state that was kept
    converged: bool

    @property
    def cost(self) -> float:
        """The last of the costs, or infinity if there has been no update."""
        return self.costs[-1] if self.costs else np.inf


def iterate(
    update: Callable[[State], Step[State]],
    start: State,
    max_iter: int,
    has_converged: Callable[[Step[State], Step[State] | None], bool],
    coordinates: Coordinates[State] | None,
    label: str,
    to_beat: float = np.inf,
) -> Run[State]:
    """Update a state until `has_converged(step, earlier_step)`, or for `max_iter` updates.

    With `coordinates` the iteration is accelerated, and otherwise it is plain. The result is always that of a plain
    update. `label` names the progress bar. A run that is gaining too slowly to bring its cost under `to_beat` is given
    up.
    """
    extrapolation = None if coordinates is None else _Extrapolation(coordinates)
    state = start
    kept: Step[State] | None = None
    costs: list[float] = []
    with progress(label, max_iter) as advance:
        for _ in range(max_iter):
            step = update(state)
            advance()
            if extrapolation and kept and state is not kept.updated and not step.cost <= kept.cost:
                extrapolation.restart()
                costs.append(kept.cost)
                state = kept.updated
                continue
            costs.append(step.cost)
            if has_converged(step, kept):
                return Run(step.updated, costs, converged=True)
            if kept and step.cost - to_beat > PATIENCE * abs(kept.cost - step.cost):
                return Run(step.updated, costs, converged=False)
            kept = step
            state = extrapolation.next_state(state, step.updated) if extrapolation else step.updated
    return Run(start if kept is None else kept.updated, costs, converged=False)


class _Secant(NamedTuple):
    """One step of an iteration, and what it showed of the curvature."""

    move: HostArray  # of the state
    slowing: HostArray  # how much less a plain update moves the state after it than before
    product: float  # of those two, which is positive


class _Extrapolation(Generic[State]):
    """The last few steps of an iteration. A state's *residual* is how far a plain update moves it."""

    def __init__(self, coordinates: Coordinates[State]) -> None:
        self.coordinates = coordinates
        self.latest: tuple[HostArray, HostArray] | None = None  # a state's vector and its residual
        self.secants: deque[_Secant] = deque(maxlen=MEMORY)

    def restart(self) -> None:
        """Forget the steps that led to a bad jump."""
        self.secants.clear()

    def next_state(self, state: State, updated: State) -> State:
        """Record a plain update, and return the state to update next."""
        vector = self.coordinates.vector_of(state)
        residual = self.coordinates.vector_of(updated) - vector
        earlier, self.latest = self.latest, (vector, residual)
        if earlier is None:
            return updated
        move = vector - earlier[0]
        slowing = earlier[1] - residual
        squared_move = _dot(move, move)
        if not squared_move > LEAST_SQUARED_MOVE:
            return updated
        slowing += max(LEAST_CURVATURE - _dot(move, slowing) / squared_move, 0) * move
        self.secants.append(_Secant(move, slowing, _dot(move, slowing)))

        jump = self._jump(residual)
        most_squared = MOST_GROWTH**2 * max(squared_move, _dot(residual, residual))
        jump *= math.sqrt(most_squared / max(_dot(jump, jump), most_squared))
        return self.coordinates.state_at(vector + jump, updated) or updated

    def _jump(self, residual: HostArray) -> HostArray:
        """Return the residual divided by the curvature, by the two-loop recursion of limited-memory BFGS."""
        jump = residual.copy()
        amounts = []
        for move, slowing, product in reversed(self.secants):
            amounts.append(_dot(move, jump) / product)
            jump -= amounts[-1] * slowing
        _, slowing, product = self.secants[-1]
        jump *= min(max(product / _dot(slowing, slowing), 1.0), MOST_GAIN)
        for (move, slowing, product), amount in zip(self.secants, reversed(amounts), strict=True):
            jump += (amount - _dot(slowing, jump) / product) * move
        return jump


def _dot(a: HostArray, b: HostArray) -> float:
    """Return a dot product without BLAS, whose rounding depends on its number of threads."""
    return float(np.einsum("i,i->", a, b))
