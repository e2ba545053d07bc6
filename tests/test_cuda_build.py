"""The CUDA kernels compile for real cards, and the emulator catches what it claims to."""

import re
import sys
from importlib.resources import files

import array_api_strict as xp
import emulator
import numpy as np
import pytest

from gpuclust._ops.cuda import runtime

KERNEL_FILES = sorted(
    file.name[:-3] for file in (files("gpuclust._ops.cuda") / "kernels").iterdir() if file.name.endswith(".cu")
)


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")
@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize("file", KERNEL_FILES)
def test_kernels_compile_without_spills(file, element, architecture):
    from cuda.bindings import nvrtc

    if "halves" in file and architecture < 80:
        pytest.skip("tensor-core kernels need sm_80")
    code = runtime.source(file, element)
    # CuPy adds the second and third of these itself.
    flags = f"--std=c++17 -ftz=true --device-as-default-execution-space -arch=sm_{architecture} --ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags.split()), flags.encode().split())
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == 0, log.decode()
    spills = dict(re.findall(r"Function properties for (\w+).*?(\d+) bytes spill stores", log.decode(), re.S))
    assert spills.keys() >= set(emulator.kernel_names(code)) and set(spills.values()) == {"0"}, log.decode()


def reverse_in_emulator(barrier, count=np.int32(64)):  # noqa: B008
    code = f"""extern "C" __global__ void reverse(float* values, int count) {{
        __shared__ float shared[64];
        shared[threadIdx.x] = values[threadIdx.x];
        {barrier}
        values[threadIdx.x] = shared[count - 1 - threadIdx.x];
    }}"""
    values = xp.arange(64, dtype=xp.float32, device=emulator.DEVICE)
    emulator.load_kernel(code, "reverse")((1,), (64,), (values, count))
    return values._array


def test_the_emulator_exposes_faults():
    assert reverse_in_emulator("__syncthreads();").tolist() == list(range(63, -1, -1))
    assert np.isnan(reverse_in_emulator("")).any()
    with pytest.raises(RuntimeError, match="deadlock"):
        reverse_in_emulator("if (threadIdx.x) __syncthreads();")
    with pytest.raises(AssertionError, match="takes i4"):
        reverse_in_emulator("", count=np.int64(64))
