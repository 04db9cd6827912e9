"""The back end's static sizes."""

from __future__ import annotations

from scanforge._backends.base import Cutting

KIB = 1024

# These fix the order of combination: changing one changes the bits of results.

# The longest chain of combines. Each link rounds, and the error bounds have no room for more.
CHAIN_LENGTH = 32
# Up to this many lines side by side share a vector with their own next elements.
MOST_PACKED_LANES = 8
# A heavy operator's long chains of instructions overlap better with several registers at once.
HEAVY_REGISTERS = 2
# Below these sizes, each line of the batch gets a lane of its own.
SHORT_ROW = 64
SHORT_HEAVY_ROW = 192
SHORT_GROUP = 48
# Shorter columns do not repay finding an origin for their terms.
SHORT_LOG_SUM = 8
# Longer rows are interleaved over more vectors.
MEDIUM_ROW = 512
# A few lanes side by side are quicker whole, and dear maps only pay with many threads.
CUTTING = Cutting(
    shortest=1 << 15,
    widest=1,
    dearest=4,
    steps_per_unit=1 << 20,
    chunks=256,
    shortest_chunk=1024,
    most_maps=1024,
    most_coupled=32,
    picks_by_lane=False,
)

# A walk deals the terms of a reduction with few results to several totals, by its length.
TOTALS_BY_TERMS = {0: 1, 8: 2, 32: 4}
MOST_TOTALS = 4
# Sums over lanes fix a walk's vectors and strips, which are then chosen for this many threads.
SUMMING_THREADS = 16
# In lanes. Narrower strips spend too long on adding up the elements of their vectors.
NARROW_STRIP = 64
WIDEST_SUMMING_STRIP = 256
# What a strip keeps between tiles, which should stay in the second-level cache.
WALK_STRIP_BYTES = 128 * KIB
# A step of at most so many operations leaves a core time for this many like it.
CHAINS_BY_OPERATIONS = {40: 4, 160: 2}
# About how many registers the states of those chains may take, or the totals of a reduction.
STATE_REGISTERS = 8

# These only move work around.

CACHE_LINE_BYTES = 64
HUGE_PAGE_BYTES = 2048 * KIB
# Rows that lie a multiple of this apart compete for a few sets of the first-level cache.
ALIASING_BYTES = 512

# How many times longer a heavy operator takes than moving its operands.
HEAVY_COST = 6
# Less work than this does not repay waking a thread.
BYTES_PER_THREAD = 512 * KIB
# How much a thread takes from a counter at once.
BYTES_PER_TURN = 128 * KIB

# All the tiles of a window, which should stay in the first-level cache.
TILE_BYTES = 16 * KIB
# A window that is being transposed.
TRANSPOSED_ROWS = 64
TRANSPOSED_BYTES = 32 * KIB
# A block is read twice, so it should stay in the second-level cache.
BLOCK_BYTES = 512 * KIB
BLOCKS_PER_THREAD = 4
# The states of the lines that a thread walks side by side.
STRIP_STATE_BYTES = 32 * KIB
# Narrower strips than this make poor use of memory bandwidth.
NARROWEST_STRIP_BYTES = 2 * KIB
# Sharing lines among threads takes about this much longer than walking them.
SHARING_COST = 1.3

PREFETCH_BYTES = 8 * KIB
# A group no larger than this prefetches the next one instead of its own later elements.
FARTHEST_PREFETCH_BYTES = 16 * KIB
# So few threads take blocks in turn, and so can tell which one to prefetch.
MOST_ALTERNATING_THREADS = 4

# The states in one step of columns, which should fit a few registers: twice this for several parts.
COLUMN_PART_BYTES = 128
# Columns keep their states in registers for several rows, unless those lie far apart in memory.
BAND_BYTES = 2 * KIB
MOST_BAND_ROWS = 8
# Fewer rows than a set of the first-level cache holds.
ROWS_AHEAD = 5

# The tiles of a walk, for one group of lanes.
WALK_TILE_BYTES = 32 * KIB
MOST_TILE_STEPS = 256
WIDEST_STRIP = 1024
# How far along its row a step prefetches, and the longest row that it does so for.
ROW_AHEAD_BYTES = 256
MOST_PREFETCHED_BYTES = 1 * KIB
# A walk with more operations than this keeps its core dimensions as loops.
MOST_UNROLLED_OPERATIONS = 512
# One with more nodes and arrays than the first is split into functions of about the second.
LONG_WALK = 500
FUNCTION_OPERATIONS = 100
# A loop over a core dimension is unrolled until it has about so many operations, or slow functions.
LOOP_OPERATIONS = 16
INTERLEAVED_FUNCTIONS = 4
# Of the slow nodes that a backward pass keeps for each step of a block.
MOST_KEPT_ENTRIES = 2048

WAKE_FAN_OUT = 3
# A spin takes 20 to 50 ns.
SPINS_BEFORE_YIELD = 1000
SPINS_BEFORE_SLEEP = 2500
