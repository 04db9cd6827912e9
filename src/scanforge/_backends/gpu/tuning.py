"""The tuning table, found on an H100 with tools/sweep_gpu_tiles.py.

It fixes the order of combination, and so the bits. Nothing in it depends on the batch or on timing.
"""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.base import Cutting


class Work(NamedTuple):
    """What a scan costs for each position."""

    # "light" or "heavy" by its combine, "loop" if it has one, or "round trip".
    kind: str
    # Of its widest operand, and of its narrowest.
    itemsize: int
    least_itemsize: int
    # In shared memory.
    position_bytes: int
    state_bytes: int

    @property
    def is_lean(self) -> bool:
        return self.position_bytes <= 4 and self.state_bytes <= 8


CROWD = 256


class Setting(NamedTuple):
    # Four such tiles fit an H100's multiprocessor, where they hide each other's waits.
    tile_bytes: int = 55_000
    threads: int = 256
    # With more threads than `CROWD`, only three tiles find registers, and each may be larger.
    crowded_bytes: int = 64_000
    # The most bytes of adjacent lines that a tile takes from each step along the axis.
    row_bytes: int = 128
    # A limit for each thread.
    registers: int = 64
    # How many elements of its run a thread reads at once.
    chunk: int = 8
    longest_run: int = 98
    # Of a row that fits a tile, each thread takes no more than this, if there are enough threads.
    short_run_bytes: int = 140
    # The fewest members for a short row. One alone would meet others in the same bank.
    fewest: int = 4
    # Up to this length, a great many lines get a kernel for their own length.
    tiny_line: int = 8
    # A look-back needs some members in one warp to share its reading.
    narrowest: int = 4
    # Whether a tile takes all lanes if they are few, whatever their number.
    may_be_flat: bool = True
    # Each tile waits for its predecessor alone if one step of a line's strips is this much to read.
    relay_kib: int = 2400
    # Otherwise tiles form spans, which are to be this much. Keeping order makes long ones dearer.
    span_kib: int = 5000
    ordered_span_kib: int = 1400
    # The most totals that a member takes for an ordered scan, and the words that it reads at once.
    most_looks: int = 16
    most_words: int = 12
    # How much is read between one tile of a strip and the next, if there are enough strips.
    bundle_kib: int = 16384
    # How far ahead of its tile a block that looks back asks the L2 cache for another.
    lead_kib: int = 4700


