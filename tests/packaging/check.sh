#!/bin/sh
# Install the last commit from the wheel, the sdist and a git URL, each outside the checkout and with no extras.
# The wheel is installed a second time with the lowest dependency versions that pyproject.toml declares.
# Then the extras are checked at their lowest versions, and the Docker image's install script in a clean environment.
set -eu
root=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" clone
"${PYTHON:-python3}" -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist clone >/dev/null

check() {
    echo "== $*"
    "${PYTHON:-python3}" -m venv --clear venv
    venv/bin/pip install --quiet --only-binary numpy,scipy,numba,llvmlite,scikit-learn "$@"
    venv/bin/python clone/tests/packaging/installed.py clone/README.md
}

check dist/*.whl
check dist/*.tar.gz
check "git+file://$work/clone"
sed -n '/^dependencies = /,/^]/s/.*"\(.*\)>=\(.*\)".*/\1==\2/p' clone/pyproject.toml >lowest.txt
check dist/*.whl --constraint lowest.txt

echo "== the extras at their lowest versions, and the oldest JAX that works with the lowest NumPy"
sed -n 's/^\(dask\|plot\) = \["\([a-z]*\).*>=\(.*\)"\]/\2==\3/p' clone/pyproject.toml >>lowest.txt
venv/bin/pip install --quiet --constraint lowest.txt "$(echo dist/*.whl)[dask,plot]" jax==0.4.38 jaxlib==0.4.38
venv/bin/python clone/tests/packaging/extras.py

echo "== docker/install.sh"
cd clone
sh docker/install.sh ../image "${CUDA_VERSION:-13.0.2}" >/dev/null
../image/bin/python -m pytest -q -m gpu --collect-only tests >/dev/null
PYTHONPATH=tests/ops ../image/bin/python tests/packaging/image.py
