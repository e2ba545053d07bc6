"""The guided filter's windows: mutual nearest neighbours, the links of a graph, or boxes on a grid.

Each row has one window, which holds the row itself. Windows are symmetric: if a is in b's, then b is in a's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count
from gpuclust._data.validation import well_formed_csr
from gpuclust._ops.fuzzy import Windows, box_sums
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, row_numbers, take_rows, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles

GRID_RADIUS = 2  # the default; a larger window averages out more noise, and more fine detail with it
GRAPH_RADIUS = 1  # the default; each further step multiplies the links that are stored

Layout = dict[str, Array]
"""A grid or a graph that the user gave, as a dictionary of arrays so that it pickles as plain NumPy. Empty for neither.

A grid has its shape in "grid". On a graph, row i's window is `members[starts[i] : starts[i + 1]]`, from the keys
"members" and "starts". Both have "radius", and the mask "is_present" if some rows have weight 0.
"""


def mutual_windows(nearest: Array, is_near: Array) -> Windows:
    """Return each row's window: itself, and those of its nearest rows that are in reach and count it among theirs.

    `nearest` lists each row's nearest rows, starting with itself. The mask `is_near` says which are in reach.
    """
    return _keep_mutual(nearest, lambda rows: is_near[rows, :])


def _keep_mutual(candidates: Array, is_allowed: Callable[[slice], Array]) -> Windows:
    """Return the windows of those candidates that are allowed, and that list the row among their own candidates.

    `candidates` has a list of row numbers for each row, which starts with the row itself. `is_allowed` returns a mask
    for a tile of those lists, and must be symmetric.
    """
    xp = namespace(candidates)
    size = candidates.shape[1]
    own = xp.astype(row_numbers(candidates), xp.int32)[:, None]

    def mirror_slots(rows: slice) -> Array:
        """Return where each row stands in each of its candidates' lists, or -1 if the two are not linked."""
        is_me = take_rows(candidates, candidates[rows, :]) == own[rows, :, None]
        is_linked = xp.any(is_me, axis=2) & is_allowed(rows)
        return xp.where(is_linked, xp.argmax(xp.astype(is_me, xp.int8), axis=2), -1)

    slots = fill_by_tiles(mirror_slots, candidates, 8 * size * size, xp.int32, (size,))
    in_use = slots >= 0
    return Windows(members=xp.where(in_use, candidates, own), in_use=in_use, mirror_slots=xp.where(in_use, slots, 0))


