"""Centres laid out for the nearest-centre kernels, sixteen to a panel, and in groups of near neighbours."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up, specialised
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.shared.rounding import FAR_CENTER, FLOAT32_FLOOR, LARGEST_CENTER_NORM, Frame, float32_tolerance
from gpuclust._runtime.arrays import HostArray

NO_CENTER = 2.0**120  # the squared norm given to a spare lane, so that it is far from every row


class Panels(NamedTuple):
    """The centres, in the forms that the float32 filter and the float64 reference read.

    A centre's *position* is its place in the panels, and its *label* is its number as given. Each run of
    `2**group_shift` positions is a *group*. Norms and distances are in the frame, `(x - origin) * scale`.
    """

    origin: HostArray  # of the frame, padded with zeros to whole vectors
    scale: float  # of the frame
    tolerance: float  # the filter's error in a squared distance, as a share of |x|² + |c|²
    group_shift: int  # a position shifted right by this is its group
    label_at: HostArray  # by position; -1 in a spare lane
    position_of: HostArray  # by label
    exact: HostArray  # float64 panels of the centres as given; infinite in a spare lane
    minus_twice: HostArray  # float32 panels of -2c, in the frame
    norms: HostArray  # by position: |c|², less the centre's share of the filter's error
    slack: HostArray  # by position: twice the centre's share of the filter's error
    drift: HostArray  # by label: how far the centre last moved, rounded up
    group_drift: HostArray  # by group: the largest drift of its centres


def new_panels(centers: HostArray, frame: Frame, most_groups: int) -> Panels:
    """Return the centres as `Panels`, in at most `most_groups` groups. With one group, positions equal labels."""
    k, d = centers.shape
    size = round_up(k, LANES)
    least_group_size = max(LANES, -(-k // most_groups))
    shift = (least_group_size - 1).bit_length()  # which rounds the size up to a power of two
    group_size = 1 << shift
    n_groups = -(-k // group_size)
    label_at = np.full(size, -1, np.int32)
    label_at[:k] = _neighbors_together(centers - frame.origin, group_size) if n_groups > 1 else np.arange(k)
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
        group_drift=np.zeros(n_groups, np.float32),
    )
    move_centers(panels, centers)
    return panels


def _neighbors_together(centers: HostArray, group_size: int) -> HostArray:
    """Return an order of the centres in which each group is an outlying centre and its nearest neighbours.

    Such groups are compact, so few of them are near any one row.
    """
    norms = np.einsum("ij,ij->i", centers, centers)
    remaining = np.arange(len(centers))
    groups = []
    while len(remaining) > group_size:
        outermost = centers[remaining[norms[remaining].argmax()]]
        scores = norms - 2 * np.einsum("ij,j->i", centers, outermost)  # squared distances to it, less a constant
        by_distance = remaining[scores[remaining].argsort()]
        groups.append(by_distance[:group_size])
        remaining = by_distance[group_size:]
    return np.concatenate([*groups, remaining])


@inline
def _filter_terms(norm: float, tolerance: float) -> tuple[float, float]:
    """Return a centre's entries in `Panels.norms` and `Panels.slack`, from its squared norm in the frame.

    A centre that is too far out for float32 gets a fixed lower bound and infinite slack. The caller must then set its
    entries in `Panels.minus_twice` to 0.
    """
    if norm <= LARGEST_CENTER_NORM:
        return (1 - tolerance) * norm - FLOAT32_FLOOR, 2 * (tolerance * norm + FLOAT32_FLOOR)
    return FAR_CENTER, np.inf


def move_centers(panels: Panels, centers: HostArray) -> None:
    """Put new centres in the panels, and record how far each centre and each group moved."""
    centers = read_only(np.ascontiguousarray(centers, np.float64))
    specialised(_move_centers, panels.origin.dtype, panels, centers)(panels, centers)


@kernel
def _move_centers(panels: Panels, centers: HostArray) -> None:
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
        panels.norms[position], panels.slack[position] = _filter_terms(norm, panels.tolerance)
        if not norm <= LARGEST_CENTER_NORM:  # products with this centre could overflow
            for feature in range(d):
                panels.minus_twice[panel, feature, lane] = 0
        panels.drift[label] = np.sqrt(moved) * (1 + 2.0**-20) + FLOAT32_FLOOR
        group = position >> panels.group_shift
        if panels.drift[label] > panels.group_drift[group]:
            panels.group_drift[group] = panels.drift[label]
