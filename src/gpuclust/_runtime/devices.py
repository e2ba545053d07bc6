"""Which devices exist, and moving an array to one by name."""

from typing import Any

import numpy as np

from gpuclust._runtime.arrays import Array, card_of, to_card, to_host
from gpuclust._runtime.settings import check_device_name, chosen_device

LEAST_CAPABILITY = 70  # compute capability 7.0; the sums need `__match_any_sync`, which came with Volta

_usable_cards: set[int] = set()


class DeviceUnavailableError(RuntimeError):
    """Signal that the requested device can't be used.

    This is a `RuntimeError`. Its message says what is missing: CuPy, the NVIDIA driver, the GPU itself, or a GPU that
    can run gpuclust's kernels.

    Examples
    --------
    >>> from gpuclust import backend
    >>> try:
    ...     X = backend.to_device([[0.0], [1.0]], "cuda:99")
    ... except backend.DeviceUnavailableError:
    ...     print("No such GPU")
    No such GPU
    """


def available_devices() -> list[str]:
    """List the devices on which gpuclust can compute.

    A GPU is listed only if CuPy can compile and run a trial kernel on it.

    Returns
    -------
    list of str
        ``"cpu"``, followed by ``"cuda:N"`` for each GPU that works, in order of N. Each is a valid `device` argument.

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
    """Move an array to the CPU or to a GPU.

    Nothing is copied if the array is already there.

    Parameters
    ----------
    x : array-like
        A NumPy or CuPy array, an array of another library such as PyTorch or JAX, or a list.
    device : {"cpu", "cuda", "cuda:N", "auto"}
        Where to put it. ``"cuda:N"`` is GPU number N. ``"cuda"`` is the GPU that already holds `x`, or else CuPy's
        current one. ``"auto"`` is that same GPU if it works, or else the first one that does, or else the CPU.

    Returns
    -------
    numpy.ndarray or cupy.ndarray
        The values of `x`, as a NumPy array on the CPU or as a CuPy array on a GPU.

    Raises
    ------
    DeviceUnavailableError
        If a GPU is requested and CuPy, the driver or the GPU is missing, or the GPU can't run gpuclust's kernels.
    ValueError
        If `device` is not one of the names above.

    Examples
    --------
    >>> from gpuclust import backend
    >>> X = backend.to_device([[0.0, 1.0], [2.0, 3.0]], "auto")
    >>> backend.to_device(X, "cpu")
    array([[0., 1.],
           [2., 3.]])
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
    """Return the start of a sentence about a card: its number, and its model if the driver gives that."""
    try:
        return f"Card {card}, {_cupy().cuda.runtime.getDeviceProperties(card)['name'].decode()},"
    except Exception:  # the error that is being reported matters more than this one
        return f"Card {card}"


def device_if_present(device: str | None) -> str | None:
    """Return the device that a call names, or else the default one, if this machine has it.

    Otherwise return None, which means to compute where the data lies.
    """
    if (name := chosen_device(device)) is not None:
        try:
            to_device(np.empty(0), name)
        except DeviceUnavailableError:
            return None
    return name


def _cupy() -> Any:
    """Import and return CuPy. Raise a `DeviceUnavailableError` if it is missing or sees no card."""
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
