"""The code for one group: before its first step, for a tile of steps, and after its last."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.walks.arrays import Arrays
from scanforge._backends.cpu.walks.evaluation import Assignment, Evaluator
from scanforge._backends.cpu.walks.frame import Frame, Slot
from scanforge._backends.cpu.walks.places import Memory, Place, Registers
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

    def advance(self, steps: Word) -> None:
        held = self._registers(self._states)
        self._copy(self._states, held)
        carried = self._states | held
        if self._walk.back:
            self._go_back(steps, carried)
        elif self._walk.saved:
            with self._code.loop(0, steps, INTERVAL) as first:
                self._copy(carried, self._saves(first))
                self._go_on(first, steps.at_most(first + INTERVAL), carried)
        else:
            self._go_on(0, steps, carried)
        self._copy(held, self._states)

    def end(self) -> None:
        self._write(self._hoisted | self._parts(self._states), [], None)

    def _go_on(self, first: Integer, stop: Word, carried: Mapping[int, Place]) -> None:
        with self._code.loop(first, stop) as row:
            self._write(self._known(row, carried), self._nexts(carried), row)

    def _go_back(self, steps: Word, carried: Mapping[int, Place]) -> None:
        code, frame, graph = self._code, self._frame, self._graph
        blocks = frame.variant.blocks
        rows = blocks * (INTERVAL + 1)
        history = {n: frame.reserve(frame.form(graph.nexts[n]), rows) for n in self._walk.restored}
        notes = {node: frame.reserve(frame.form(node), rows) for node in graph.kept}

        def before(line: Integer) -> dict[int, Place]:
            return {n: self._memory(slot, self._scratch, line) for n, slot in history.items()}

        def kept(line: Word) -> dict[Value, Place]:
            return {node: self._memory(slot, self._scratch, line) for node, slot in notes.items()}

        def row_of(block: int, step: Integer) -> Word:
            """Blocks past the end repeat the last step, to no effect."""
            row = first + block * INTERVAL + step
            return row.at_most(steps - 1) if block else row

        with descending(code, steps, blocks * INTERVAL) as first:
            held = [self._registers(history) for _ in range(blocks)]
            for block, own in enumerate(held):
                self._copy(self._saves(row_of(block, 0)), before(block * (INTERVAL + 1)), own)
            with code.loop(0, (steps - first).at_most(INTERVAL)) as step:
                for block, own in enumerate(held):
                    line = step + block * (INTERVAL + 1)
                    results = [
                        *self._nexts(before(line + 1)),
                        *self._nexts(own),
                        *kept(line).items(),
                    ]
                    self._assign(self._known(row_of(block, step), before(line) | own), results)
            with descending(code, (steps - first).at_most(blocks * INTERVAL), INTERVAL) as start:
                self._copy(carried, self._saves(first + start))
                with descending(code, (steps - first - start).at_most(INTERVAL), 1) as step:
                    row, line = first + start + step, start + start // INTERVAL + step
                    redone = {x: place for x, place in self._nexts(before(line + 1)) if x.args}
                    known = self._known(row, {**before(line), **carried}) | redone | kept(line)
                    self._write(known, self._nexts(carried), row)

    def _write(self, known: dict[Value, Place], nexts: list[Assignment], row: Word | None) -> None:
        """A step with its outputs, or without a row the final outputs."""
        frame, results, at = self._frame, list(nexts), 0 if row is None else row
        if row is not None:
            self._arrays.prefetch(row)
        for place, node in zip(frame.outputs, self._graph.outputs, strict=True):
            if (frame.operands[place].port.time is None) != (row is None):
                continue
            if place in frame.tallies:
                earlier = Value("tally", node.type, shape=node.shape)
                known[earlier] = self._memory(frame.tallies[place], self._scratch, at)
                results.append((_added(node, earlier), known[earlier]))
            else:
                results.append((node, self._arrays.row(place, at, node.type)))
        self._assign(known, results)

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

    def _memory(self, slot: Slot, base: Word, row: Integer = 0) -> Place:
        offset = self._code.constant(slot.form.size) * row + slot.offset
        return Memory(self._code, slot.form, base + offset)


def _added(term: Value, total: Value) -> Value:
    is_product = term.op == "mul" and term.type.is_inexact
    return Value("fma", term.type, (*term.args, total)) if is_product else total + term


@contextmanager
def descending(code: VectorFunction, stop: Word, step: Integer) -> Iterator[Word]:
    """The multiples of `step` below `stop`, last first."""
    last = (stop + step - 1) // step * step - step
    with code.loop(0, stop, step) as passed:
        yield last - passed
