"""The loops of a walk's kernel. Its items are strips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from scanforge._backends.cpu import nest
from scanforge._backends.cpu.codegen.ir import Module, Reader, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.walks.arrays import Arrays, Spot
from scanforge._backends.cpu.walks.evaluation import Evaluator
from scanforge._backends.cpu.walks.frame import Frame
from scanforge._backends.cpu.walks.passes import Group, descending
from scanforge._backends.cpu.walks.places import Memory, Position, positions
from scanforge._dtypes import BOOL, INT32
from scanforge._expr import numbers
from scanforge._expr.lowering import lower


def build(frame: Frame, host: Target) -> Module:
    """The plan's first word after the pool's is where the groups' records begin in the scratch."""
    module, program = Module(host), frame.variant.program
    code = VectorFunction(module, "kernel", 6, frame.variant.width * frame.core_width)
    plan, words = map(Reader, code.arguments[:2])
    scratch, _, first, stop = code.arguments[2:]
    (records,) = plan.words(1)
    arrays = Arrays(code, frame, plan, scratch)
    origin = [*words.words(len(frame.operands)), code.constant(0)]
    code.scalars = words.words(sum(source.scalars for source in program.sources))

    # Tallies start from 0, and lanes past the end should hold nothing that is slow to compute with.
    with code.when(code.load(scratch).equals(0)):
        with code.loop(0, frame.bytes_to_clear, 64) as offset:
            code.write_memory("<8 x i64>", scratch + offset, "zeroinitializer")
        code.store(scratch, 1)

    with nest.walk(plan, origin, first, stop) as (_, at):
        *arrays.corners, lane = at
        lanes = arrays.tiling.strip_lanes.at_most(arrays.tiling.lanes - lane)
        _Strip(code, frame, arrays, scratch, scratch + records, lanes).write()
    return module


class _Strip:
    def __init__(
        self,
        code: VectorFunction,
        frame: Frame,
        arrays: Arrays,
        scratch: Word,
        records: Word,
        lanes: Word,
    ):
        self._code = code
        self._frame = frame
        self._walk = frame.variant.program.walk
        self._arrays = arrays
        self._scratch = scratch
        self._records = records
        self._lanes = lanes
        self._evaluator = Evaluator(code, frame, scratch)

    def write(self) -> None:
        code, tiling, operands = self._code, self._arrays.tiling, self._frame.operands
        used = [place for place, operand in enumerate(operands) if operand.form.size]
        used.sort(key=lambda place: operands[place].port.entry is not None)
        timed = [place for place in used if operands[place].port.time is not None]
        fixed = [place for place in used if place not in timed]
        zero, one = code.constant(0), code.constant(1)

        with self._groups(zero, one) as (record, spot):
            self._arrays.open([place for place in fixed if operands[place].is_input], spot)
            self._group(record).begin()
            self._note_whether_wanted(record)

        if self._walk.back:
            tiles = descending(code, tiling.length, tiling.tile_steps)
        else:
            tiles = code.loop(0, tiling.length, tiling.tile_steps)
        with tiles as time:
            steps = tiling.tile_steps.at_most(tiling.length - time)
            with self._visiting(timed, time, steps) as group:
                group.advance(steps)

        finals = [place for place in fixed if not operands[place].is_input]
        with self._visiting(finals, zero, one) as group:
            group.end()

    @contextmanager
    def _visiting(self, places: Sequence[int], time: Word, steps: Word) -> Iterator[Group]:
        """Each wanted group in turn, with these arrays open."""
        code, frame, arrays = self._code, self._frame, self._arrays
        tallied = [place for place in places if place in frame.tallies]
        operands = {place: frame.operands[place] for place in places if place not in tallied}
        common = [
            place
            for place, x in operands.items()
            if x.is_input and not x.is_save and frame.variant.shared[place]
        ]
        own = [place for place in operands if place not in common]
        whole = Spot(time, steps, code.constant(0), code.constant(1))
        arrays.open(common + tallied, whole)
        with self._groups(time, steps) as (record, spot), code.when(code.load(record).differs(0)):
            arrays.open(own, spot)
            yield self._group(record)
            arrays.close(own, spot)
            for place in tallied:
                with code.when(spot.lanes < code.width):
                    self._keep_live_lanes(place, spot)
        for place in tallied:
            with code.loop(0, steps) as row:
                self._sum_lanes(place, row)
        arrays.close(tallied, whole)

    @contextmanager
    def _groups(self, time: Word, steps: Word) -> Iterator[tuple[Word, Spot]]:
        """One that is not full comes first, so that its idle lanes spoil no other's tallies."""
        width, lanes = self._frame.variant.width, self._lanes
        rest = lanes % width
        with self._code.loop(rest.equals(0).choose(0, -width), lanes - rest, width) as turn:
            lane = (turn < 0).choose(lanes - rest, turn)
            record = self._records + lane // width * self._frame.record_bytes
            yield record, Spot(time, steps, lane, (lanes - lane).at_most(width))

    def _group(self, record: Word) -> Group:
        return Group(self._code, self._frame, self._arrays, self._evaluator, self._scratch, record)

    def _note_whether_wanted(self, record: Word) -> None:
        code = self._code
        if self._walk.only is None:
            return code.store(record, 1)
        (is_wanted,) = self._arrays.input(self._walk.only, 0, BOOL).load(())
        code.store(record, code.any_lane(is_wanted.cast(INT32).differs(0)).choose(1, 0))

    def _keep_live_lanes(self, place: int, spot: Spot) -> None:
        code, (form, offset) = self._code, self._frame.tallies[place]
        is_idle = positions(code, Position(spot.lanes, -1, step=1), INT32) >= 0
        with code.loop(0, spot.steps * form.size, form.entry_bytes) as start:
            sums = Memory(code, form._replace(shape=()), self._scratch + offset + start)
            sums.store((), numbers.zero_where(is_idle, sums.load(())))

    def _sum_lanes(self, place: int, row: Word) -> None:
        """From a row of the tally, which is left as zeros, to the same row of the output."""
        code, (form, offset) = self._code, self._frame.tallies[place]
        type, single = form.encoding.dtype, form._replace(shape=())
        tally = self._scratch + offset + row * form.size
        with code.loop(0, form.size // form.entry_bytes) as entry:
            sums = Memory(code, single, tally + entry * form.entry_bytes)
            total, count = sums.load(()), code.width
            while count := count // 2:
                upper = code.permute(total, [i % count + count for i in range(code.width)])
                total = lower("add", type, (total, upper))
            self._arrays.element(place, row, entry, type).store((), total)
            sums.store((), numbers.constant(0, type))
