"""Checks whether this machine can run the stand-in."""

import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

# The hooks depend on how this series binds CUDA, and on CUDA 12's structs.
CUPY_PACKAGE = "cupy-cuda12x"
CUPY_SERIES = "14.3"
OLDEST_GCC = 12  # the first with _Float16 on x86-64
CPU_FEATURES = {"avx2", "bmi2", "f16c", "fma"}


def why_unavailable():
    """Return None if the stand-in can run here, and otherwise the reason."""
    return _platform_problem() or _compiler_problem() or _package_problem()


def _platform_problem():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the stand-in needs Linux on x86-64"
    if missing := CPU_FEATURES - set(Path("/proc/cpuinfo").read_text().split()):
        return f"the stand-in needs a CPU with {', '.join(sorted(missing))}"
    return None


def _compiler_problem():
    if not shutil.which("gcc"):
        return "the stand-in needs gcc"
    version = subprocess.check_output(["gcc", "-dumpversion"], text=True).strip()
    if int(version.split(".")[0]) < OLDEST_GCC:
        return f"the stand-in needs gcc {OLDEST_GCC} or later, not {version}"
    return None


def _package_problem():
    for package in (CUPY_PACKAGE, "cuda-bindings", "nvmath-python"):
        try:
            version = metadata.version(package)
        except metadata.PackageNotFoundError:
            return f"the stand-in needs {package}, which is not installed"
        if package == CUPY_PACKAGE and not version.startswith(f"{CUPY_SERIES}."):
            return f"the stand-in needs CuPy {CUPY_SERIES}, not {version}"
    return None
