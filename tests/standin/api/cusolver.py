"""Takes the place of `cupy.linalg.eigh`, which calls cuSOLVER. NumPy does the work."""

import numpy as np

from standin import recording
from standin.api.memory import as_array, check_reachable


def eigh(matrix):
    import cupy

    matrix = cupy.ascontiguousarray(matrix)
    values, vectors = cupy.empty(len(matrix), matrix.dtype), cupy.empty_like(matrix)
    check_reachable([matrix.data.ptr], "eigh")
    given, found_values, found_vectors = (as_array(x.data.ptr, x.shape, x.dtype) for x in (matrix, values, vectors))
    with recording.inside():
        found_values[...], found_vectors[...] = np.linalg.eigh(given)
    recording.count("gemms")
    # Reducing it to a tridiagonal matrix reads a third of it for each row.
    recording.append("library_work", recording.Work(len(matrix) * matrix.nbytes // 3, float64=2 * len(matrix) ** 3))
    return values, vectors
