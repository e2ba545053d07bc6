"""The result of `choose_k`, and its text and notebook views."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from gpuclust._model.pickling import PublicClass
from gpuclust._runtime.arrays import HostArray

LEAST_MARGIN = 0.05  # over the baseline; k-means on noise varies by about this much
N_RUNNERS_UP = 3


@dataclass(frozen=True, repr=False, eq=False)
class KChoice(metaclass=PublicClass):
    """What `choose_k` found. The curves are NumPy arrays, in the order of `ks`.

    Attributes
    ----------
    ks, inertia, silhouette : arrays
        The silhouette is NaN where there was only one cluster.
    standard_error : array
        Of each silhouette, from sampling; 0 if all rows were scored.
    n_scored : int
    elbow_k : int or None
        Where the inertia bends most, on logarithmic axes. None for fewer than three ks.
    best_k : int
        The highest silhouette.
    best_model
        The estimator, fitted at `best_k`.
    baseline : float
        The silhouette at `best_k` of noise: uniform, or as skewed as the data, whichever scores more.
    """

    ks: HostArray
    inertia: HostArray
    silhouette: HostArray
    standard_error: HostArray
    n_scored: int
    elbow_k: int | None
    best_k: int
    best_model: Any
    baseline: float

    @property
    def runners_up(self) -> list[int]:
        """The next best ks by silhouette."""
        ranked = np.argsort(-self.silhouette, kind="stable")[1 : 1 + N_RUNNERS_UP]
        return [int(self.ks[at]) for at in ranked if not np.isnan(self.silhouette[at])]

    @property
    def stands_out(self) -> bool:
        """Whether the best silhouette is clearly above `baseline`."""
        at = np.nanargmax(self.silhouette)
        return bool(self.silhouette[at] - 2 * self.standard_error[at] > self.baseline + LEAST_MARGIN)

    def __repr__(self) -> str:
        table = [
            f"{k:>6}  {silhouette:>16}  {inertia:>12}  {note}".rstrip()
            for k, silhouette, inertia, note in self._table()
        ]
        return "\n".join([self._verdict(), *table])

    def _repr_html_(self) -> str:
        header, *rows = (list(map(escape, row)) for row in self._table())
        cells = [
            f"<tr><th>{'</th><th>'.join(header)}</th></tr>",
            *(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows),
        ]
        return f"<p>{escape(self._verdict())}</p><table>{''.join(cells)}</table>"

    def _verdict(self) -> str:
        best = f"k={self.best_k}, with a silhouette of {np.nanmax(self.silhouette):.3f}"
        if self.stands_out:
            verdict = f"Best for {type(self.best_model).__name__}: {best}."
        else:
            verdict = f"No k stands out. The best is {best}, and data with no clusters scores {self.baseline:.3f}."
        if self.runners_up:
            verdict += f" Runners-up: {', '.join(map(str, self.runners_up))}."
        return verdict + (f" Scored on a sample of {self.n_scored:,} rows." if self.standard_error.any() else "")

    def _table(self) -> list[tuple[str, ...]]:
        table: list[tuple[str, ...]] = [("k", "silhouette", "inertia", "")]
        for k, silhouette, error, inertia in zip(
            self.ks, self.silhouette, self.standard_error, self.inertia, strict=True
        ):
            notes = {"best": k == self.best_k, "runner-up": k in self.runners_up, "elbow": k == self.elbow_k}
            score = f"{silhouette:.4f}" + (f" ± {error:.4f}" if error else "")
            table.append((str(k), score, f"{inertia:.6g}", ", ".join(note for note, holds in notes.items() if holds)))
        return table
