"""The tuning table, found on an H100 with tools/sweep_gpu_tiles.py.

It fixes the order of combination, and so the bits. Nothing in it depends on the batch or on timing.
"""

from __future__ import annotations

from typing import NamedTuple


class Work(NamedTuple):
    """What a scan costs for each position."""

    # "light" or "heavy" by its combine, or "round trip".
    kind: str
    # Of its widest operand.
    itemsize: int
    # In shared memory.
    position_bytes: int
    state_bytes: int
    # Whether a run's rounding errors reach the result, as they do in a state of its own width.
    rounds_narrowly: bool


class Setting(NamedTuple):
    # A multiprocessor holds as many tiles as fit its shared memory, and they hide each other's waits.
    tile_bytes: int = 31 * 1024
    threads: int = 128
    # The most bytes of adjacent lines that a tile takes from each step along the axis.
    row_bytes: int = 128
    # A limit for each thread.
    registers: int = 72
    # How many elements of its run a thread reads at once.
    chunk: int = 8
    longest_run: int = 256
    fewest: int = 4
    widest_whole: int = 96
    # The most tiles of a line that wait for their carries in shared memory.
    most_chained: int = 32
    # Such a tile waits for its predecessor alone if one step of a line's strips is this much.
    relay_kib: int = 700
    # How much is read between one such tile and the next of its strip, if there are enough strips.
    bundle_kib: int = 16384
    # In longer lines: the most tiles of a group, and how much is read between its totals and the
    # making of its carries, and from then until their use. It must all stay in the L2 cache.
    group: int = 32
    row_groups: int = 4
    narrowest: int = 4
    carry_lag_kib: int = 2048
    result_lag_kib: int = 3072


def setting_for(work: Work) -> Setting:
    if work.state_bytes > 48:
        return Setting(threads=64, registers=255, chunk=1)
    if work.kind == "round trip":
        run = 34 if work.itemsize == 2 else 17 if work.itemsize == 4 else 9
        return Setting(26 * 1024, 128, registers=80 if work.itemsize <= 4 else 128, chunk=4, longest_run=run)
    setting = Setting(15 * 1024, 128, registers=72)
    if work.kind == "heavy":
        setting = setting._replace(chunk=8 if work.state_bytes <= 24 and work.itemsize <= 4 else 2)
    return setting


class MapSetting(NamedTuple):
    threads: int = 128
    # How many vectors a thread of a dense map takes.
    depth: int = 4
    # For the others.
    tile_bytes: int = 16 * 1024


def map_setting(vetoes: bool) -> MapSetting:
    return MapSetting(threads=256) if vetoes else MapSetting()
