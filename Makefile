PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UNPINNED_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo test lint bench gpu-check

demo: $(VENV)/has-demo
	$(BIN)/python examples/photo.py
	$(BIN)/python examples/tour.py
	$(BIN)/python examples/few_labels.py

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(UNPINNED_BLAS) $(BIN)/python -m bench $(SUITES)

# Installs nothing: it uses $(PYTHON) as it is.
gpu-check: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	$(PYTHON) -m gpuclust --require-gpu
	$(PYTHON) -m pytest -q -m gpu -n 4
	$(UNPINNED_BLAS) $(PYTHON) -m bench gpu

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e . --group $*
	@touch $@
