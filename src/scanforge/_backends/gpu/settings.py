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
    # How many lines lie side by side.
    lanes: int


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
# Chains whose state holds a scaled product, where multiplying plainly pays for its longer code.
_PLAIN_PRODUCTS: dict[tuple[str, int, str], tuple[Any, ...]] = {
    ("heavy", 2, "chain rows"): (32, 2, 1, 4),
    ("heavy", 2, "chain columns"): (32, 4, 32),
    ("heavy", 8, "chain rows"): (32, 1, 1, 4),
    ("heavy", 8, "chain columns"): (32, 4, 32),
    ("heavy", 16, "chain rows"): (16, 1, 1, 4),
    ("heavy", 16, "chain columns"): (16, 4, 16, 2, 4096),
    ("pair", 2, "chain rows"): (32, 2, 1, 4, 5120),
    ("pair", 2, "chain columns"): (32, 4, 32, 4, 5120),
    ("pair", 4, "chain rows"): (32, 1, 1, 2, 4096),
    ("pair", 4, "chain columns"): (32, 4, 32),
    ("pair", 8, "chain rows"): (16, 1, 1, 2, 4096),
    ("pair", 8, "chain columns"): (16, 4, 16, 2, 5120),
    ("round trip", 4, "chain rows"): (16, 2, 1, 4, 5120),
    ("round trip", 4, "chain columns"): (16, 4, 32, 2, 4096),
    ("round trip", 8, "chain rows"): (16, 1, 1, 2, 5120),
}
# A float32 recurrence with a mask or marks has no room for a longer run.
_RESTRICTED_RECURRENCES = {
    "chain rows": Setting(16, 2, 1, 4, 5120, registers=128),
    "chain columns": Setting(16, 4, 32, 2, 4096, registers=128, multiplies_plainly=True),
}
# What a thread's run may hold. Beyond that its registers keep other threads out, or spill.
_THREAD_BYTES, _THREAD_BYTES_WITHOUT_EXPONENTS = 576, 640


def setting_for(work: Work, schedule: str) -> Setting:
    key = work.kind, work.itemsize if (work.kind, work.itemsize) in _SCANS else 2
    setting = Setting(*_SCANS[key][SCHEDULES.index(schedule)])
    held, room = work.read_bytes + work.state_bytes, _THREAD_BYTES
    is_restricted = work.read_bytes % work.itemsize != 0
    if work.exponent_bytes and (row := _PLAIN_PRODUCTS.get((*key, schedule))):
        if key == ("pair", 4) and is_restricted:
            return _RESTRICTED_RECURRENCES[schedule]
        setting = Setting(*row)._replace(multiplies_plainly=True)
        held, room = held - work.exponent_bytes, _THREAD_BYTES_WITHOUT_EXPONENTS
    while setting.run > 2 and setting.run * held > room:
        setting = setting._replace(run=setting.run // 2)
    has_wide_state = key == ("light", 4) and work.state_bytes > 8
    if schedule == "chain rows" and has_wide_state and is_restricted:
        return setting._replace(group_run=4)
    if schedule != "chain columns":
        return setting
    if work.ragged and setting.run > 16:  # each element then needs an address of its own
        setting = setting._replace(run=16, warps=4, columns=32, carries_last=True)
        is_narrow = key == ("heavy", 4) and held == 12 and work.lanes <= 4
        return setting._replace(warps=1, registers=80) if is_narrow else setting
    # Left alone it takes a few more registers, for no gain.
    return setting._replace(registers=128) if has_wide_state else setting


def map_setting(itemsize: int, vetoes: bool, packed: bool) -> Setting:
    """`packed` means that each element is a word of four float8 numbers."""
    if vetoes and packed:
        return Setting(run=4, warps=8)
    if vetoes:
        return Setting(run=8 if itemsize <= 2 else min(128 // itemsize, 16), warps=8)
    return Setting(run=32 if itemsize == 1 else min(128 // itemsize, 16), warps=4)
