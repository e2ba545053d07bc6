"""Takes the place of the module `cupy.cuda.thrust`, whose sorts are precompiled for real cards."""

import math

import numpy as np

from standin import recording
from standin.api.memory import as_array, check_reachable
from standin.errors import Unsupported

available = True


@recording.inside()
def sort(dtype, data, _scratch, shape, descending=False):
    _start_sort(data, descending, dtype, shape)
    as_array(data, tuple(shape), dtype).sort(axis=-1, kind="stable")


@recording.inside()
def argsort(dtype, out, data, _scratch, shape, descending=False):
    _start_sort(data, descending, dtype, shape, payload_bytes=8)
    shape = tuple(shape)
    as_array(out, shape, np.intp)[...] = as_array(data, shape, dtype).argsort(axis=-1, kind="stable")


@recording.inside()
def lexsort(dtype, out, keys, n_keys, length):
    _start_sort(keys, False, dtype, (n_keys, length), payload_bytes=8)
    as_array(out, (length,), np.intp)[...] = np.lexsort(as_array(keys, (n_keys, length), dtype))


def _start_sort(data, descending, dtype, shape, payload_bytes=0):
    if descending:
        raise Unsupported("the stand-in has no descending sort")
    check_reachable([data], "sort")
    recording.count("sorts")
    key_bytes = np.dtype(dtype).itemsize  # a radix sort reads and writes everything for each byte of the key
    recording.append("library_work", recording.Work(2 * key_bytes * (key_bytes + payload_bytes) * math.prod(shape)))
