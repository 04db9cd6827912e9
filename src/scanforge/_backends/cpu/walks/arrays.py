"""How a kernel reaches the program's arrays: in place if their layout allows, or by tiles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import WORD, Integer, Reader, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.walks import transfers
from scanforge._backends.cpu.walks.frame import Access, Frame, Tiling
from scanforge._backends.cpu.walks.places import Given, Memory, Place
from scanforge._dtypes import INT64, DType
from scanforge._expr.walk import INTERVAL


class Spot(NamedTuple):
    """Some steps of a group, whose first lane is counted from the strip's."""

    time: Word
    steps: Word
    lane: Word
    lanes: Word


class _Rows(NamedTuple):
    address: Word
    pitch: Word
    # From a row to one that will soon be needed.
    ahead: Word


class Arrays:
    def __init__(self, code: VectorFunction, frame: Frame, plan: Reader, scratch: Word):
        self._code = code
        self._frame = frame
        self._scratch = scratch
        self.tiling = plan.record(Tiling)
        self._records = []
        for operand in frame.operands:
            self._records.append(plan.address)
            words = len(Access._fields) + transfers.record_words(len(operand.form.shape) + 2)
            plan.address += words * WORD
        # The addresses of the strip's first lane.
        self.corners: Sequence[Word] = ()
        self._rows: dict[int, _Rows] = {}

    def open(self, places: Iterable[int], spot: Spot) -> None:
        """Fetches the inputs among them. One with an entry must follow the input that gives it."""
        for place in places:
            operand, tile = self._frame.operands[place], self._tile(place)
            access = self._access(place)
            is_direct = self._is_direct(place, spot)
            address = is_direct.choose(self._in_array(place, spot), tile)
            pitch = is_direct.choose(access.time_stride, operand.form.size)
            self._rows[place] = _Rows(
                address, pitch, is_direct.choose(self._ahead(access, spot), 0)
            )
            if operand.is_input:
                self._transfer(place, spot)

    def close(self, places: Iterable[int], spot: Spot) -> None:
        for place in places:
            if not self._frame.operands[place].is_input:
                self._transfer(place, spot)

    def prefetch(self, row: Word) -> None:
        """A tile's rows are more streams than the processor can follow by itself."""
        for place, (port, form, _, is_save) in enumerate(self._frame.operands):
            if port.time is not None and form.lanes > 1 and not form.shape and not is_save:
                address, pitch, ahead = self._rows[place]
                self._code.prefetch(address + ahead + pitch * row, form.size)

    def row(self, place: int, row: Integer, type: DType) -> Place:
        address, pitch, _ = self._rows[place]
        return Memory(self._code, self._frame.operands[place].form, address + pitch * row, type)

    def element(self, place: int, row: Word, entry: Word, type: DType) -> Place:
        """One entry of a row, counted through all of its dimensions."""
        (address, pitch, _), form = self._rows[place], self._frame.operands[place].form
        address += pitch * row + entry * form.entry_bytes
        return Memory(self._code, form._replace(shape=()), address, type)

    def input(self, number: int, row: Integer, type: DType) -> Place:
        if number in self._frame.inputs:
            return self.row(self._frame.inputs[number], row, type)
        *earlier, source = self._frame.variant.program.sources[: number + 1]
        words = iter(range(sum(one.scalars for one in earlier), len(self._code.scalars)))
        return Given(source.encoding.read(source.take(iter(()), words), type))

    def _ahead(self, access: Access[Word], spot: Spot) -> Word:
        """Further along the row, or else at the start of the same row of the next tile."""
        direction = -1 if self._frame.variant.program.walk.back else 1
        next_tile = access.time_stride * self.tiling.tile_steps * direction
        row = access.lane_stride * self.tiling.strip_lanes
        ahead = row.at_most(tuning.ROW_AHEAD_BYTES)
        return (access.lane_stride * spot.lane + ahead < row).choose(0, next_tile - row) + ahead

    def _access(self, place: int) -> Access[Word]:
        return Reader(self._records[place]).record(Access)

    def _tile(self, place: int) -> Word:
        return self._scratch + self._frame.tiles[place].offset

    def _is_direct(self, place: int, spot: Spot) -> Word:
        is_direct, lanes = self._access(place).is_direct, self._frame.operands[place].form.lanes
        return is_direct.differs(0) & (spot.lanes >= lanes)

    def _in_array(self, place: int, spot: Spot) -> Word:
        access = self._access(place)
        row = spot.time // INTERVAL if self._frame.operands[place].is_save else spot.time
        corner = self.corners[place] + access.offset
        return corner + access.lane_stride * spot.lane + access.time_stride * row

    def _transfer(self, place: int, spot: Spot) -> None:
        code, operand = self._code, self._frame.operands[place]
        record = self._records[place] + len(Access._fields) * WORD

        def move(source: Spot, tile: Word, rows: Integer) -> None:
            array = self._in_array(place, source)
            code.call(self.tiling.transfer, record, array, tile, rows, spot.lanes)

        if operand.port.entry is None:
            rows = (spot.steps + (INTERVAL - 1)) // INTERVAL if operand.is_save else spot.steps
            with code.when(~self._is_direct(place, spot)):
                move(spot, self._tile(place), rows)
            return
        with code.loop(0, spot.steps) as row:
            (entries,) = self.input(operand.port.entry, row, INT64).load(())
            entry = code.word(f"extractelement {code.vector(INT64)} {code.name(entries)}, i32 0")
            with code.when(entry >= 0):
                move(spot._replace(time=entry), self._tile(place) + row * operand.form.size, 1)
