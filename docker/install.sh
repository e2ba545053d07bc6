#!/bin/sh
# install.sh VENV CUDA_VERSION: gpuclust, its tests' needs, and CuPy with the CUDA libraries and headers that it
# compiles against at run time.
set -eu
venv=$1 version=$2
python3 -m venv "$venv"
"$venv/bin/pip" install --no-cache-dir "pip>=25.1"
"$venv/bin/pip" install --no-cache-dir ".[dask-cuda${version%%.*}]" "cuda-toolkit==${version%.*}.*" --group test \
    --group disassembler
