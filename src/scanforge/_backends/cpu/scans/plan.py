"""What a scan kernel is told about one layout."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu.codegen.ir import Word

T = TypeVar("T", int, Word)


class Variant(NamedTuple):
    """What a kernel may take for granted. That changes no bit, but less code compiles sooner."""

    # Whether threads may share a line.
    shares_lines: bool = False
    # Whether a line is one chunk and no operand needs a tile, so that little bookkeeping is left.
    is_brief: bool = False
    # Whether every group has half a vector of lanes or more, so that halves may overlap.
    overlaps: bool = False
    # Whether rows are so long that `Columns` takes one at a time.
    is_wide: bool = False
    # The inputs that have one element for all the lanes of a vector.
    repeated: tuple[int, ...] = ()


class ScanPlan(NamedTuple, Generic[T]):
    """Followed by `Backup`, `Access` and `Lookahead` records, and loops over lanes and blocks."""

    length: T
    lanes: T
    group_lanes: T
    # How many rows `Columns` takes in one visit to a vector of lanes.
    band_rows: T
    chunks: T
    blocks: T
    # The blocks of all groups.
    items: T
    chunks_per_block: T
    slot_bytes: T
    # Offsets in a thread's scratch: the carries of the line, and the tree of one block's total.
    line_stack: T
    block_stack: T
    # More of those, for results in order: a `Follower`'s rows, the carries of blocks that are
    # scanned again, and two memos, each of what that takes for one block.
    levels: T
    correction_stack: T
    memos: T
    memo_bytes: T
    # An offset in the shared memory, which starts with a word per item: what it has published.
    # Each item has room there for its total and, for results in order, its levels.
    published: T
    published_bytes: T
    sched_yield: T
