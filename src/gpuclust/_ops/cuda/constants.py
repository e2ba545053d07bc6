"""Sizes that the launchers and the kernels share. `runtime.source` declares each of them in CUDA."""

THREADS = 256  # in every block
WARP = 32

TILE_ROWS = 128  # of the float32 and float64 nearest-centre tile
NARROW_FEATURES = 8  # with fewer, a thread holds a whole row

TILE_TARGETS = 64  # of the tensor-core tile
SLAB_WORDS = 16  # pairs of f16 features that it multiplies in one step

TABLE_VALUES = 704  # sums that each warp can hold in shared memory
TABLE_ROWS = 16384  # rows that one block adds into its tables

STRIPE_ROWS = 1024  # rows with one stored seeding total
MOST_CANDIDATES = 8  # seeds that one pass scores
