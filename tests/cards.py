"""Where the CuPy tests run: on a real card, else on the stand-in, else nowhere. Import this before CuPy."""

import ctypes
import os

import pytest
import standin

from gpuclust import backend


def _driver_sees_a_card():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


if not _driver_sees_a_card() and standin.why_unavailable() is None:
    standin.install(cards=2)

CARDS = backend.available_devices()[1:]
ON_STANDIN = standin.is_installed()
ON_REAL_CARD = bool(CARDS) and not ON_STANDIN

needs_real_card = pytest.mark.skipif(not ON_REAL_CARD, reason="needs a real card")
needs_two_cards = pytest.mark.skipif(len(CARDS) == 1, reason="needs two cards")
needs_counts = pytest.mark.skipif(ON_REAL_CARD, reason="only the stand-in counts device calls")


def require_cupy():
    if not CARDS:
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail(f"There is no card, and the stand-in can't run: {standin.why_unavailable()}")
