#!/bin/sh
# Install the last commit from the wheel, the sdist and a git URL, each outside the checkout and with no extras.
# The wheel is installed a second time with the lowest dependency versions that pyproject.toml declares.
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
