"""The code for one group: before its first step, for a tile of steps, and after its last."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.walks.arrays import Arrays, Spot
from scanforge._backends.cpu.walks.evaluation import Assignment, Evaluator
from scanforge._backends.cpu.walks.frame import Frame, Slot
from scanforge._backends.cpu.walks.places import Along, Memory, Place, Registers, Tally, positions
from scanforge._dtypes import INT32
from scanforge._expr.graph import Value
from scanforge._expr.walk import INTERVAL, state


class Group:
    def __init__(
        self,
        code: VectorFunction,
        frame: Frame,
        arrays: Arrays,
        evaluator: Evaluator,
        scratch: Word,
        record: Word,
    ):
        self._code = code
        self._frame = frame
        self._graph = frame.graph
        self._walk = frame.variant.program.walk
        self._arrays = arrays
        self._assign = evaluator.assign
        self._scratch = scratch
        self._states = {n: self._memory(slot, record) for n, slot in frame.states.items()}
        self._hoisted = {node: self._memory(slot, record) for node, slot in frame.own.items()}
        self._hoisted |= {node: self._memory(slot, scratch) for node, slot in frame.common.items()}

    def begin(self) -> None:
        starts = [(node, self._states[number]) for number, node in self._graph.starts.items()]
        self._assign(self._inputs(0, has_time=False), [*self._hoisted.items(), *starts])

    def advance(self, spot: Spot) -> None:
        held = self._registers(self._states)
        self._copy(self._states, held)
        carried = self._states | held
        if self._walk.back:
            self._go_back(spot, carried)
        elif self._walk.saved:
            with self._code.loop(0, spot.steps, INTERVAL) as first:
                self._copy(carried, self._saves(first))
                self._go_on(spot, first, spot.steps.at_most(first + INTERVAL), carried)
        else:
            self._go_on(spot, 0, spot.steps, carried)
        self._copy(held, self._states)

    def end(self, spot: Spot) -> None:
        known = self._hoisted | self._parts(self._states)
        self._assign(known, self._outputs(spot, 0, has_time=False))

    def _go_on(self, spot: Spot, first: Integer, stop: Word, carried: Mapping[int, Place]) -> None:
        with self._code.loop(first, stop) as row:
            results = [*self._nexts(carried), *self._outputs(spot, row, has_time=True)]
            self._assign(self._known(row, carried), results)

    def _go_back(self, spot: Spot, carried: Mapping[int, Place]) -> None:
        code, frame, graph = self._code, self._frame, self._graph
        restored = self._walk.restored
        history = {n: frame.reserve(frame.form(graph.nexts[n]), INTERVAL + 1) for n in restored}
        notes = {node: frame.reserve(frame.form(node), INTERVAL) for node in graph.kept}

        def before(row: Integer) -> dict[int, Place]:
            return {n: self._memory(slot, self._scratch, row) for n, slot in history.items()}

        def kept(row: Word) -> dict[Value, Place]:
            return {node: self._memory(slot, self._scratch, row) for node, slot in notes.items()}

        with descending(code, spot.steps, INTERVAL) as first:
            count, held = (spot.steps - first).at_most(INTERVAL), self._registers(history)
            self._copy(self._saves(first), before(0), held)
            self._copy(carried, self._saves(first))
            with code.loop(0, count) as row:
                results = [*self._nexts(before(row + 1)), *self._nexts(held), *kept(row).items()]
                self._assign(self._known(first + row, before(row) | held), results)
            with descending(code, count, 1) as row:
                redone = {x: place for x, place in self._nexts(before(row + 1)) if x.args}
                known = self._known(first + row, {**before(row), **carried}) | redone | kept(row)
                outputs = self._outputs(spot, first + row, has_time=True)
                self._assign(known, [*self._nexts(carried), *outputs])

    def _known(self, row: Word, parts: Mapping[int, Place]) -> dict[Value, Place]:
        return self._hoisted | self._inputs(row, has_time=True) | self._parts(parts)

    def _nexts(self, places: Mapping[int, Place]) -> list[Assignment]:
        return [(self._graph.nexts[number], place) for number, place in places.items()]

    def _registers(self, numbers: Iterable[int]) -> dict[int, Place]:
        """For those of these parts of the state that do not stay in memory."""
        nodes = {number: self._graph.nexts[number] for number in numbers}
        return {
            number: Registers(self._code, node.type, node.shape)
            for number, node in nodes.items()
            if not node.shape or self._frame.is_unrolled
        }

    def _copy(self, sources: Mapping[int, Place], *targets: Mapping[int, Place]) -> None:
        nexts = self._graph.nexts
        parts = {
            number: state(number, nexts[number].type, nexts[number].shape) for number in sources
        }
        self._assign(
            {parts[number]: place for number, place in sources.items()},
            [(parts[n], place) for one in targets for n, place in one.items() if n in sources],
        )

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
        return positions(code, Along(0, 1), INT32) < positions(code, spot.lanes, INT32)

    def _memory(self, slot: Slot, base: Word, row: Integer = 0) -> Place:
        offset = self._code.constant(slot.form.size) * row + slot.offset
        return Memory(self._code, slot.form, base + offset)


@contextmanager
def descending(code: VectorFunction, stop: Word, step: Integer) -> Iterator[Word]:
    """The multiples of `step` below `stop`, last first."""
    last = (stop + step - 1) // step * step - step
    with code.loop(0, stop, step) as passed:
        yield last - passed
