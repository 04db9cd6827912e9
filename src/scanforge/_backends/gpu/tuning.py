"""Tile sizes. They fix the order of combination, so they never depend on the batch or on timing."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.gpu.geometry import AXIS, LANE, STACK, ceil_div
from scanforge._expr.program import MapProgram, ScanProgram

_WARP = 32


class Tile(NamedTuple):
    """`stack` layers of `columns` teams, whose `members` threads take `run` elements each.

    The layers are different lines, or if `chained` consecutive pieces of the same lines.
    """

    run: int
    members: int
    columns: int
    stack: int
    warps: int
    chained: bool = False
    # How many totals each thread takes when a group's carries are made, and how many groups'.
    group_run: int = 0
    span_run: int = 0
    # How many tickets lie between a job and the one that it waits for.
    lag: int = 0

    @property
    def piece(self) -> int:
        return self.members * self.run

    @property
    def teams(self) -> int:
        return self.stack * self.columns

    @property
    def group_members(self) -> int:
        return min(_WARP, max(self.warps * _WARP // self.columns, 1))

    @property
    def extents(self) -> dict[str, int]:
        if self.chained:
            return {AXIS: self.stack * self.piece, LANE: self.columns}
        return {STACK: self.stack, AXIS: self.piece, LANE: self.columns}


class MapTile(NamedTuple):
    rows: int
    columns: int
    warps: int

    @property
    def extents(self) -> dict[str, int]:
        return {STACK: self.rows, LANE: self.columns}


class Setting(NamedTuple):
    """The free choices for one kind of scan on one schedule."""

    run: int
    warps: int
    # The most adjacent lines that a tile takes.
    columns: int = 1
    # How much input is read between a job and the one that it waits for.
    lag_kib: int = 3072


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def kind_of(program: ScanProgram, round_trip: bool) -> tuple[str, int]:
    """The table's row: the kind of work, and the bytes of the widest element."""
    operands = program.operands
    inputs = operands.inputs[-2:] if round_trip else operands.inputs
    widest = max(storage.itemsize for storage in inputs + operands.outputs)
    return ("round trip" if round_trip else "heavy" if program.heavy else "light"), widest


def setting_for(program: ScanProgram, round_trip: bool, schedule: str) -> Setting:
    work, size = kind_of(program, round_trip)
    run = {
        "light": 128 // max(size, 4),
        "heavy": 64 // max(size, 4),
        "round trip": 32 // max(size, 4),
    }[work]
    return Setting(max(run, 4), 4, 1 if "rows" in schedule else min(32, 256 // size))


def scan_tile(program: ScanProgram, round_trip: bool, length: int, lanes: int) -> Tile:
    direction = "rows" if lanes == 1 else "columns"
    tile = walking_tile(setting_for(program, round_trip, f"walk {direction}"), length, lanes)
    if ceil_div(length, tile.piece) <= 16:
        return tile
    setting = setting_for(program, round_trip, f"chain {direction}")
    return chained_tile(setting, lanes, kind_of(program, round_trip)[1], program.heavy)


def _full_tile(setting: Setting, lanes: int) -> Tile:
    threads = setting.warps * _WARP
    columns = min(_power_of_two(lanes), setting.columns)
    members = min(_WARP, max(threads // columns, 1))
    return Tile(
        setting.run, members, columns, max(threads // (members * columns), 1), setting.warps
    )


def walking_tile(setting: Setting, length: int, lanes: int) -> Tile:
    full = _full_tile(setting, lanes)
    # Short lines take shorter pieces, and more lines at once; a few classes keep kernels few.
    piece = next((piece for piece in (4, 16, 64, 256) if length <= 3 * piece), full.piece)
    if piece >= full.piece:
        return full
    run = min(full.run, piece)
    members = piece // run
    teams = setting.warps * _WARP * max(min(full.run, 16) // run, 1) // members
    columns = min(_power_of_two(lanes), teams, max(setting.columns, 128 if lanes >= 512 else 1))
    return Tile(run, members, columns, teams // columns, setting.warps)


def chained_tile(setting: Setting, lanes: int, itemsize: int, heavy: bool) -> Tile:
    tile = _full_tile(setting, lanes)
    lag = setting.lag_kib * 1024 // (tile.piece * tile.teams * itemsize)
    run = min(8, max(setting.run // 2, 2))
    return tile._replace(chained=True, group_run=run, span_run=min(run, 4), lag=lag)


def map_tile(program: MapProgram, rows: int, columns: int, transposes: bool) -> MapTile:
    widest = max(storage.itemsize for storage in program.operands.arrays)
    warps = 4
    size = warps * _WARP * min(64 // widest, 32)
    if rows == 1:
        return MapTile(1, size, warps)
    width = next((width for width in (4, 32, 256) if columns <= 3 * width), size)
    if transposes:
        width = min(width, 32) if rows > 12 else size // 4
    return MapTile(size // width, width, warps)
