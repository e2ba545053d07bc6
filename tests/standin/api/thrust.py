"""Takes the place of the module `cupy.cuda.thrust`, whose sorts are precompiled for real cards."""

import numpy as np

from standin import recording
from standin.api.memory import as_array, check_reachable
from standin.errors import Unsupported

available = True


def sort(dtype, data, _scratch, shape, descending=False):
    _start_sort(data, descending)
    as_array(data, tuple(shape), dtype).sort(axis=-1, kind="stable")


def argsort(dtype, out, data, _scratch, shape, descending=False):
    _start_sort(data, descending)
    shape = tuple(shape)
    as_array(out, shape, np.intp)[...] = as_array(data, shape, dtype).argsort(axis=-1, kind="stable")


def lexsort(dtype, out, keys, n_keys, length):
    _start_sort(keys, descending=False)
    as_array(out, (length,), np.intp)[...] = np.lexsort(as_array(keys, (n_keys, length), dtype))


def _start_sort(data, descending):
    if descending:
        raise Unsupported("the stand-in has no descending sort")
    check_reachable([data], "sort")
    recording.count("sorts")
