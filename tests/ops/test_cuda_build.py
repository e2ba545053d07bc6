"""The CUDA kernels compile for real cards."""

import re
import subprocess

import pytest
from kernel_sources import KERNEL, KERNEL_FILES

from gpuclust._ops.cuda import runtime


def runs_on(file, card):
    if "f64" in file:
        return card >= 90
    return card == 90 if "hopper" in file else card >= 80 or "f16" not in file


BUILDS = [(file, card) for file in KERNEL_FILES for card in (75, 80, 90, 120) if runs_on(file, card)]
READING_16_BITS = [file for file in KERNEL_FILES if file.startswith(("nearest", "sums", "seeding", "distances"))]


def compiled(file, element, architecture):
    """The compiler's log, and the machine code."""
    from cuda.bindings import nvrtc

    # CuPy adds the first three of the later flags itself.
    code = runtime.source(file, element)
    flags = " ".join(runtime.compile_options(code))
    flags += f" -ftz=true --device-as-default-execution-space -arch=sm_{architecture} --ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags.split()), flags.encode().split())
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), cubin


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("file", "architecture", "element"),
    [(*build, element) for build in BUILDS for element in ("float", "double")]
    + [(file, 90, element) for file in READING_16_BITS for element in ("Half", "Bfloat16")],
)
def test_kernels_compile_without_spills(file, element, architecture):
    log, _ = compiled(file, element, architecture)
    assert "Performance Loss" not in log  # as when the compiler waits for each of Hopper's products
    spills = dict(re.findall(r"Function properties for (\w+).*?(\d+) bytes spill stores", log, re.S))
    assert spills.keys() >= {name for name, _ in KERNEL.findall(runtime.source(file, element))}
    assert not {name: size for name, size in spills.items() if size != "0"}


@pytest.mark.gpu
def test_a_quarter_of_the_tensor_filters_main_loop_multiplies(tmp_path):
    from cuda.pathfinder import find_nvidia_binary_utility

    (file := tmp_path / "filter.cubin").write_bytes(compiled("nearest_f16", "float", 90)[1])
    listing = subprocess.check_output([find_nvidia_binary_utility("nvdisasm"), "-c", file], text=True)
    loops = [
        body for _, body in re.findall(r"^(\.L_x_\d+):(?=(.*?BRA `\(\1\)))", listing, re.S | re.M) if len(body) < 10**5
    ]
    # At 128 features, a warp's tile is 128 products.
    n_instructions = min(body.count(";") for body in loops if body.count("HMMA") == 128)
    assert n_instructions <= 4 * 128
