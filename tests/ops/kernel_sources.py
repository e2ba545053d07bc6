"""The CUDA kernels' files, names and parameter types, read from their source."""

import re
import subprocess
from functools import cache
from importlib.resources import files

KERNEL_FILES = sorted(
    file.name.removesuffix(".cu")
    for file in (files("gpuclust._ops.cuda") / "kernels").iterdir()
    if file.name.endswith(".cu")
)
KERNEL = re.compile(r'extern "C" __global__ void (?:__launch_bounds__\(.+?\)\s+)?(\w+)\((.*?)\) \{', re.S)
DTYPES = {
    "bool": "bool",
    "int": "int32",
    "unsigned": "uint32",
    "Index": "int64",
    "float": "float32",
    "double": "float64",
}


@cache
def parameter_types(code):
    """For each kernel, its parameters' dtype names, with * after a pointer's."""
    expanded = subprocess.run(["gcc", "-E", "-P", "-xc", "-"], input=code, text=True, capture_output=True, check=True)
    dtypes = DTYPES | {alias: DTYPES[name] for alias, name in re.findall(r"using (Element|Stored) = (\w+)", code)}

    def type_of(parameter):
        return dtypes[re.findall(r"\w+", parameter.replace("const ", ""))[0]] + "*" * ("*" in parameter)

    return {name: list(map(type_of, parameters.split(","))) for name, parameters in KERNEL.findall(expanded.stdout)}
