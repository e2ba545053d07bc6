"""The result of `choose_k`, and its text and notebook views."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._algorithms.tables import as_html, as_text
from gpuclust._model.pickling import PublicClass
from gpuclust._runtime.arrays import HostArray

# The margin over the baseline that a silhouette needs to stand out. k-means on noise varies by about this much.
LEAST_MARGIN = 0.05
# The lead in BIC that a mixture needs over the next best. A lead of 10 is odds of about 150 to 1.
LEAST_BIC_LEAD = 10.0
# How many ks are named after the best one.
N_RUNNERS_UP = 3


@dataclass(frozen=True, repr=False, eq=False)
class KChoice(metaclass=PublicClass):
    """Hold the scores that `choose_k` found for each number of clusters, and the best of them.

    `choose_k` makes this object, and each parameter below is a read-only attribute of it. The curves are NumPy arrays,
    in the order of `ks`. Printing it shows a verdict and a table.

    Parameters
    ----------
    ks : ndarray of shape (n_ks,)
        The numbers of clusters that were tried, in rising order.
    inertia : ndarray of shape (n_ks,)
        For each k, the weighted sum of squared distances from the samples to the centroids of their clusters. Samples
        labelled as noise are left out.
    silhouette : ndarray of shape (n_ks,)
        For each k, the mean silhouette coefficient. It is NaN where the fit gave fewer than two clusters.
    standard_error : ndarray of shape (n_ks,)
        The standard error of each silhouette that comes from scoring a subsample. It is 0 if all samples were scored.
    n_scored : int
        The number of samples whose silhouettes were computed.
    elbow_k : int or None
        The k at which the inertia bends most, on logarithmic axes. It is None for fewer than three ks.
    best_k : int
        The k with the highest silhouette, or for a mixture the lowest BIC.
    best_model : estimator
        The estimator or pipeline, fitted with `best_k` clusters.
    baseline : float
        The silhouette that k-means reaches at `best_k` on noise with no clusters. The noise is uniform, or as skewed as
        the data, whichever scores more.
    bic : ndarray of shape (n_ks,) or None, default=None
        For each k, the Bayesian information criterion, if the estimator is a mixture. Lower is better.
    davies_bouldin : ndarray of shape (n_ks,), default=None
        For each k, the `davies_bouldin_score`. Lower is better. It is NaN where that function would refuse the labels.
        Under cosine and haversine, it is that of the samples as unit vectors.
    calinski_harabasz : ndarray of shape (n_ks,), default=None
        For each k, the `calinski_harabasz_score`, taken in the same way. Higher is better.
    stability : ndarray of shape (n_ks,) or None, default=None
        For each k, how alike the clusters of different subsamples are, if `n_resamples` was given. As in Ben-Hur,
        Elisseeff and Guyon (2002), two subsamples are compared on the samples that they share. This is the mean
        adjusted Rand index of each subsample and the next: 1 for the same clusters, and about 0 for unrelated ones. It
        is NaN for k=1.

    Attributes
    ----------
    runners_up : list of int
        Up to three ks with the next best scores, best first.
    stands_out : bool
        Whether the best silhouette is clearly above `baseline`, or for a mixture, the best BIC clearly under the
        others.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import choose_k
    >>> X, _ = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choice = choose_k(X, range(2, 7), random_state=0)
    >>> choice.best_k, choice.stands_out
    (3, True)
    >>> choice.best_model.cluster_centers_.shape
    (3, 2)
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
    bic: HostArray | None = None
    davies_bouldin: HostArray | None = None
    calinski_harabasz: HostArray | None = None
    stability: HostArray | None = None

    @property
    def runners_up(self) -> list[int]:
        """List up to three ks with the next best scores after `best_k`, best first."""
        costs = -self.silhouette if self.bic is None else self.bic
        ranked = np.argsort(costs, kind="stable")[1 : 1 + N_RUNNERS_UP]
        return [int(self.ks[at]) for at in ranked if not np.isnan(costs[at])]

    @property
    def stands_out(self) -> bool:
        """Tell whether the best silhouette, less two standard errors, beats `baseline` by more than 0.05.

        For a mixture, tell whether its BIC is lower than every other by more than 10.
        """
        if self.bic is not None:
            return bool((self.bic[self.ks != self.best_k] > self.bic.min() + LEAST_BIC_LEAD).all())
        at = np.nanargmax(self.silhouette)
        return bool(self.silhouette[at] - 2 * self.standard_error[at] > self.baseline + LEAST_MARGIN)

    def __repr__(self) -> str:
        table = self._table()
        return as_text(self._verdict(), table, flush_left=[len(table[0]) - 1])

    def _repr_html_(self) -> str:
        table = self._table()
        return as_html(self._verdict(), table, flush_left=[len(table[0]) - 1])

    def _verdict(self) -> str:
        """Return a few sentences that name the best k, and say whether it stands out."""
        if self.bic is None:
            best = f"k={self.best_k}, with a silhouette of {np.nanmax(self.silhouette):.3f}"
        else:
            best = f"k={self.best_k}, with a BIC of {self.bic.min():.1f}"
        if self.stands_out:
            verdict = f"Best for {type(self.best_model).__name__}: {best}."
        elif self.bic is not None:
            verdict = f"No k stands out. The best is {best}, and another is within {LEAST_BIC_LEAD:g} of that."
        else:
            verdict = f"No k stands out. The best is {best}, and data with no clusters scores {self.baseline:.3f}."
        if self.runners_up:
            verdict += f" Runners-up: {', '.join(map(str, self.runners_up))}."
        if self.standard_error.any():
            verdict += f" Scored on a sample of {self.n_scored:,} rows."
        return verdict

    def _table(self) -> list[tuple[str, ...]]:
        """Return the cells of the table as text: a header, and then a row for each k."""
        columns = [["k", *map(str, self.ks)], ["silhouette"]]
        for silhouette, error in zip(self.silhouette, self.standard_error, strict=True):
            columns[1].append(f"{silhouette:.4f}" + (f" ± {error:.4f}" if error else ""))
        curves = [
            ("inertia", self.inertia, ".6g"),
            ("Davies-Bouldin", self.davies_bouldin, ".4f"),
            ("Calinski-Harabasz", self.calinski_harabasz, ".6g"),
            ("stability", self.stability, ".3f"),
            ("BIC", self.bic, ".1f"),
        ]
        for title, curve, form in curves:
            if curve is not None:
                columns.append([title, *(format(value, form) for value in curve)])
        columns.append(["", *map(self._notes, self.ks)])
        return list(zip(*columns, strict=True))

    def _notes(self, k: int) -> str:
        """Return the words that mark a k in the table."""
        notes = {"best": k == self.best_k, "runner-up": k in self.runners_up, "elbow": k == self.elbow_k}
        return ", ".join(note for note, holds in notes.items() if holds)
