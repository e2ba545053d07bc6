"""Windows that the user gives, as a grid or a graph, and the mean of any values over them.

They are held as a dictionary of arrays, so that they pickle as plain NumPy. Only present rows are in a window.
"""

import math
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count
from gpuclust._data.validation import well_formed_csr
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, to_host
from gpuclust._runtime.memory import require_memory

GRID_RADIUS, GRAPH_RADIUS = 2, 1

Layout = dict[str, Array]


def layout_of(grid: Any, connectivity: Any, radius: Any, rows: Rows) -> Layout:
    """Empty if neither a grid nor a graph is given."""
    if grid is None and connectivity is None:
        if radius is not None:
            raise ValueError("radius counts steps on a grid or a graph, so it needs grid or connectivity.")
        return {}
    if grid is not None and connectivity is not None:
        raise ValueError("Pass grid or connectivity, not both.")
    radius = (GRAPH_RADIUS if grid is None else GRID_RADIUS) if radius is None else check_count(radius, "radius")
    layout = _graph(connectivity, radius, rows.n_rows) if grid is None else _grid(grid, radius, rows.n_rows)
    return masked_by(rows, {name: rows.on_device(array) for name, array in layout.items()})


def masked_by(rows: Rows, layout: Layout) -> Layout:
    """Return the layout in which just the rows of positive weight are present."""
    places: Layout = {name: layout[name] for name in ("grid", "radius", "starts", "members") if name in layout}
    return (
        places if rows.weights is None or rows.n_present == rows.n_rows else places | {"is_present": rows.weights > 0}
    )


def _grid(grid: Any, radius: int, n_rows: int) -> Layout:
    if not (
        isinstance(grid, tuple | list) and grid and all(isinstance(side, Integral) and int(side) > 0 for side in grid)
    ):
        raise ValueError(f"grid must be a shape, such as (height, width), got {grid!r}.")
    if math.prod(grid) != n_rows:
        raise ValueError(
            f"grid={tuple(grid)} has {math.prod(grid):,} places, but X has {n_rows:,} rows. Leave the channels out of "
            "grid, and pass image.reshape(-1, n_channels)."
        )
    return {"grid": np.array(grid, np.int64), "radius": np.array([radius])}


def _graph(connectivity: Any, radius: int, n_rows: int) -> Layout:
    """Any nonzero entry links two rows, both ways."""
    links = well_formed_csr(connectivity, "connectivity")
    if links.shape != (n_rows, n_rows):
        raise ValueError(
            f"connectivity must have shape ({n_rows}, {n_rows}), as X has that many rows, got {links.shape}."
        )
    links = links != 0
    windows = links = links + links.T + scipy.sparse.eye_array(n_rows, dtype=bool)
    for _ in range(radius - 1):
        most = min(float((windows @ np.diff(links.indptr).astype(float)).sum()), n_rows**2)
        require_memory(int(32 * most), f"Windows of radius {radius} on this graph", on=None)
        windows = windows @ links
    windows = scipy.sparse.csr_array(windows).sorted_indices()
    return {
        "starts": windows.indptr.astype(np.int64),
        "members": windows.indices.astype(np.int64),
        "radius": np.array([radius]),
    }


def n_places(layout: Layout) -> int:
    return math.prod(to_host(layout["grid"]).tolist()) if "grid" in layout else layout["starts"].shape[0] - 1


class WindowMean:
    """From values of shape (rows, columns) to their float64 means. Running totals make the radius free on a grid."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.is_present = layout, layout.get("is_present")
        self.shape = to_host(layout["grid"]).tolist() if "grid" in layout else None
        self.radius = int(layout["radius"][0]) if "grid" in layout else 0
        like = layout["grid" if self.shape else "starts"]
        self.xp = xp = namespace(like)
        self.terms_per_row = 1 if self.shape else -(-layout["members"].shape[0] // n_places(layout))
        self.longest_total = max(self.shape) if self.shape else layout["members"].shape[0]  # in terms
        counts = self._sums(xp.ones((n_places(layout), 1), dtype=xp.float64, device=device_of(like)))
        self.shares = 1 / xp.where(counts > 0, counts, 1.0)
        self.usual_size = float(xp.mean(counts if self.is_present is None else counts[self.is_present]))

    def __call__(self, values: Array) -> Array:
        sums = self._sums(as_float64(values))
        sums *= self.shares
        return sums

    def where_present(self, values: Array, otherwise: Array | float) -> Array:
        return values if self.is_present is None else self.xp.where(self.is_present[:, None], values, otherwise)

    def _sums(self, values: Array) -> Array:
        xp, values = self.xp, self.where_present(values, 0.0)
        if self.shape is None:
            totals = xp.cumulative_sum(xp.take(values, self.layout["members"], axis=0), axis=0, include_initial=True)
            at_starts = xp.take(totals, self.layout["starts"], axis=0)
            return at_starts[1:, :] - at_starts[:-1, :]
        sums = values
        for axis, side in enumerate(self.shape):
            totals = xp.cumulative_sum(xp.reshape(sums, (math.prod(self.shape[:axis]), side, -1)), axis=1)
            reach, sums = min(self.radius, side - 1), xp.empty_like(totals)
            sums[:, : side - reach, :] = totals[:, reach:, :]
            sums[:, side - reach :, :] = totals[:, side - 1 :, :]
            sums[:, reach + 1 :, :] -= totals[:, : side - reach - 1, :]
        return xp.reshape(sums, values.shape)
