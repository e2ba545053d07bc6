"""A layout of many clusters in a plane, for rows whose principal components show little of them.

Each cluster gets an *anchor*, and similar clusters get nearby ones. A row is then drawn near the anchors of the
clusters whose means are nearest it. Its own label plays no part in that, so clusters that overlap still look mixed.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gpuclust._algorithms.pca.estimator import PCA
from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import HostArray

MOST_ANCHORS = 300  # only the largest clusters get one; more would be too small to see
STEPS = 400  # of moving the anchors; more settle them better
NEIGHBORS = 3  # the anchors that attract each one
SHARPNESS = 5.0  # how quickly an anchor's pull on a row fades, for each usual lead of the nearest mean over the next
SPREAD = 0.15  # of the rows around their places, as a share of the distance between neighbouring anchors


def cluster_layout(rows: HostArray, codes: HostArray) -> HostArray:
    """Return two coordinates for each row. `codes` number two or more clusters from 0, with -1 for noise."""
    means, sizes, _ = label_moments(rows, None, (codes + 1).astype(np.int32), int(codes.max()) + 2)
    largest = 1 + np.argsort(-sizes[1:], kind="stable")[:MOST_ANCHORS]
    means = means[largest[sizes[largest] > 0]]
    squared = PreparedCenters(means).distances(rows) ** 2
    behind = squared - squared.min(axis=1, keepdims=True)
    usual_lead = np.median(np.partition(behind, 1, axis=1)[:, 1]) or 1.0
    pulls = np.exp(-SHARPNESS * behind / usual_lead)
    pulls /= pulls.sum(axis=1, keepdims=True)
    return pulls @ _anchors(means) + SPREAD * _standard_plane(rows - pulls @ means)


def _anchors(means: HostArray) -> HostArray:
    """Return a point for each mean. Those of near means attract, and all repel within a distance of 1."""
    count = len(means)
    between = squareform(pdist(means))
    is_near = between.argsort(axis=1, kind="stable").argsort(axis=1) <= NEIGHBORS
    attraction = (is_near + 0.0 + is_near.T) / (2 * NEIGHBORS)
    anchors = _standard_plane(means) * np.sqrt(count) / 2 + np.random.default_rng(0).normal(0, 0.01, (count, 2))
    for cooling in np.linspace(1, 0, STEPS):
        offsets = anchors[:, None] - anchors
        distances = np.maximum(np.hypot(offsets[..., 0], offsets[..., 1]), 1e-9)
        pushes = np.maximum(1 - distances, 0) / distances / 2 - cooling * (attraction / 8 + 0.01 / count)
        anchors += np.einsum("ij,ijk->ik", pushes, offsets) / 2
    return anchors


def _standard_plane(rows: HostArray) -> HostArray:
    """Return the rows' first two principal components, each scaled to a variance of 1."""
    return np.asarray(PCA(2, whiten=True, device="cpu").fit_transform(rows))
