"""Which devices exist, and moving an array to one by name."""

from typing import Any

import numpy as np

from gpuclust._runtime.arrays import Array, card_of, to_card, to_host
from gpuclust._runtime.settings import check_device_name, chosen_device

LEAST_CAPABILITY = 70  # the sums need `__match_any_sync`, which came with Volta

_usable_cards: set[int] = set()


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
        cards = range(_cupy().cuda.runtime.getDeviceCount())
    except DeviceUnavailableError:
        cards = range(0)
    return ["cpu", *(f"cuda:{card}" for card in cards if _why_unusable(card) is None)]


def to_device(x: Array, device: str) -> Array:
    """Return x as a NumPy array for "cpu", or as a CuPy array for "cuda" and "cuda:N".

    "auto" takes a GPU if one works. "cuda" and "auto" leave an array that is on a card on that
    card. Nothing is copied if x is already there.

    Raises
    ------
    DeviceUnavailableError
        If CuPy, the driver or the card is missing, or the card can't run the kernels.
    """
    if check_device_name(device) == "auto":
        device = _best_device(x)
    if device == "cpu":
        return to_host(x)
    n_cards = _cupy().cuda.runtime.getDeviceCount()
    card = _nearest_card(x) if device == "cuda" else int(device.removeprefix("cuda:"))
    if card >= n_cards:
        raise DeviceUnavailableError(f"There is no card {device!r}: the last one is 'cuda:{n_cards - 1}'.")
    require_usable(card)
    return to_card(x, card)


def require_usable(card: int) -> None:
    """Raise an error that names the card and the cause, if gpuclust can't run on it."""
    if reason := _why_unusable(card):
        raise DeviceUnavailableError(f"{reason} Pass device='cpu'.")


def _best_device(x: Array) -> str:
    """Return the nearest card if it works, or else the first one that does, or else "cpu"."""
    cards = available_devices()[1:]
    if not cards:
        return "cpu"
    nearest = f"cuda:{_nearest_card(x)}"
    return nearest if nearest in cards else cards[0]


def _nearest_card(x: Array) -> int:
    """Return the card that holds x, or else the current one."""
    card = card_of(x)
    return _cupy().cuda.runtime.getDevice() if card is None else card


def _why_unusable(card: int) -> str | None:
    """Return a sentence that says why kernels can't run on this card, or None if a trial kernel has compiled and run.

    Only a success is remembered, because a card may be full or busy for a moment.
    """
    if card in _usable_cards:
        return None
    cupy = _cupy()
    try:
        with cupy.cuda.Device(card) as device:
            if (capability := int(device.compute_capability)) < LEAST_CAPABILITY:
                return (
                    f"{_name_of(card)} has compute capability {capability / 10} (sm_{capability}), and gpuclust needs "
                    f"{LEAST_CAPABILITY / 10} (sm_{LEAST_CAPABILITY}) or later."
                )
            cupy.RawKernel('extern "C" __global__ void probe() {}', "probe")((1,), (1,), ())
    except Exception as error:  # CuPy's errors for a missing compiler, an old driver or a busy card share no base
        return f"CuPy can't run a kernel on card {card} ({type(error).__name__}: {error})."
    _usable_cards.add(card)
    return None


def _name_of(card: int) -> str:
    try:
        return f"Card {card}, {_cupy().cuda.runtime.getDeviceProperties(card)['name'].decode()},"
    except Exception:  # the error that is being reported matters more than this one
        return f"Card {card}"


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
