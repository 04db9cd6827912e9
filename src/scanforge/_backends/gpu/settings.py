"""The tuning table, found on an H100 by tools/sweep_gpu_tiles.py."""

from __future__ import annotations

from typing import NamedTuple

SCHEDULES = ("walk rows", "walk columns", "chain rows", "chain columns")


class Work(NamedTuple):
    """What a scan costs: light, heavy or a round trip; the bytes of an element and of a state."""

    kind: str
    itemsize: int
    state_bytes: int


class Setting(NamedTuple):
    # Elements for each thread.
    run: int
    warps: int
    # The most adjacent lines that a tile takes.
    columns: int = 1
    # How much input is read between a job and the one that it waits for.
    lag_kib: int = 3072


def setting_for(work: Work, schedule: str) -> Setting:
    run = {"light": 128, "heavy": 64, "round trip": 32}[work.kind] // max(work.itemsize, 4)
    return Setting(max(run, 4), 4, 1 if "rows" in schedule else min(32, 256 // work.itemsize))


def map_setting(itemsize: int, vetoes: bool) -> tuple[int, int]:
    """Warps, and elements for each thread."""
    return 4, min(64 // itemsize, 32)
