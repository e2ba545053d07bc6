"""Which devices exist, and moving an array to one by name."""

from typing import Any

import numpy as np

from gpuclust._runtime.arrays import Array, card_of, to_card, to_host
from gpuclust._runtime.settings import check_device_name, chosen_device


class DeviceUnavailableError(RuntimeError):
    """The device that was asked for can't be used. The message says what is missing."""


def available_devices() -> list[str]:
    """The devices that work here: "cpu", then "cuda:0" and so on.

    Examples
    --------
    >>> from gpuclust import backend
    >>> backend.available_devices()[0]
    'cpu'
    """
    try:
        cards = _cupy().cuda.runtime.getDeviceCount()
    except DeviceUnavailableError:
        cards = 0
    return ["cpu", *(f"cuda:{card}" for card in range(cards))]


def to_device(x: Array, device: str) -> Array:
    """Return x as a NumPy array for "cpu", or as a CuPy array for "cuda" and "cuda:N".

    "auto" takes a GPU if one works. "cuda" and "auto" leave an array that is on a card on that
    card. Nothing is copied if x is already there.

    Raises
    ------
    DeviceUnavailableError
        If CuPy, the driver or the card is missing.
    """
    if check_device_name(device) == "auto":
        device = "cuda" if len(available_devices()) > 1 else "cpu"
    if device == "cpu":
        return to_host(x)
    cupy = _cupy()
    if device == "cuda":
        card = card_of(x)
        return to_card(x, cupy.cuda.runtime.getDevice() if card is None else card)
    card = int(device.removeprefix("cuda:"))
    cards = cupy.cuda.runtime.getDeviceCount()
    if card >= cards:
        raise DeviceUnavailableError(f"There is no card {device!r}: the last one is 'cuda:{cards - 1}'.")
    return to_card(x, card)


def device_if_present(device: str | None) -> str | None:
    """The chosen device, or None (where the data lies) if this machine lacks it."""
    if (name := chosen_device(device)) is not None:
        try:
            to_device(np.empty(0), name)
        except DeviceUnavailableError:
            return None
    return name


def _cupy() -> Any:
    """CuPy, once it is known to see a card."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceUnavailableError(
            "A CUDA device needs CuPy, which could not be imported. In a clone of gpuclust, run "
            'pip install ".[cuda12]" or pip install ".[cuda13]", to match the CUDA version in nvidia-smi.'
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        missing = "no CUDA card is visible" if "NoDevice" in str(error) else "no working NVIDIA driver was found"
        raise DeviceUnavailableError(f"CuPy is installed, but {missing} ({error}).") from error
    return cupy
