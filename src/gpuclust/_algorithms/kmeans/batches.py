"""Reading an iterable of batches into a stream, for `MiniBatchKMeans.fit_batches`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.fit import Search
from gpuclust._algorithms.kmeans.stream import Stream
from gpuclust._data.dataset import Dataset
from gpuclust._data.opening import open_new_dataset
from gpuclust._model.estimator import Estimator
from gpuclust._runtime.devices import to_device
from gpuclust._runtime.settings import chosen_device


class BatchesRead(NamedTuple):
    """What is left of an iterable of batches once it has been read."""

    stream: Stream
    last_rows: Dataset  # of the last batch that had any; they give the features, the device and the kind of array
    n_batches: int  # including empty ones


def read_batches(batches: Iterable[Any], search: Search, least_held: int, device: str | None) -> BatchesRead:
    """Add every batch to a new stream's summary, without clustering it.

    The batches may be readable only once, so a missing device is refused before the first is read, and starting centres
    of the wrong shape before the second. At least `least_held` rows are held before they are condensed.
    """
    if required_device := chosen_device(device):
        to_device(np.empty(0), required_device)
    has_given_centers = search.starts.name is None and not callable(search.starts.init)
    features = Estimator()  # remembers the number and names of the features so far
    stream = Stream()
    n_present = 0
    for number, batch in enumerate(batches):
        X, weights = _rows_and_weights(batch)
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if n_rows == 0:
            continue
        try:
            with open_new_dataset(X, weights, device=device, embed=search.metric.embed) as rows:
                if stream.parts:
                    features._checked(rows)
                elif has_given_centers:
                    search.starts.draw(rows, search.k, search.metric)  # only to check them
                features._store_fit(rows)
                rows = search.on_needed_columns(rows, *stream.used_columns(rows.n_features))
                stream = stream.beside(rows).with_rows(rows, search.k, least_held, search.generator)
                n_present += rows.n_present
        except ValueError as error:
            raise ValueError(f"In batch {number}: {error}") from error
    if n_present < search.k:
        raise ValueError(f"n_clusters={search.k} is more than the number of rows in the batches, {n_present}.")
    return BatchesRead(stream, rows, n_batches=number + 1)


def _rows_and_weights(batch: Any) -> tuple[Any, Any]:
    """Return a batch's rows, and its weights or None.

    A batch is a matrix, or a tuple of a matrix and perhaps its weights. A torch `DataLoader` yields lists in place of
    tuples, and their second item is more often a label than a weight. So integers there are refused.
    """
    is_listed = isinstance(batch, list) and len(batch) > 0 and len(getattr(batch[0], "shape", ())) >= 2
    if not (is_listed or isinstance(batch, tuple)):
        return batch, None
    if len(batch) not in (1, 2):
        raise ValueError(f"A batch must be a matrix, or a tuple of one and its weights, but has {len(batch)} items.")
    if is_listed and len(batch) == 2 and "float" not in str(getattr(batch[1], "dtype", "")):
        raise ValueError(
            "A batch is a list of rows and of values that are not floats, and may be labels. To leave them out, pass "
            "(X for X, _ in batches). If they are weights, pass map(tuple, batches)."
        )
    return batch[0], batch[1] if len(batch) == 2 else None
