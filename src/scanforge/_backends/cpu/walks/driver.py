"""The loops around a walk's own code, which are the same for every walk. Their items are strips.

Before it calls that code for a group, the driver points each array's `Cursor` at the group's rows:
in the array itself if they lie as the code expects, or else in a tile.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import WORD, Function, Integer, Module, Reader, Word
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.walks import transfers

T = TypeVar("T", int, Word)


class Role(IntEnum):
    """When an array is open. A tallied output is written once for all the groups of a strip."""

    FIRST = 0
    COMMON = 1
    STEPPED = 2
    STEPPED_TALLY = 3
    FINAL = 4
    FINAL_TALLY = 5


class Plan(NamedTuple, Generic[T]):
    """Then come where each role's arrays begin, and the last one's end, and each array's `Access`.

    The three functions take the scratch, a group's record and a number of steps.
    """

    # It returns whether the group is wanted.
    begin: T
    advance: T
    end: T
    length: T
    tile_steps: T
    # 1, or -1 for the last tile first.
    direction: T
    lanes: T
    strip_lanes: T
    group_lanes: T
    # In the scratch, which starts with the cursors and the tiles.
    bytes_to_clear: T
    records: T
    record_bytes: T
    # From the plan to the sizes of the loops over strips, fastest first.
    sizes: T
    loops: T


class Access(NamedTuple, Generic[T]):
    # Which of the launch's words is the array's address, or if `is_word` the array itself.
    word: T
    is_word: T
    is_input: T
    # To the element of the first step.
    offset: T
    time_stride: T
    lane_stride: T
    # The binary logarithm of the steps to a row.
    shift: T
    # A group needs so many lanes to be read or written in place.
    direct_lanes: T
    # Whether steps lie closer together than lanes do.
    is_turned: T
    tile: T
    row_bytes: T
    # From the plan to its stride in each loop over strips, and to its transfer.
    strides: T
    transfer: T
    # If it has entries: the array that picks them, and `read(address)` for one of its elements.
    picker: T
    read_entry: T
    # If it is tallied: where, the vectors for one row, and the functions of `tallies`.
    tally: T
    tally_vectors: T
    drop_idle: T
    add_up: T


class Cursor(NamedTuple, Generic[T]):
    address: T
    pitch: T
    # Step r prefetches `ahead + r * time_stride + r % group_lanes * turn`.
    ahead: T
    time_stride: T
    turn: T
    # Of the strip.
    corner: T


def cursor_offset(place: T) -> T:
    return place * (WORD * len(Cursor._fields)) + WORD


class _Spot(NamedTuple):
    """Some steps of a group, whose first lane is counted from the strip's."""

    time: Word
    steps: Word
    lane: Word
    lanes: Word


@functools.cache
def address(host: Target) -> int:
    return compiler.load(build(host))["kernel"]


def build(host: Target) -> Module:
    module = Module(host)
    transfer = transfers.write(module)
    opening, closing = (
        Function(module, name, 3 + len(_Spot._fields)) for name in ("open", "close")
    )
    _Arrays(opening, transfer).write_opening()
    _Arrays(closing, transfer).write_closing()
    _Kernel(Function(module, "kernel", 6), opening, closing).write()
    return module


class _Writer:
    def __init__(self, code: Function, plan: Word, scratch: Word):
        self.code = code
        self.start = plan
        self.scratch = scratch
        reader = Reader(plan)
        self.plan: Plan[Word] = reader.record(Plan)
        self._bounds = reader.address
        self._accesses = reader.address + WORD * (len(Role) + 1)

    @contextmanager
    def arrays(self, role: Integer, roles: int = 1) -> Iterator[tuple[Access[Word], Word]]:
        """Each one's access, and the address of its cursor."""
        code, bound = self.code, self._bounds + self.code.constant(role) * WORD
        with code.loop(code.load(bound), code.load(bound + roles * WORD)) as place:
            access = Reader(self._accesses + place * (WORD * len(Access._fields))).record(Access)
            yield access, self.scratch + cursor_offset(place)


class _Arrays(_Writer):
    """A function of the plan, the scratch, a role and a spot."""

    def __init__(self, code: Function, transfer: Function):
        plan, scratch, self._role, *spot = code.arguments
        super().__init__(code, plan, scratch)
        self._spot = _Spot(*spot)
        self._transfer = transfer

    def write_opening(self) -> None:
        with self.arrays(self._role) as (access, cursor):
            is_direct = self._spot.lanes >= access.direct_lanes
            first = self._in_array(access, cursor, self._spot.time)
            address = is_direct.choose(first, self.scratch + access.tile)
            pitch = is_direct.choose(access.time_stride, access.row_bytes)
            ahead, turn = self._ahead(access)
            self.code.store(cursor, address, pitch, first + ahead, access.time_stride, turn)
            self._move(access, cursor, access.is_input.differs(0))

    def write_closing(self) -> None:
        with self.arrays(self._role) as (access, cursor):
            self._move(access, cursor, access.is_input.equals(0))

    def _ahead(self, access: Access[Word]) -> tuple[Word, Word]:
        """A tile has more streams than the processor follows by itself.

        Where lanes lie side by side, a step fetches further along its row. Where steps do, the
        lanes take turns to fetch a run of the next tile.
        """
        plan, lane_stride, is_turned = self.plan, access.lane_stride, access.is_turned.differs(0)
        next_tile, row = (
            access.time_stride * plan.tile_steps * plan.direction,
            lane_stride * plan.strip_lanes,
        )
        ahead = row.at_most(tuning.ROW_AHEAD_BYTES)
        ahead += (lane_stride * self._spot.lane + ahead < row).choose(0, next_tile - row)
        turn = is_turned.choose(lane_stride - access.time_stride, 0)
        return is_turned.choose(next_tile, ahead), turn

    def _in_array(self, access: Access[Word], cursor: Word, time: Word) -> Word:
        corner: Word = Reader(cursor).record(Cursor).corner
        first = corner + access.lane_stride * self._spot.lane
        return first + access.time_stride * (time >> access.shift)

    def _move(self, access: Access[Word], cursor: Word, is_due: Word) -> None:
        code, spot, tile = self.code, self._spot, self.scratch + access.tile

        def move(time: Word, tile: Word, rows: Integer) -> None:
            array = self._in_array(access, cursor, time)
            code.call(self._transfer, self.start + access.transfer, array, tile, rows, spot.lanes)

        def by_entries() -> None:
            picker = Reader(self.scratch + cursor_offset(access.picker)).record(Cursor)
            with code.loop(0, spot.steps) as row:
                entry = code.call(access.read_entry, picker.address + picker.pitch * row)
                with code.when(entry >= 0):
                    move(entry, tile + row * access.row_bytes, 1)

        with code.when(is_due & (spot.lanes < access.direct_lanes)):
            code.either(
                access.read_entry.equals(0),
                lambda: move(spot.time, tile, (spot.steps - 1 >> access.shift) + 1),
                by_entries,
            )