def most_flat_lanes(threads: int) -> int:
    """Up to so many, a tile can take all lanes, and is then one stretch of memory."""
    return 3 * (threads // 4)


def setting_for(work: Work, lanes: int, is_long: bool) -> Setting:
    """A line `is_long` if a tile of the setting for other lines does not hold it."""
    setting = _usual_setting(work, lanes == 1, is_long)
    if not is_long or work.kind == "round trip" or work.state_bytes > 48:
        return setting
    if lanes == 1:
        return _for_long_rows(work, setting)
    return _for_odd_columns(work, setting, lanes) if lanes * work.itemsize % 32 else setting


def _for_long_rows(work: Work, setting: Setting) -> Setting:
    if work.kind != "light" or work.itemsize > 4:
        return setting
    setting = setting._replace(ordered_span_kib=3000)
    # With smaller tiles, a line of a few million elements gets going sooner.
    return setting._replace(tile_bytes=27_000, threads=128) if work.is_lean else setting


def _for_odd_columns(work: Work, setting: Setting, lanes: int) -> Setting:
    """Rows end inside a sector of the cache, which is slow to write, so a tile takes wider ones."""
    size, flat = work.itemsize, most_flat_lanes(setting.threads)
    if size >= 8:
        # A thread would lack registers in a tile that took all of many lanes.
        if work.kind == "loop" and lanes <= flat:
            return setting._replace(may_be_flat=lanes <= 32)
        return setting._replace(row_bytes=256, may_be_flat=False) if lanes > 48 else setting
    if size == 2 and work.kind == "heavy" and 64 < lanes <= flat:
        return setting._replace(ordered_span_kib=700)
    # Wider rows leave a look-back fewer members, which only lean states or many strips can bear.
    if work.is_lean:
        wide_above = 48 if size == 4 else flat
    else:
        wide_above = 192 if work.kind != "loop" and work.state_bytes <= 12 else 1024
    return setting._replace(row_bytes=256, narrowest=2) if lanes > wide_above else setting


def _usual_setting(work: Work, is_row: bool, is_long: bool) -> Setting:
    size, setting = work.itemsize, Setting()
    if work.state_bytes > 48:
        return setting._replace(tile_bytes=32_000, threads=64, registers=255, chunk=1)
    if work.kind == "round trip":
        # Each position of a run takes registers.
        setting = setting._replace(chunk=4, bundle_kib=1 << 20)
        if not is_long:
            run, registers = {2: (34, 80), 4: (17, 64)}.get(size, (9, 128))
            return setting._replace(longest_run=run, registers=registers)
        if size == 2 and not is_row:
            return setting._replace(longest_run=31, registers=80)
        return _with_fewer_threads(setting._replace(longest_run={2: 62, 4: 31}.get(size, 15)))
    if work.kind == "loop":
        # A run rounds as a plain loop does, which a short one keeps within a few ulp.
        setting = setting._replace(chunk=4 if size <= 4 else 2, longest_run=62 if size == 2 else 31)
    elif work.kind == "heavy":
        is_cheap = work.state_bytes <= 24 and size <= 4
        setting = setting._replace(chunk=8 if is_cheap else 2, fewest=1, ordered_span_kib=2400)
    if size == 2 and work.kind == "light":
        setting = setting._replace(short_run_bytes=70, fewest=2)
    if size > 4 or (size == 4 and is_long and (work.kind == "heavy" or not is_row)):
        return _with_fewer_threads(setting)
    return setting


def _with_fewer_threads(setting: Setting) -> Setting:
    """Half as many, with longer runs. In columns, each warp then has lines of its own."""
    return setting._replace(threads=128, registers=128)


def registers_for(setting: Setting, threads: int) -> int:
    """A tile of many lanes has more threads than its setting, and must leave room for others."""
    if threads <= max(setting.threads, 192):
        return setting.registers
    return min(setting.registers, 96 if threads <= 256 else 64)


CUTTING = Cutting(
    shortest=8192,
    widest=16384,
    dearest=256,
    steps_per_unit=2,
    chunks=1 << 17,
    shortest_chunk=256,
    most_maps=128,
    most_coupled=32,
    picks_by_lane=True,
    spaces_saves=True,
)


class MapSetting(NamedTuple):
    threads: int = 128
    # How many vectors a thread of a dense map takes.
    depth: int = 4
    # For the others.
    tile_bytes: int = 16 * 1024


def map_setting(reduces: bool) -> MapSetting:
    return MapSetting(threads=256, depth=1) if reduces else MapSetting()


class WalkSetting(NamedTuple):
    # In a block. There are more if its lanes share inputs or sums, or a team shares a lane.
    threads: int = 32
    shared_threads: int = 128
    # With no more blocks than this, each takes a quarter of the lanes, and so less to move.
    few_blocks: int = 33
    # With no more than this, a block of one warp gets another that moves its tiles.
    blocks_with_movers: int = 1056
    # With more blocks than this, a light step is slower if it fetches further ahead.
    deep_blocks: int = 528
    # Where there are too many blocks for movers, a light step on 16-bit numbers gets these threads,
    # which make its rows whole cache lines, and these steps and stages.
    narrow_threads: int = 64
    narrow_pipeline: tuple[int, int] = (16, 3)
    # A team splits a core dimension of at least this size, unless that multiplies the work.
    least_split: int = 8
    most_waste: int = 3
    # Few lanes leave a GPU waiting. A team then splits steps that cost enough, if each member is
    # left with no more than this part.
    few_lanes: int = 40_000
    least_shared_cost: int = 48
    most_shared_part: float = 0.65
    # What one thread may have: the operations that core dimensions add to a step, and its state.
    most_operations: int = 1500
    most_registers: int = 160
    # Up to this cost, a step waits for memory and not for arithmetic.
    light: int = 64
    # Shared memory for each warp of a light step and of a heavy one, and for a block in need.
    light_bytes: int = 28 * 1024
    heavy_bytes: int = 10 * 1024
    block_bytes: int = 56 * 1024
    # Of the whole GPU. Blocks may take more if they then still all run at once.
    all_bytes: int = 132 * 200 * 1024
    # The most that is unrolled at once, and in a block of steps between two saves.
    group_cost: int = 1600
    unrolled_cost: int = 4000
    # The registers of a state of which a thread can hold all copies between two saves.
    most_saved: int = 8
    # A limit for each thread of a team.
    forward_registers: int = 80
    back_registers: int = 128
    # Partial sums of this size are made in slices of time, which take turns in the same memory.
    sliced_bytes: int = 1 << 24
    slices: int = 4
    shortest_slice: int = 64
    # Shared memory for a block that takes its core dimensions in loops, and scratch for them all.
    loop_bytes: int = 40 * 1024
    spilled_bytes: int = 1 << 28
    loop_blocks: int = 4096

    def threads_for_loops(self, largest: int) -> int:
        """From the entries of the step's largest value."""
        return 64 if largest <= 512 else 128 if largest <= 2048 else 512

    def share_of(self, split: int) -> int:
        """How many entries of the step's largest value a member should have."""
        return 4 if split < 64 else 8

    def pipelines(self, cost: int, is_along_time: bool, blocks: int) -> list[tuple[int, int]]:
        """The steps in a tile and the stages, best first. Rows along the time should be long."""
        deep = [*[(32, 4)] * (blocks <= self.deep_blocks), (32, 3)] if cost <= self.light else []
        return [(64, 2)] * is_along_time + [*deep, (32, 2), (16, 2)]

    def bytes_for(self, cost: int, threads: int, blocks: int) -> int:
        each = self.light_bytes if cost <= self.light and threads <= 64 else self.heavy_bytes
        return min(max(each * threads // 32, self.all_bytes // blocks), self.block_bytes)

    def group_for(self, cost: int, saved: int) -> int:
        most = 16 if saved <= self.most_saved else 4 if saved <= 3 * self.most_saved else 1
        return max(
            n for n in (16, 8, 4, 2, 1) if n <= min(most, max(self.group_cost // (cost + 1), 1))
        )

    def unrolls(self, cost: int, saved: int, team: int) -> bool:
        """If the states between two saves crowd the registers, unrolling gains nothing."""
        return 16 * cost <= self.unrolled_cost and saved <= (self.most_saved if team == 1 else 2)

    def blocks_for(self, threads: int, team: int, is_back: bool) -> int:
        registers = self.back_registers if is_back else self.forward_registers
        return max(1, 65536 // (threads * registers)) if team > 1 and threads > 64 else 1


WALK = WalkSetting()
