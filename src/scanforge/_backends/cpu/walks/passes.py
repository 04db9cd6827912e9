"""The code for one group: before its first step, for a tile of steps, and after its last."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction, literal, splat
from scanforge._backends.cpu.walks.arrays import Arrays, Spot
from scanforge._backends.cpu.walks.evaluation import Assignment, assign, copy
from scanforge._backends.cpu.walks.frame import Frame, Slot
from scanforge._backends.cpu.walks.places import Memory, Place, Registers, Tally
from scanforge._dtypes import INT32
from scanforge._expr.graph import Value, leaf
from scanforge._expr.walk import INTERVAL


class Group:
    def __init__(
        self, code: VectorFunction, frame: Frame, arrays: Arrays, scratch: Word, record: Word
    ):
        self._code = code
        self._frame = frame
        self._graph = frame.graph
        self._walk = frame.variant.program.walk
        self._arrays = arrays
        self._scratch = scratch
        self._states = {n: self._memory(slot, record) for n, slot in frame.states.items()}
        self._hoisted = {node: self._memory(slot, record) for node, slot in frame.own.items()}
        self._hoisted |= {node: self._memory(slot, scratch) for node, slot in frame.common.items()}

    def begin(self) -> None:
        starts = [(node, self._states[number]) for number, node in self._graph.starts.items()]
        assign(self._inputs(0, has_time=False), [*self._hoisted.items(), *starts])

    def advance(self, spot: Spot) -> None:
        carried = {number: self._carried(number) for number in self._graph.nexts}
        self._copy(self._states, carried)
        if self._walk.back:
            self._go_back(spot, carried)
        elif self._walk.saved:
            with self._code.loop(0, spot.steps, INTERVAL) as first:
                self._copy(carried, self._saves(first))
                with self._code.loop(first, spot.steps.at_most(first + INTERVAL)) as row:
                    self._step(row, carried, carried, self._outputs(spot, row, has_time=True))
        else:
            with self._code.loop(0, spot.steps) as row:
                self._step(row, carried, carried, self._outputs(spot, row, has_time=True))
        self._copy(carried, self._states)

    def end(self, spot: Spot) -> None:
        assign(self._hoisted | self._parts(self._states), self._outputs(spot, 0, has_time=False))

    def _go_back(self, spot: Spot, carried: Mapping[int, Place]) -> None:
        code, frame = self._code, self._frame
        forward = {number: carried[number] for number in frame.saves}
        back = {number: carried[number] for number in self._states}
        history = {n: frame.reserve(frame.form(self._graph.nexts[n]), INTERVAL) for n in forward}

        def before(row: Word) -> dict[int, Place]:
            return {n: self._memory(slot, self._scratch, row) for n, slot in history.items()}

        with descending(code, spot.steps, INTERVAL) as first:
            count = (spot.steps - first).at_most(INTERVAL)
            self._copy(self._saves(first), forward)
            with code.loop(0, count) as row:
                self._copy(forward, before(row))
                self._step(first + row, forward, forward, [])
            with descending(code, count, 1) as row:
                outputs = self._outputs(spot, first + row, has_time=True)
                self._step(first + row, before(row) | back, back, outputs)

    def _step(
        self,
        row: Word,
        old: Mapping[int, Place],
        new: Mapping[int, Place],
        outputs: list[Assignment],
    ) -> None:
        known = self._hoisted | self._inputs(row, has_time=True) | self._parts(old)
        assign(known, outputs, [(self._graph.nexts[n], place) for n, place in new.items()])

    def _carried(self, number: int) -> Place:
        node = self._graph.nexts[number]
        return Registers(self._code, node.type, node.shape)

    def _copy(self, sources: Mapping[int, Place], targets: Mapping[int, Place]) -> None:
        for number, source in sources.items():
            if number in targets:
                copy(self._graph.nexts[number], source, targets[number])

    def _parts(self, places: Mapping[int, Place]) -> dict[Value, Place]:
        parts = (node for node in self._graph.nodes if node.op == "state")
        return {node: places[node.attr] for node in parts if node.attr in places}

    def _inputs(self, row: Integer, has_time: bool) -> dict[Value, Place]:
        return {
            node: self._arrays.input(node.attr, row, node.type)
            for node in self._graph.nodes
            if node.op == "argument" and (self._walk.inputs[node.attr].time is not None) == has_time
        }

    def _saves(self, row: Word) -> dict[int, Place]:
        return {
            number: self._arrays.row(place, row // INTERVAL, self._graph.nexts[number].type)
            for number, place in self._frame.saves.items()
        }

    def _outputs(self, spot: Spot, row: Integer, has_time: bool) -> list[Assignment]:
        frame, outputs = self._frame, []
        for place, node in zip(frame.outputs, self._graph.outputs, strict=True):
            if (frame.operands[place].port.time is not None) != has_time:
                continue
            if place in frame.tallies:
                sums = self._memory(frame.tallies[place], self._scratch, row)
                outputs.append((node, Tally(sums, node.type, self._is_live(spot))))
            else:
                outputs.append((node, self._arrays.row(place, row, node.type)))
        return outputs

    def _is_live(self, spot: Spot) -> Value:
        code = self._code
        count = splat(code, "i32", code.assign(f"trunc i64 {spot.lanes} to i32"), code.width)
        return leaf(literal("i32", range(code.width)), INT32) < leaf(count, INT32)

    def _memory(self, slot: Slot, base: Word, row: Integer = 0) -> Place:
        offset = self._code.constant(slot.form.size) * row + slot.offset
        return Memory(self._code, slot.form, base + offset)


@contextmanager
def descending(code: VectorFunction, stop: Word, step: Integer) -> Iterator[Word]:
    """The multiples of `step` below `stop`, last first."""
    last = (stop + step - 1) // step * step - step
    with code.loop(0, stop, step) as passed:
        yield last - passed
