"""Sizes that the launchers and the kernels share. `runtime.source` declares each of them in CUDA."""

THREADS = 256  # in every block
WARP = 32
FULL_GRID = 1056  # blocks: eight for each multiprocessor of an H100

TILE_ROWS = 128  # of the float32 nearest-centre tile
NARROW_FEATURES = 8  # with fewer, a thread holds a whole row
NARROW_CENTERS = 256  # with no more, a block holds all centres, and comparing all pairs is cheaper than bounds
NARROW_HELD = 4  # rows that share each read of a centre
LISTS = 4  # of rows that a stage of the search leaves to a later one

TILE_TARGETS = 64  # of the tensor-core tile
SLAB_WORDS = 16  # pairs of f16 features that it multiplies in one step
RESIDENT_FEATURES = 128  # with no more, queries stay in registers while all targets pass

TABLE_VALUES = 640  # sums that each warp can hold in shared memory
PIECE_ROWS = 256  # sorted rows that one block adds

STRIPE_ROWS = 256  # rows with one stored seeding total
SCORE, NEXT_SEED, FIRST_SEED = range(3)  # what a seeding pass does with its candidates
MOST_CANDIDATES = 8  # seeds that one pass over a stripe scores

DISTANCE_TILE = 64  # rows, and centres
PULL_TILE = 16  # centres, and features, whose fuzzy sums one block adds

CURVE_FEATURES = 4  # with no more, an order along a space-filling curve prunes as well as a k-d tree
