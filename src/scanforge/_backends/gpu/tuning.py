"""Tile sizes. They fix the order of combination, so they never depend on the batch or on timing."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.gpu.geometry import AXIS, LANE, STACK
from scanforge._backends.gpu.settings import Setting, Work, map_setting, setting_for
from scanforge._expr.program import MapProgram, ScanProgram

_WARP = 32
# A walk must be short enough that a few lines still fill the GPU, and that its carry cannot drift.
_LONGEST_WALK = {"rows": 8192, "columns": 1024}
_MOST_STEPS = 32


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
    # The team that makes a group's carries: its size, and how many totals of pieces and of
    # earlier groups each member takes.
    group_members: int = 0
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


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def scan_tile(program: ScanProgram, round_trip: bool, length: int, lanes: int) -> Tile:
    work = work_of(program, round_trip)
    direction = "rows" if lanes == 1 else "columns"
    tile = _walking_tile(setting_for(work, f"walk {direction}"), length, lanes)
    if length <= _LONGEST_WALK[direction] and length <= _MOST_STEPS * tile.piece:
        return tile
    setting = setting_for(work, f"chain {direction}")
    tile = _full_tile(setting, lanes)
    lag = setting.lag_kib * 1024 // (tile.piece * tile.teams * work.itemsize)
    run = min(8, max(setting.run // 2, 2))
    return tile._replace(
        chained=True, group_members=tile.members, group_run=run, span_run=min(run, 4), lag=lag
    )


def work_of(program: ScanProgram, round_trip: bool) -> Work:
    operands = program.operands
    # In a round trip the stored inputs come last.
    stored = (operands.inputs[-1:] if round_trip else operands.inputs) + operands.outputs
    kind = "round trip" if round_trip else "heavy" if program.heavy else "light"
    state = sum(part.type.itemsize for part in program.identity())
    return Work(kind, max(storage.itemsize for storage in stored), state)


def _full_tile(setting: Setting, lanes: int) -> Tile:
    threads = setting.warps * _WARP
    columns = min(_power_of_two(lanes), setting.columns)
    members = min(_WARP, max(threads // columns, 1))
    return Tile(
        setting.run, members, columns, max(threads // (members * columns), 1), setting.warps
    )


def _walking_tile(setting: Setting, length: int, lanes: int) -> Tile:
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


def map_tile(program: MapProgram, rows: int, columns: int, transposes: bool) -> MapTile:
    widest = max(storage.itemsize for storage in program.operands.arrays)
    warps, run = map_setting(widest, program.vetoes)
    size = warps * _WARP * run
    if rows == 1:
        return MapTile(1, size, warps)
    width = next((width for width in (4, 32, 256) if columns <= 3 * width), size)
    if transposes:
        width = min(width, 32) if rows > 12 else size // 4
    return MapTile(size // width, width, warps)
