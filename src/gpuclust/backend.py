"""Choose where and how gpuclust computes: list the devices, move arrays between them, and change settings."""

from gpuclust._runtime.devices import DeviceUnavailableError, available_devices, to_device
from gpuclust._runtime.settings import config

__all__ = ["DeviceUnavailableError", "available_devices", "config", "to_device"]
