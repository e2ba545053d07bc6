"""Sizes that the launchers and the kernels share. `runtime.source` declares each of them in CUDA."""

THREADS = 256  # in every block
WARP = 32

TILE_ROWS = 128  # of the float32 and float64 nearest-centre tile
NARROW_FEATURES = 8  # with fewer, a thread holds a whole row
NARROW_CENTERS = 256  # with no more, a block holds all centres, and comparing all pairs is cheaper than bounds
NARROW_ROWS = 2048  # that one such block labels
LISTS = 3  # of rows that a stage of the search leaves to the next
LOOSENED_ROWS = 2048  # whose bounds one block tests

TILE_TARGETS = 64  # of the tensor-core tile
SLAB_WORDS = 16  # pairs of f16 features that it multiplies in one step

TABLE_VALUES = 640  # sums that each warp can hold in shared memory
PIECE_ROWS = 1024  # sorted rows that one block adds; fewer spreads a large cluster over more blocks

STRIPE_ROWS = 256  # rows with one stored seeding total
SCORE, NEXT_SEED, FIRST_SEED = range(3)  # what a seeding pass does with its candidates
MOST_CANDIDATES = 8  # seeds that one pass over a stripe scores
