"""The tuning table, found on an H100 with tools/sweep_gpu_tiles.py."""

from __future__ import annotations

from typing import NamedTuple

SCHEDULES = ("walk rows", "walk columns", "chain rows", "chain columns")


class Work(NamedTuple):
    """What a scan costs: "light", "heavy" or a "round trip", and its widest element's bytes."""

    kind: str
    itemsize: int


class Setting(NamedTuple):
    # Elements for each thread.
    run: int
    warps: int
    # The most adjacent lines that a tile takes.
    columns: int = 1
    # The totals that each thread takes when a group's carries are made.
    group_run: int = 4
    # How much input is read between a total and its use. Three times this must stay in L2.
    lag_kib: int = 3072
    flags: str = ""


# For each schedule in turn, the first fields of a Setting.
_SCANS = {
    Work("light", 1): ((64, 1), (32, 4, 32), (64, 2, 1, 8), (64, 8, 64)),
    Work("light", 2): ((32, 1), (32, 4, 32), (64, 2, 1, 8), (64, 8, 64)),
    Work("light", 4): ((32, 1), (32, 4, 32), (32, 2, 1, 8), (32, 4, 32)),
    Work("light", 8): ((32, 1), (16, 4, 16), (32, 1, 1, 8), (32, 4, 32)),
    Work("light", 16): ((16, 1), (8, 4, 8), (16, 2), (16, 4, 16)),
    Work("heavy", 2): ((32, 1), (32, 4, 32), (32, 2, 1, 8), (32, 4, 32)),
    Work("heavy", 4): ((16, 1), (16, 4, 32), (32, 1, 1, 8), (32, 4, 32)),
    Work("heavy", 8): ((8, 1), (8, 4, 16), (8, 2), (8, 4, 16, 2)),
    Work("heavy", 16): ((4, 1), (4, 4, 8), (4, 2, 1, 2), (4, 4, 8, 2)),
    Work("round trip", 2): ((16, 1), (16, 4, 32), (16, 2, 1, 8), (16, 4, 32)),
    Work("round trip", 4): ((16, 1), (16, 4, 32), (16, 2, 1, 8), (16, 4, 32)),
    Work("round trip", 8): ((8, 1), (8, 4, 16), (8, 2), (8, 4, 16, 2)),
    Work("round trip", 16): ((4, 1), (4, 4, 8), (4, 2, 1, 2), (4, 4, 8, 2)),
}


def setting_for(work: Work, schedule: str) -> Setting:
    return Setting(*_SCANS[work][SCHEDULES.index(schedule)])


def map_setting(itemsize: int, vetoes: bool) -> Setting:
    if vetoes:
        return Setting(run=min(128 // itemsize, 32), warps=8)
    return Setting(run=32 if itemsize == 1 else min(128 // itemsize, 16), warps=4)
