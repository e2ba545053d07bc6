"""The forms that a batch of a stream may take."""

from typing import Any


def rows_and_weights(batch: Any) -> tuple[Any, Any]:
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
