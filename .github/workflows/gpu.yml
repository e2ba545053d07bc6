name: GPU

# No pull_request trigger: code from a fork must never run on a self-hosted machine.
on:
  push:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    strategy:
      max-parallel: 1
      matrix:
        cuda: ["12.9.1", "13.0.2"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make docker-test CUDA_VERSION=${{ matrix.cuda }}
