"""Pickles name a class as `gpuclust.Name`, so that its file can move."""

import copyreg
import sys
import threading
from abc import ABCMeta
from typing import Any

_next_to_pickle = threading.local()


class PublicClass(ABCMeta):
    """A metaclass whose classes are pickled as `gpuclust.Name`, and yet keep their true `__module__`.

    `pickle` and `inspect` both read `__module__`, and `inspect` needs the true one to find the source. So only the one
    read that follows `_reduce`, which is pickle's, gets "gpuclust".
    """

    def __getattribute__(cls, name: str) -> Any:
        if name == "__module__" and vars(_next_to_pickle).pop("cls", None) is cls:
            return "gpuclust"
        return super().__getattribute__(name)


def _reduce(cls: PublicClass) -> str:
    """Return the name under which to pickle a class. If it is public, its next `__module__` will be "gpuclust"."""
    if getattr(sys.modules["gpuclust"], cls.__name__, None) is cls:  # and not a user's subclass
        _next_to_pickle.cls = cls
    return cls.__qualname__


copyreg.pickle(PublicClass, _reduce)
