"""The summary that a pass of fuzzy c-means returns."""

from typing import NamedTuple

from gpuclust._arrays import Array, namespace


class FuzzySums(NamedTuple):
    """Float64 sums over the rows, with p = weight * membership ** m and x measured from `origin`."""

    origin: Array  # (d,)
    masses: Array  # (k,) sum of p
    sums: Array  # (k, d) sum of p x
    squares: Array  # (d,) sum of p x², over the clusters too
    objective: Array  # sum of p times the squared distance to the centre
    change: Array  # the largest change in a membership since the last pass, among rows of positive weight

    def centers(self, where_empty: Array) -> Array:
        return namespace(self.sums).where(self.masses[:, None] > 0, self.origin + self._offsets(), where_empty)

    def dispersions(self) -> Array:
        """For each feature, the sum of p (x - new centre)²."""
        return self.squares - namespace(self.sums).sum(self.sums * self._offsets(), axis=0)

    def combined_with(self, other: "FuzzySums") -> "FuzzySums":
        totals = (mine + theirs for mine, theirs in zip(self[1:-1], other[1:-1], strict=True))
        return FuzzySums._make((self.origin, *totals, namespace(self.sums).maximum(self.change, other.change)))

    def _offsets(self) -> Array:
        return self.sums / namespace(self.sums).where(self.masses > 0, self.masses, 1.0)[:, None]
