"""Sizes that the launchers and the kernels share. `runtime.source` declares each of them in CUDA."""

THREADS = 256  # in a block, unless its launch says otherwise
WARP = 32
FULL_GRID = 1056  # blocks: eight for each multiprocessor of an H100

TILE_ROWS, TILE_CENTERS = 128, 64  # of the float32 nearest-centre tile
RANKING_WORDS = 5  # that it finds for a row: three scores and two labels
NARROW_FEATURES = 8  # with fewer, a thread holds a whole row
NARROW_CENTERS = 256  # with no more, a block holds all centres, and comparing all pairs is cheaper than bounds
NARROW_HELD = 4  # rows that share each read of a centre
LISTS = 4  # of rows that a stage of the search leaves to a later one
RIVALS = 3  # centres beside a row's own that have a bound each; more leave fewer rows to search, and take more memory
BOUNDS_WORDS = 2 + 2 * RIVALS  # in a row's bounds
LOOSENED_ROWS = 1024  # whose bounds one block loosens; more need fewer atomics, and leave fewer blocks

TILE_TARGETS = 64  # of the tensor-core tile
SLAB_WORDS = 16  # pairs of f16 features that it multiplies in one step
RESIDENT_FEATURES = 128  # with no more, queries stay in registers while all targets pass

HOPPER_TILE = 128  # centres in a product on sm_90a
HOPPER_SLAB_FEATURES = 64  # of each row in a slab, which is what a bulk copy brings
GROUP_ROWS = 64  # that four warps multiply together
MOST_GROUPS = 4  # in a block; more would not have the registers
MOST_SLOTS = 9  # in the ring of slabs; more let the groups drift further apart

GRID_FEATURES = 3  # with more, a grid that fits the cache is too coarse to prune
GRID_THREADS = 768  # in the one block on each multiprocessor; more would not have the registers
GRID_HELD = 2  # rows that a thread asks for before it waits for one

MOST_WARP_ROWS = 128  # that a warp checks for new labels at once

STRIPE_ROWS = 256  # rows with one stored seeding total
MOST_CANDIDATES = 8  # seeds that one pass over a stripe scores

DISTANCE_TILE = 64  # rows, and centres
PULL_TILE = 16  # centres, and features, whose fuzzy sums one block adds

CURVE_FEATURES = 4  # with no more, an order along a space-filling curve prunes as well as a k-d tree
