PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA_VERSION ?= 13.0.2
IMAGE ?= gpuclust:cuda$(CUDA_VERSION)
GPU_RESULTS ?= build/gpu-check.txt
KERNEL_TESTS := tests/ops tests/test_silhouette.py
UNPINNED_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo test their-suite quick lint docs stress package-check bench sanitize gpu-check docker docker-test

demo: $(VENV)/has-demo
	$(BIN)/python examples/photo.py
	$(BIN)/python examples/segment.py
	$(BIN)/python examples/texts.py
	$(BIN)/python examples/tour.py
	$(BIN)/python examples/few_labels.py

test: $(VENV)/has-test $(VENV)/has-standin
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow"

# scikit-learn's own tests of the classes that both have.
their-suite: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -c tests/their_suite/pytest.ini

# The tuned CPU path, and the tests that take no path.
quick: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not gpu" -k "not portable and not guest"

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tests/check_docstrings.py

docs: $(VENV)/has-docs
	rm -rf docs/generated
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/site

# The property tests against brute force, with over 30,000 cases in all, and the slow cases of other tests.
stress: $(VENV)/has-test $(VENV)/has-standin
	HYPOTHESIS_PROFILE=stress $(BIN)/pytest -q -n auto -m hypothesis -k "not cupy-portable" tests
	$(BIN)/pytest -q -n auto -m "slow and not (hypothesis and not gpu)" tests

package-check:
	PYTHON=$(PYTHON) CUDA_VERSION=$(CUDA_VERSION) sh tests/packaging/check.sh

bench: $(VENV)/has-bench
	$(BIN)/python -m gpuclust
	$(UNPINNED_BLAS) $(BIN)/python -m bench $(SUITES)

# The CUDA kernels on the stand-in, under AddressSanitizer.
sanitize: $(VENV)/has-test $(VENV)/has-standin
	STANDIN_SANITIZE=1 ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so.6)" \
	$(BIN)/pytest -q -s -n auto --maxprocesses 4 -k "cupy-tuned or cupy-plain" $(KERNEL_TESTS)

# Installs nothing: it uses $(PYTHON) as it is. FILES= adds real embeddings to the race.
gpu-check: SHELL := bash -o pipefail
gpu-check: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	$(PYTHON) -m gpuclust --require-gpu
	$(PYTHON) -m pytest -q -m gpu -n 8 tests
	if command -v compute-sanitizer; then for tool in memcheck racecheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 $(PYTHON) -m pytest -q -m "gpu and not large" \
	        tests/ops/test_cuda.py -k "stage or every_kernel or widest" || exit; done; fi
	mkdir -p $(dir $(GPU_RESULTS))
	$(UNPINNED_BLAS) $(PYTHON) -m bench gpu $(if $(FILES),--files $(FILES)) | tee $(GPU_RESULTS)

docker:
	docker build --file docker/Dockerfile --build-arg CUDA_VERSION=$(CUDA_VERSION) --tag $(IMAGE) .

docker-test: docker
	docker run --rm --gpus all $(IMAGE)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -e . --group $*
	@touch $@
