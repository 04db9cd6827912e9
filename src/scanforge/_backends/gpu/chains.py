"""How the tiles of long lines take turns, and their scratch memory. See `chain.cuh`."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.gpu.images import AXIS, LANE, Grid, ceil_div
from scanforge._backends.gpu.tiling import WARP
from scanforge._backends.gpu.tuning import Setting

# The ticket counter has a line of the cache to itself.
_COUNTER_BYTES = 128


class Chain(NamedTuple):
    grid: Grid
    blocks: int
    packed: bytes
    scratch_bytes: int


class SlotBytes(NamedTuple):
    total: int
    carry: int


def unchained(grid: Grid) -> Chain:
    return Chain(grid, grid.tickets, struct.pack("10q6I", *[0] * 16), 0)


def is_lagged(steps: int, setting: Setting) -> bool:
    """It fixes the order of combination, so it looks at nothing but a line's tiles."""
    return steps > setting.most_folded


def chain(grid: Grid, setting: Setting, tile_bytes: int, scans: Sequence[SlotBytes]) -> Chain:
    """`scans` has the scan itself and, in a round trip, the outward one."""
    steps, is_round_trip = grid.counts[AXIS], len(scans) > 1
    lagged, relays = is_lagged(steps, setting), False
    carry_lag = result_lag = lead = 0
    if lagged:
        # Strips take turns by group: a group is soon complete, and neighbours are read together.
        groups = ceil_div(steps, setting.group)
        grid = grid._replace(places=ceil_div(steps, groups), groups=groups)
        # A small array has no use for a lag of most of its tiles.
        lags = (kib * 1024 // tile_bytes for kib in (setting.carry_lag_kib, setting.result_lag_kib))
        carry_lag, later = (grid.places + min(lag, grid.tickets // 2) for lag in lags)
        result_lag = carry_lag + later
    else:
        bundles = ceil_div(grid.strips * steps * tile_bytes, setting.bundle_kib * 1024)
        grid = grid._replace(bundle=ceil_div(grid.strips, bundles))
        relays = grid.bundle * tile_bytes >= setting.relay_kib * 1024
    if is_round_trip:
        ahead = result_lag if lagged else setting.result_lag_kib * 1024 // tile_bytes
        lead = min(grid.places * grid.bundle * grid.groups + ahead, grid.tickets + result_lag)

    eras, lines = grid.groups // WARP + 1, grid.strips * grid.extents[LANE]
    offsets, end = [], _COUNTER_BYTES
    for total, carry in scans:
        sizes = [steps * total * (not relays), steps * carry * (relays or lagged)]
        sizes += [size * lagged for size in (grid.groups * total, eras * carry, eras * total)]
        for size in sizes:
            offsets.append(end)
            end += size * lines
    offsets += [0] * (10 - len(offsets))
    packed = struct.pack("10q6I", *offsets, grid.tickets, eras, lead, carry_lag, result_lag, relays)
    return Chain(grid, grid.tickets + lead + result_lag, packed, end)
