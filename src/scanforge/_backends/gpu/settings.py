"""The tuning table, found on an H100 with tools/sweep_gpu_tiles.py."""

from __future__ import annotations

from typing import Any, NamedTuple

SCHEDULES = ("walk rows", "walk columns", "chain rows", "chain columns")


class Work(NamedTuple):
    """What a scan costs for each element."""

    # "light" or "heavy" by its combine, "pair" if heavy with two inputs, or "round trip".
    kind: str
    # Of its widest operand.
    itemsize: int
    read_bytes: int
    state_bytes: int
    # A heavy float64 state has no wider type for its carry, so it needs a shorter chain.
    drifts: bool
    # Of the state's bytes, those of a scaled product's exponent; 0 if it has none.
    exponent_bytes: int
    # Whether a step along the axis is no whole number of vectors.
    ragged: bool


class Setting(NamedTuple):
    # Elements for each thread.
    run: int
    warps: int
    # The most adjacent lines that a tile takes.
    columns: int = 1
    # The totals that each thread takes when a group's carries are made.
    group_run: int = 4
    # How much input is read between a total and its use. Three times this should stay in L2.
    lag_kib: int = 3072
    # Whether a program makes a group's carries after its own scan: later, but in fewer registers.
    carries_last: bool = False
    # A limit for each thread.
    registers: int | None = None
    # Whether products are first tried without exponents: fewer instructions, but more code.
    multiplies_plainly: bool = False


# For each schedule in turn, the first fields of a Setting.
_SCANS: dict[tuple[str, int], tuple[tuple[Any, ...], ...]] = {
    ("light", 1): ((64, 1), (32, 4, 32), (64, 2, 1, 8), (64, 8, 64)),
    ("light", 2): ((32, 1), (32, 4, 32), (64, 2, 1, 8), (64, 8, 64)),
    ("light", 4): ((32, 1), (32, 4, 32), (32, 2, 1, 8), (32, 4, 32)),
    ("light", 8): ((32, 1), (16, 4, 16), (32, 1, 1, 8), (32, 4, 32)),
    ("light", 16): ((16, 1), (8, 4, 8), (16, 2), (16, 4, 16)),
    ("heavy", 2): ((32, 1), (32, 4, 32), (32, 2, 1, 8), (32, 4, 32)),
    ("heavy", 4): ((16, 1), (16, 4, 32), (32, 1, 1, 8), (32, 4, 32)),
    ("heavy", 8): ((8, 1), (8, 4, 16), (8, 2), (8, 4, 16, 2)),
    ("heavy", 16): ((4, 1), (4, 4, 8), (4, 2, 1, 2), (4, 4, 8, 2)),
    ("pair", 2): ((16, 1), (16, 4, 32), (16, 2, 1, 8, 5120), (16, 4, 32, 4, 5120)),
    ("pair", 4): ((16, 1), (16, 4, 32), (16, 2, 1, 8, 5120), (16, 4, 32, 4, 5120)),
    ("pair", 8): ((8, 1), (8, 4, 16), (8, 2, 1, 4, 5120), (8, 4, 16, 2, 5120)),
    ("pair", 16): ((4, 1), (4, 4, 8), (4, 2, 1, 2, 5120), (4, 4, 8, 2, 5120)),
    ("round trip", 2): ((16, 1), (16, 4, 32), (16, 2, 1, 8, 6144), (16, 4, 32, 4, 6144)),
    ("round trip", 4): ((16, 1), (16, 4, 32), (16, 2, 1, 8, 6144), (16, 4, 32, 4, 6144)),
    ("round trip", 8): ((8, 1), (8, 4, 16), (8, 2, 1, 4, 6144), (8, 4, 16, 2, 6144)),
    ("round trip", 16): ((4, 1), (4, 4, 8), (4, 2, 1, 2, 6144), (4, 4, 8, 2, 6144)),
}
# For a state with a scaled product, these replace the chains' settings: rows, then columns.
_PRODUCTS: dict[tuple[str, int], tuple[tuple[Any, ...], ...]] = {
    ("heavy", 2): ((32, 2, 1, 4), (32, 4, 32)),
    ("heavy", 4): ((32, 1, 1, 4), (32, 4, 32)),
    ("heavy", 8): ((32, 1, 1, 4), (32, 4, 32)),
    ("heavy", 16): ((16, 1, 1, 4), (16, 4, 16, 2, 4096)),
    ("pair", 2): ((32, 2, 1, 4, 5120), (32, 4, 32, 4, 5120)),
    ("pair", 4): ((32, 1, 1, 4), (32, 4, 32)),
    ("pair", 8): ((16, 1, 1, 4, 4096), (16, 4, 16, 2, 5120)),
    ("pair", 16): ((8, 1, 1, 2, 5120), (8, 4, 8, 2, 5120)),
    ("round trip", 2): ((16, 2, 1, 4, 5120), (16, 4, 32, 4, 6144)),
    ("round trip", 4): ((16, 2, 1, 4, 5120), (16, 4, 32, 4, 6144)),
    ("round trip", 8): ((8, 2, 1, 4, 6144), (8, 4, 16, 2, 6144)),
    ("round trip", 16): ((4, 2, 1, 2, 6144), (4, 4, 8, 2, 6144)),
}
# What a thread's run may hold. Beyond that its registers keep other threads out, or spill.
_THREAD_BYTES = 576


def setting_for(work: Work, schedule: str) -> Setting:
    key = work.kind, work.itemsize if (work.kind, work.itemsize) in _SCANS else 2
    setting = Setting(*_SCANS[key][SCHEDULES.index(schedule)])
    held = work.read_bytes + work.state_bytes
    if work.exponent_bytes and schedule.startswith("chain"):
        row = _PRODUCTS[key][schedule.endswith("columns")]
        setting, held = Setting(*row)._replace(multiplies_plainly=True), held - work.exponent_bytes
    while setting.run > 2 and setting.run * held > _THREAD_BYTES:
        setting = setting._replace(run=setting.run // 2)
    if schedule != "chain columns":
        return setting
    if work.ragged and setting.run > 16:  # each element then needs an address of its own
        return setting._replace(run=16, warps=4, columns=32, carries_last=True)
    if work.kind == "light" and work.itemsize == 4 and work.state_bytes > 8:
        return setting._replace(registers=128)  # left alone it takes a few more, for no gain
    return setting


def map_setting(itemsize: int, vetoes: bool) -> Setting:
    if vetoes:
        return Setting(run=8 if itemsize <= 2 else min(128 // itemsize, 16), warps=8)
    return Setting(run=32 if itemsize == 1 else min(128 // itemsize, 16), warps=4)