class _Kernel(_Writer):
    def __init__(self, code: Function, opening: Function, closing: Function):
        plan, self._words, scratch, _, self._first, self._stop = code.arguments
        super().__init__(code, plan, scratch)
        self._open = functools.partial(code.call, opening, plan, scratch)
        self._close = functools.partial(code.call, closing, plan, scratch)

    def write(self) -> None:
        code, plan, scratch = self.code, self.plan, self.scratch
        zero, one = code.constant(0), code.constant(1)
        # Tallies start from 0, and idle lanes should hold nothing that is slow to compute with.
        with code.when(code.load(scratch).equals(0)):
            with code.loop(0, plan.bytes_to_clear, 8 * WORD) as offset:
                code.write_memory("<8 x i64>", scratch + offset, "zeroinitializer")
            code.store(scratch, 1)

        with code.loop(self._first, self._stop) as item:
            lanes = self._locate(item)
            with self._groups(_Spot(zero, one, zero, lanes)) as (record, spot):
                self._open(Role.FIRST.value, *spot)
                code.store(record, code.call(plan.begin, scratch, record, one))
            last = (plan.length - 1) // plan.tile_steps * plan.tile_steps
            with code.loop(0, plan.length, plan.tile_steps) as passed:
                time = (plan.direction < 0).choose(last - passed, passed)
                tile = _Spot(time, plan.tile_steps.at_most(plan.length - time), zero, lanes)
                self._open(Role.COMMON.value, *tile)
                self._visit(plan.advance, Role.STEPPED.value, Role.STEPPED_TALLY.value, tile)
            self._visit(
                plan.end, Role.FINAL.value, Role.FINAL_TALLY.value, _Spot(zero, one, zero, lanes)
            )

    def _locate(self, item: Word) -> Word:
        """Sets the corners, and returns the strip's lanes."""
        code, plan, sizes = self.code, self.plan, self.start + self.plan.sizes
        corner = WORD * Cursor._fields.index("corner")
        with self.arrays(0, len(Role)) as (access, cursor):
            word = self._words + access.word * WORD
            base = access.is_word.differs(0).choose(word, code.load(word))
            code.store(cursor + corner, base + access.offset)
        rest = code.variable(item)
        with code.loop(0, plan.loops * WORD, WORD) as loop:
            size = code.load(sizes + loop)
            index = rest.get() % size
            rest.set(rest.get() // size)
            with self.arrays(0, len(Role)) as (access, cursor):
                stride = code.load(self.start + access.strides + loop)
                code.store(cursor + corner, code.load(cursor + corner) + index * stride)
        return plan.strip_lanes.at_most(plan.lanes - item % code.load(sizes) * plan.strip_lanes)

    def _visit(self, function: Word, role: int, tallied: int, strip: _Spot) -> None:
        code, scratch = self.code, self.scratch
        with self._groups(strip) as (record, spot), code.when(code.load(record).differs(0)):
            self._open(role, *spot)
            code.call(function, scratch, record, spot.steps)
            self._close(role, *spot)
            with code.when(spot.lanes < self.plan.group_lanes), self.arrays(tallied) as (access, _):
                vectors = access.tally_vectors * spot.steps
                code.call(access.drop_idle, scratch + access.tally, vectors, spot.lanes)
        self._open(tallied, *strip)
        with self.arrays(tallied) as (access, cursor):
            address, pitch, *_ = Reader(cursor).record(Cursor)
            tally = scratch + access.tally
            code.call(access.add_up, tally, access.tally_vectors, strip.steps, address, pitch)
        self._close(tallied, *strip)

    @contextmanager
    def _groups(self, strip: _Spot) -> Iterator[tuple[Word, _Spot]]:
        """One that is not full comes first, so that its idle lanes spoil no other's tallies."""
        plan, width = self.plan, self.plan.group_lanes
        full = strip.lanes // width
        with self.code.loop((full * width < strip.lanes).choose(-1, 0), full) as turn:
            group = (turn < 0).choose(full, turn)
            lanes = width.at_most(strip.lanes - group * width)
            record = self.scratch + plan.records + group * plan.record_bytes
            yield record, strip._replace(lane=group * width, lanes=lanes)
