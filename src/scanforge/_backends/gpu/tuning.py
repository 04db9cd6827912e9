"""Tile sizes. They fix the order of combination, so they never depend on the batch or on timing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.gpu.geometry import AXIS, LANE, STACK, VECTOR_BYTES
from scanforge._backends.gpu.settings import Setting, Work, map_setting, setting_for
from scanforge._dtypes import FLOAT64
from scanforge._expr.plain_products import has_products
from scanforge._expr.program import MapProgram, ScanProgram, Storage

_WARP = 32
# A walk must be short enough that a few lines still fill the GPU, and that its carry cannot drift.
_LONGEST_WALK = {"rows": 8192, "columns": 1024}
_MOST_STEPS = 32
# A piece, and the longest line that takes it.
_SHORT_PIECES = ((2, 2), (4, 12), (16, 48), (64, 192), (256, 768))


class Tile(NamedTuple):
    """`stack` layers of `columns` teams, whose `members` threads take `run` elements each.

    The layers are different lines, or if `chained` consecutive pieces of the same lines.
    """

    run: int
    members: int
    columns: int
    stack: int
    warps: int
    # Whether a walk asks for the next tile before it scans this one.
    reads_ahead: bool = False
    chained: bool = False
    # How many totals each member takes when a group's carries are made: of pieces, and of earlier
    # groups at each of `levels` spacings.
    group_run: int = 0
    span_run: int = 0
    levels: int = 1
    # How many tickets lie between a total and its use.
    lag: int = 0
    carries_last: bool = False
    registers: int | None = None
    multiplies_plainly: bool = False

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


def scan_work(
    program: ScanProgram, round_trip: bool, streamed: Sequence[tuple[Storage, int]], lanes: int
) -> Work:
    """`streamed` has the stored inputs that vary along the axis, each with its stride there."""
    sizes = [storage.itemsize for storage, _ in streamed]
    widest = max(sizes + [storage.itemsize for storage in program.operands.outputs], default=4)
    if round_trip:
        kind = "round trip"
    elif program.heavy:
        kind = "pair" if sum(sizes) >= 2 * widest else "heavy"
    else:
        kind = "light"
    state = program.identity()
    return Work(
        kind,
        widest,
        read_bytes=sum(sizes),
        state_bytes=sum(max(part.type.itemsize, 4) for part in state),
        drifts=program.heavy and any(part.type is FLOAT64 for part in state),
        exponent_bytes=state[0].type.itemsize if has_products(program) else 0,
        ragged=any(
            stride % VECTOR_BYTES for storage, stride in streamed if storage.itemsize == max(sizes)
        ),
        lanes=lanes,
    )


def scan_tile(work: Work, length: int) -> Tile:
    lanes = work.lanes
    direction = "rows" if lanes == 1 else "columns"
    setting = setting_for(work, f"walk {direction}")
    tile = _full_tile(setting, lanes)
    if length <= min(_LONGEST_WALK[direction], _MOST_STEPS * tile.piece):
        reads_ahead = work.kind != "round trip"
        return _short_tile(setting, length, lanes) or tile._replace(reads_ahead=reads_ahead)

    setting = setting_for(work, f"chain {direction}")
    tile = _full_tile(setting, lanes)
    return tile._replace(
        chained=True,
        carries_last=setting.carries_last,
        registers=setting.registers,
        multiplies_plainly=setting.multiplies_plainly,
        group_run=setting.group_run,
        span_run=max(min(setting.group_run, _WARP // tile.members), 1),
        levels=2 if work.drifts else 1,
        lag=setting.lag_kib * 1024 // (tile.piece * tile.teams * max(work.read_bytes, 1)),
    )


def _full_tile(setting: Setting, lanes: int) -> Tile:
    threads = setting.warps * _WARP
    columns = min(_power_of_two(lanes), setting.columns)
    members = min(_WARP, max(threads // columns, 1))
    return Tile(
        setting.run, members, columns, max(threads // (members * columns), 1), setting.warps
    )


def _short_tile(setting: Setting, length: int, lanes: int) -> Tile | None:
    """Short lines take shorter pieces, and more lines at once. Few classes mean few kernels."""
    full = _full_tile(setting, lanes)
    piece = next((piece for piece, longest in _SHORT_PIECES if length <= longest), full.piece)
    if piece >= full.piece:
        return None
    run = min(full.run, piece)
    members = piece // run
    teams = setting.warps * _WARP * max(min(full.run, 16) // run, 1) // members
    # A large array with very many lanes may have no batch to fill a stack with.
    widest = teams if lanes >= 8192 else 128 if lanes >= 512 else 1
    columns = min(_power_of_two(lanes), teams, max(setting.columns, widest))
    return Tile(run, members, columns, teams // columns, setting.warps)


def map_tile(
    program: MapProgram, rows: int, columns: int, transposes: bool, packed: bool = False
) -> MapTile:
    widest = max(storage.itemsize for storage in program.operands.arrays)
    run, warps, *_ = map_setting(widest, program.vetoes, packed)
    size = warps * _WARP * run
    if rows == 1:
        return MapTile(1, size, warps)
    width = next((width for width in (4, 32, 256) if columns <= 3 * width), size)
    if transposes:
        width = min(width, 32) if rows > 12 else size // 4
    return MapTile(size // width, width, warps)