class LayoutWindows(ABC):
    """The windows of a grid or a graph, over which it takes means. A row of weight 0 is in no window."""

    terms_per_row: int  # how many values a running total holds for each row, rounded up
    longest_total: int  # the most terms in one running total, which bounds its rounding

    def __init__(self, layout: Layout) -> None:
        self.xp = xp = namespace(like := layout["grid" if "grid" in layout else "starts"])
        self.is_present = layout.get("is_present")
        sizes = self._sums(xp.ones((n_places(layout), 1), dtype=xp.float64, device=device_of(like)))
        self._inverse_sizes = 1 / xp.where(sizes > 0, sizes, 1.0)
        self.mean_size = float(xp.mean(sizes if self.is_present is None else sizes[self.is_present]))

    def mean(self, values: Array) -> Array:
        """Return the float64 mean of each column of `values` over each row's window."""
        sums = self._sums(as_float64(values))
        sums *= self._inverse_sizes
        return sums

    def mean_and_variance(self, values: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of each float64 column over each row's window."""
        means = self.mean(values)
        variances = self.mean(values * values) - means * means
        return means, self.xp.where(variances > 0, variances, 0.0)

    def where_present(self, values: Array, otherwise: Array | float) -> Array:
        """Return `values` for the rows of positive weight, and `otherwise` for the rest."""
        return values if self.is_present is None else self.xp.where(self.is_present[:, None], values, otherwise)

    @abstractmethod
    def _sums(self, values: Array) -> Array:
        """Return, as a new array, the sum of each column over the present rows of each window."""


class GridWindows(LayoutWindows):
    """Boxes on a grid. Their sums are differences of running totals, so the cost doesn't grow with the radius."""

    def __init__(self, layout: Layout) -> None:
        self.shape = to_host(layout["grid"]).tolist()
        self.radius = int(layout["radius"][0])
        self.terms_per_row = 1
        self.longest_total = max(self.shape)
        super().__init__(layout)

    def _sums(self, values: Array) -> Array:
        return box_sums(self.where_present(values, 0.0), self.shape, self.radius)


class GraphWindows(LayoutWindows):
    """The rows within some steps of each row on a graph."""

    def __init__(self, layout: Layout) -> None:
        self.starts = layout["starts"]
        self.members = layout["members"]
        self.terms_per_row = math.ceil(self.members.shape[0] / n_places(layout))
        self.longest_total = self.members.shape[0]
        super().__init__(layout)

    def largest_size(self) -> int:
        """Return the number of rows in the largest window, counting those of weight 0."""
        return int(self.xp.max(self.starts[1:] - self.starts[:-1]))

    def padded(self) -> Windows:
        """Return the windows, all padded to the size of the largest. A row of weight 0 is alone in its own."""
        xp = self.xp
        starts, stops = self.starts[:-1, None], self.starts[1:, None]
        own = xp.astype(row_numbers(starts), xp.int32)[:, None]
        slots = xp.arange(self.largest_size(), device=device_of(starts))

        def is_listed(rows: slice) -> Array:
            return starts[rows, :] + slots < stops[rows, :]

        def own_row_first(rows: slice) -> Array:
            positions = xp.minimum(starts[rows, :] + slots, stops[rows, :] - 1)
            members = xp.astype(take_rows(self.members[:, None], positions)[:, :, 0], xp.int32)
            members = xp.where(members == own[rows, :], members[:, :1], members)  # it trades slots with the first
            return xp.where(is_listed(rows) & (slots > 0), members, own[rows, :])

        candidates = fill_by_tiles(own_row_first, own, 48 * slots.shape[0], xp.int32, slots.shape)

        def is_allowed(rows: slice) -> Array:
            if self.is_present is None:
                return is_listed(rows)
            is_present = take_rows(self.is_present[:, None], candidates[rows, :])[:, :, 0]
            return (is_listed(rows) & is_present & is_present[:, :1]) | (slots == 0)

        return _keep_mutual(candidates, is_allowed)

    def _sums(self, values: Array) -> Array:
        xp = self.xp
        values = self.where_present(values, 0.0)
        totals = xp.cumulative_sum(xp.take(values, self.members, axis=0), axis=0, include_initial=True)
        at_starts = xp.take(totals, self.starts, axis=0)
        return at_starts[1:, :] - at_starts[:-1, :]


def layout_windows(layout: Layout) -> LayoutWindows:
    """Return the windows of a layout that is not empty."""
    return GridWindows(layout) if "grid" in layout else GraphWindows(layout)


def layout_of(grid: Any, connectivity: Any, radius: Any, rows: Rows) -> Layout:
    """Check the user's `grid`, `connectivity` and `radius`, and return the layout that they give these rows."""
    if grid is None and connectivity is None:
        if radius is not None:
            raise ValueError("radius counts steps on a grid or a graph, so it needs grid or connectivity.")
        return {}
    if grid is not None and connectivity is not None:
        raise ValueError("Pass grid or connectivity, not both.")
    default_radius = GRAPH_RADIUS if grid is None else GRID_RADIUS
    radius = default_radius if radius is None else check_count(radius, "radius")
    layout = _graph(connectivity, radius, rows.n_rows) if grid is None else _grid(grid, radius, rows.n_rows)
    return masked_by(rows, {name: rows.on_device(array) for name, array in layout.items()})


def masked_by(rows: Rows, layout: Layout) -> Layout:
    """Return the layout's grid or graph, with the mask of these rows' positive weights in place of its own."""
    places: Layout = {name: layout[name] for name in ("grid", "radius", "starts", "members") if name in layout}
    if rows.weights is None or rows.n_present == rows.n_rows:
        return places
    return places | {"is_present": rows.weights > 0}


def n_places(layout: Layout) -> int:
    """Return the number of rows that the grid or the graph has room for."""
    return math.prod(to_host(layout["grid"]).tolist()) if "grid" in layout else layout["starts"].shape[0] - 1


def _grid(grid: Any, radius: int, n_rows: int) -> Layout:
    """Check that `grid` is a shape with `n_rows` places, and return its layout."""
    is_sequence = isinstance(grid, tuple | list) and len(grid) > 0
    if not (is_sequence and all(isinstance(side, Integral) and int(side) > 0 for side in grid)):
        raise ValueError(f"grid must be a shape, such as (height, width), got {grid!r}.")
    if math.prod(grid) != n_rows:
        raise ValueError(
            f"grid={tuple(grid)} has {math.prod(grid):,} places, but X has {n_rows:,} rows. Leave the channels out of "
            "grid, and pass image.reshape(-1, n_channels)."
        )
    return {"grid": np.array(grid, np.int64), "radius": np.array([radius])}


def _graph(connectivity: Any, radius: int, n_rows: int) -> Layout:
    """Check an adjacency matrix and return its layout. Any nonzero entry links two rows, both ways."""
    links = well_formed_csr(connectivity, "connectivity")
    if links.shape != (n_rows, n_rows):
        raise ValueError(
            f"connectivity must have shape ({n_rows}, {n_rows}), as X has that many rows, got {links.shape}."
        )
    links = links != 0
    links = links + links.T + scipy.sparse.eye_array(n_rows, dtype=bool)
    windows = links
    for _ in range(radius - 1):
        degrees = np.diff(links.indptr).astype(float)
        most_members = min(float((windows @ degrees).sum()), n_rows**2)
        require_memory(int(32 * most_members), f"Windows of radius {radius} on this graph", on=None)
        windows = windows @ links
    windows = scipy.sparse.csr_array(windows).sorted_indices()
    return {
        "starts": windows.indptr.astype(np.int64),
        "members": windows.indices.astype(np.int64),
        "radius": np.array([radius]),
    }


def centered_column(X: Array, origin: Array, feature: int) -> Array:
    """Return one feature less its origin, as a float64 column. Running totals of it then lose few digits."""
    return as_float64(X[:, feature : feature + 1]) - origin[feature]


def rounding_of_variances(windows: LayoutWindows, column: Array) -> float:
    """Return the most that rounding adds to a window's variance of this column."""
    largest_square = float(windows.xp.max(windows.where_present(column * column, 0.0)))
    return math.ulp(1.0) * windows.longest_total * largest_square
