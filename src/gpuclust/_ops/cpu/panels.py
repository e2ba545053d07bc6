"""Centres laid out for the nearest-centre kernel."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up, specialised
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.shared.rounding import FAR_CENTER, FLOAT32_FLOOR, LARGEST_CENTER_NORM, Frame, float32_tolerance
from gpuclust._runtime.arrays import HostArray

NO_CENTER = 2.0**120  # the squared distance to a spare lane


class Panels(NamedTuple):
    """A centre's *position* is its place in the panels. Runs of `2**group_shift` positions form a group.

    Distances are in the frame's units.
    """

    origin: HostArray
    scale: float
    tolerance: float
    group_shift: int
    label_at: HostArray  # by position; -1 in a spare lane
    position_of: HostArray  # by label
    exact: HostArray  # float64 panels of the centres as given; infinite in a spare lane
    minus_twice: HostArray  # float32 panels of -2c
    norms: HostArray  # by position: |c|², less the centre's share of the error
    slack: HostArray  # by position: twice the centre's share of the error
    drift: HostArray  # by label: how far the centre last moved, rounded up
    group_drift: HostArray


def new_panels(centers: HostArray, frame: Frame, most_groups: int) -> Panels:
    k, d = centers.shape
    size = round_up(k, LANES)
    shift = max(LANES - 1, -(-k // most_groups) - 1).bit_length()
    label_at = np.full(size, -1, np.int32)
    label_at[:k] = _neighbors_together(centers - frame.origin, 1 << shift) if k > 1 << shift else np.arange(k)
    origin = np.zeros(round_up(d, LANES), frame.origin.dtype)
    origin[:d] = frame.origin
    exact = aligned_zeros((size // LANES, d, LANES), np.float64)
    exact[-1, :, (k - 1) % LANES + 1 :] = np.inf
    panels = Panels(
        origin=origin,
        scale=frame.scale,
        tolerance=float32_tolerance(d),
        group_shift=shift,
        label_at=label_at,
        position_of=np.argsort(label_at[:k]).astype(np.int32),
        exact=exact,
        minus_twice=aligned_zeros(exact.shape, np.float32),
        norms=np.full(size, NO_CENTER, np.float32),
        slack=np.full(size, np.inf, np.float32),
        drift=np.zeros(k, np.float32),
        group_drift=np.zeros(((k - 1) >> shift) + 1, np.float32),
    )
    move_centers(panels, centers)
    return panels


def _neighbors_together(centers: HostArray, group_size: int) -> HostArray:
    """An order in which each group is an outlying centre and its neighbours, so that few groups are near any row."""
    norms = np.einsum("ij,ij->i", centers, centers)
    left = np.arange(len(centers))
    groups = []
    while len(left) > group_size:
        outermost = centers[left[norms[left].argmax()]]
        by_distance = left[(norms - 2 * np.einsum("ij,j->i", centers, outermost))[left].argsort()]
        groups.append(by_distance[:group_size])
        left = by_distance[group_size:]
    return np.concatenate([*groups, left])


@inline
def filter_terms(norm: float, tolerance: float) -> tuple[float, float]:
    """A centre's squared norm less its share of the error, and its slack. A far one's factors must be 0."""
    if norm <= LARGEST_CENTER_NORM:
        return (1 - tolerance) * norm - FLOAT32_FLOOR, 2 * (tolerance * norm + FLOAT32_FLOOR)
    return FAR_CENTER, np.inf


def move_centers(panels: Panels, centers: HostArray) -> None:
    """Put new centres in the panels, and note how far each moved."""
    centers = read_only(np.ascontiguousarray(centers, np.float64))
    specialised(_move_centers, panels.origin.dtype, panels, centers)(panels, centers)


@kernel
def _move_centers(panels: Any, centers: HostArray) -> None:
    k, d = centers.shape
    for group in range(len(panels.group_drift)):
        panels.group_drift[group] = 0
    for position in range(k):
        label = panels.label_at[position]
        panel = position // LANES
        lane = position % LANES
        norm = moved = 0.0
        for feature in range(d):
            value = centers[label, feature]
            change = (value - panels.exact[panel, feature, lane]) * panels.scale
            scaled = (value - panels.origin[feature]) * panels.scale
            moved += change * change
            norm += scaled * scaled
            panels.exact[panel, feature, lane] = value
            panels.minus_twice[panel, feature, lane] = -2 * scaled
        panels.norms[position], panels.slack[position] = filter_terms(norm, panels.tolerance)
        if not norm <= LARGEST_CENTER_NORM:
            for feature in range(d):
                panels.minus_twice[panel, feature, lane] = 0
        panels.drift[label] = np.sqrt(moved) * (1 + 2.0**-20) + FLOAT32_FLOOR
        group = position >> panels.group_shift
        if panels.drift[label] > panels.group_drift[group]:
            panels.group_drift[group] = panels.drift[label]
