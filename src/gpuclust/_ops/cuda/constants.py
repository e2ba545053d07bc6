"""Sizes that the launchers and the kernels share.

`runtime.source` declares a constant in CUDA for every kernel file that names it. Many are tied to a kernel's layout of
threads, so read the kernel before changing one.
"""

THREADS = 256  # threads in a block, unless its launch says otherwise
WARP = 32  # threads in a warp
FULL_GRID = 1056  # blocks that fill a large card: eight for each multiprocessor of an H100

# The nearest centre in float32 (nearest.cu and nearest_narrow.cu).
TILE_ROWS = 128  # rows in the float32 filter's tile
TILE_CENTERS = 64  # centres in that tile
RANKING_WORDS = 5  # 32-bit words that the tile finds for a row: three scores and two labels
NARROW_FEATURES = 8  # with fewer features, a thread holds a whole row
NARROW_CENTERS = 256  # up to this many, a block holds all centres, and comparing all pairs is cheaper than bounds
NARROW_HELD = 4  # rows that a thread holds, and that share each read of a centre
LISTS = 4  # lists of the rows that one stage of the search leaves to a later one
RIVALS = 3  # centres beside a row's own that have a bound each; more leave fewer rows to search, and take more memory
BOUNDS_WORDS = 2 + 2 * RIVALS  # 32-bit words in a row's bounds: two bounds, and a bound and a label for each rival
LOOSENED_ROWS = 1024  # rows whose bounds one block loosens; more need fewer atomics, and leave fewer blocks

# Products on tensor cores (tensor_tile.cuh).
TILE_TARGETS = 64  # centres, or other rows, that a block's queries are multiplied by at once
SLAB_WORDS = 16  # pairs of f16 features that the tile multiplies in one step
RESIDENT_FEATURES = 128  # up to this many, queries stay in registers while all targets pass

# The nearest centre on sm_90a (nearest_hopper.cu).
HOPPER_TILE = 128  # centres in one product
HOPPER_SLAB_FEATURES = 64  # features of each centre in a slab, which is what one bulk copy brings
GROUP_ROWS = 64  # rows that a group of four warps multiplies together
MOST_GROUPS = 4  # groups in a block; more would not have the registers
MOST_SLOTS = 9  # slabs that the ring in shared memory holds; more let the groups drift further apart

# The nearest centre through a grid of cells (nearest_grid.cu).
GRID_FEATURES = 3  # with more features, a grid that fits the cache is too coarse to prune
GRID_THREADS = 768  # threads in the one block on each multiprocessor; more would not have the registers
GRID_HELD = 2  # rows that a thread starts to load before it waits for one

# Sums by label (sums.cu).
MOST_WARP_ROWS = 128  # rows that a warp checks for new labels at once

# k-means++ (seeding.cu).
STRIPE_ROWS = 256  # consecutive rows that share one stored total of their masses
MOST_CANDIDATES = 8  # candidate seeds that one pass over a stripe scores

# Distances and fuzzy c-means (distances.cu and fuzzy.cu).
DISTANCE_TILE = 64  # a block measures this many rows against this many centres
PULL_TILE = 16  # a block adds the fuzzy sums of this many centres in this many features

# Products between columns (products_f64.cu).
PRODUCT_TILE = 128  # a block multiplies this many features by as many others

# The tree (tree.cu).
CURVE_FEATURES = 4  # up to this many features, an order along a space-filling curve prunes as well as a k-d tree
