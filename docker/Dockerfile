# The GPU tests, for CUDA CI runners. CUDA_VERSION is 12.9.1 or 13.0.2.
ARG CUDA_VERSION=13.0.2
FROM nvidia/cuda:${CUDA_VERSION}-base-ubuntu24.04

# The base image sets CUDA_VERSION, and pins the distribution's packages closely enough.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends make python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tester

WORKDIR /home/tester/gpuclust
COPY . .
RUN sh docker/install.sh /opt/venv "${CUDA_VERSION}" && chown -R tester .

USER 10001
ENV PATH=/opt/venv/bin:${PATH}
# Compiles the CPU kernels into the user's cache. A card's are compiled when the container starts.
RUN python -m gpuclust
CMD ["sh", "-c", "python -m gpuclust --require-gpu && python -m pytest -q -m gpu -n 4 tests"]
