"""A walk's own code for one group: before its first step, for a tile of steps, after its last."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Integer, Module, Reader, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.walks.driver import Cursor, cursor_offset
from scanforge._backends.cpu.walks.evaluation import Assignment, Evaluator
from scanforge._backends.cpu.walks.frame import Frame, Packing, Slot
from scanforge._backends.cpu.walks.graphs import Bulk
from scanforge._backends.cpu.walks.places import Memory, Place, Registers, Written
from scanforge._dtypes import BOOL, INT32, DType
from scanforge._expr.graph import Value
from scanforge._expr.walk import INTERVAL, state

_Parts = Mapping[int, Place]


def build(frame: Frame, host: Target) -> Module:
    module, width = Module(host), frame.variant.width * frame.variant.core_width
    step, whole = frame.graph.step, frame.graph.whole
    for write, bulk in (_Group.begin, whole), (_Group.advance, step), (_Group.end, whole):
        write(_Group(VectorFunction(module, write.__name__, 3, width), frame, bulk))
    return module


class _Group:
    def __init__(self, code: VectorFunction, frame: Frame, bulk: Bulk):
        self._code = code
        self._frame = frame
        self._graph = frame.graph
        self._bulk = bulk
        self._walk = frame.variant.program.walk
        self._scratch, record, self._steps = code.arguments
        self._assign = Evaluator(code, frame, bulk, self._scratch).assign
        self._states = {n: self._memory(slot, record) for n, slot in frame.states.items()}
        self._hoisted = {node: self._memory(slot, record) for node, slot in frame.own.items()}
        self._hoisted |= {node: self._memory(x, self._scratch) for node, x in frame.common.items()}
        # Few cursors are read once, and stay in registers.
        count = 0 if self._bulk.is_long else len(frame.operands)
        self._cursors = {place: self._read_cursor(place) for place in range(count)}

    def begin(self) -> None:
        code, only = self._code, self._walk.only
        if only is not None:
            (is_wanted,) = self._row("input", only, 0, BOOL).load(())
            with code.when(~code.any_lane(is_wanted.cast(INT32).differs(0))):
                code.leave(0)
        starts = [(node, self._states[number]) for number, node in self._graph.starts.items()]
        self._assign(self._inputs(0, has_time=False), [*self._hoisted.items(), *starts])
        code.leave(1)

    def advance(self) -> None:
        steps, held = self._steps, self._registers(self._states)
        self._copy(self._states, held)
        for node, place in self._hoisted.items():
            if not node.shape and not self._bulk.is_long:  # into a register
                self._hoisted[node] = Written(self._code)
                self._hoisted[node].store((), place.load(()))
        carried = self._states | held
        if self._walk.back:
            self._go_back(carried)
        elif self._walk.saved:
            with self._code.loop(0, steps, INTERVAL) as first:
                self._copy(carried, self._saves(first, carried))
                self._go_on(first, steps.at_most(first + INTERVAL), carried)
        else:
            self._go_on(0, steps, carried)
        self._copy(held, self._states)

    def end(self) -> None:
        self._write(self._hoisted | self._parts(self._states), [], 0, has_time=False)

    def _go_on(self, first: Integer, stop: Word, carried: _Parts) -> None:
        with self._code.loop(first, stop) as row:
            self._prefetch(row)
            self._write(self._known(row, carried), self._nexts(carried), row, has_time=True)

    def _go_back(self, carried: _Parts) -> None:
        """A block's history has a line for the state before each step, and one for after them."""
        code, frame, steps = self._code, self._frame, self._steps
        blocks, layout = frame.variant.blocks, Packing()
        parts = {n: layout.add(frame.form(self._graph.nexts[n])) for n in self._walk.restored}
        notes = {node: layout.add(frame.form(node)) for node in self._graph.kept}
        history = self._scratch + frame.scratch.reserve(layout.size * blocks * (INTERVAL + 1))

        def line(block: Integer, step: Integer) -> Word:
            return history + (code.constant(block) * (INTERVAL + 1) + step) * layout.size

        def before(line: Word, later: int = 0) -> dict[int, Place]:
            return {n: self._memory(x, line, later * layout.size) for n, x in parts.items()}

        def kept(line: Word) -> dict[Value, Place]:
            return {node: self._memory(slot, line) for node, slot in notes.items()}

        def row_of(first: Word, block: int, step: Integer) -> Word:
            """Blocks past the end repeat the last step, to no effect."""
            row = first + block * INTERVAL + step
            return row.at_most(steps - 1) if block else row

        with self._descending(steps, blocks * INTERVAL) as first:
            held = [self._registers(parts) for _ in range(blocks)]
            for block, own in enumerate(held):
                self._copy(self._saves(row_of(first, block, 0), parts), before(line(block, 0)), own)
            with code.loop(0, (steps - first).at_most(INTERVAL)) as step:
                for block, own in enumerate(held):
                    now = line(block, step)
                    results = [*self._nexts(before(now, 1)), *self._nexts(own), *kept(now).items()]
                    self._assign(
                        self._known(row_of(first, block, step), before(now) | own), results
                    )
            with self._descending((steps - first).at_most(blocks * INTERVAL), INTERVAL) as start:
                self._copy(carried, self._saves(first + start, carried))
                with self._descending((steps - first - start).at_most(INTERVAL), 1) as step:
                    row, now = first + start + step, line(start // INTERVAL, step)
                    redone = {
                        node: place for node, place in self._nexts(before(now, 1)) if node.args
                    }
                    known = self._known(row, {**before(now), **carried}) | redone | kept(now)
                    self._prefetch(row)
                    self._write(known, self._nexts(carried), row, has_time=True)

    def _write(
        self, known: dict[Value, Place], nexts: list[Assignment], row: Integer, has_time: bool
    ) -> None:
        """The outputs, too."""
        frame, results = self._frame, list(nexts)
        for number, node in enumerate(self._graph.outputs):
            if (self._walk.outputs[number].port.time is not None) != has_time:
                continue
            if slot := frame.tallies.get(frame.places["output", number]):
                earlier = Value("tally", node.type, shape=node.shape)
                line = self._scratch + self._code.constant(slot.form.size) * row
                known[earlier] = self._memory(slot, line)
                results.append((_added(node, earlier), known[earlier]))
            else:
                results.append((node, self._row("output", number, row, node.type)))
        self._assign(known, results)

    def _prefetch(self, row: Word) -> None:
        for place, cursor in self._cursors.items():
            kind, _, _, port, form, *_ = self._frame.operands[place]
            is_streamed = port.time is not None and port.entry is None and kind != "save"
            if is_streamed and form.lanes > 1 and form.size <= tuning.MOST_PREFETCHED_BYTES:
                turn = (row & form.lanes - 1) * cursor.turn
                self._code.prefetch(cursor.ahead + row * cursor.time_stride + turn, form.size)

    def _known(self, row: Word, parts: _Parts) -> dict[Value, Place]:
        return self._hoisted | self._inputs(row, has_time=True) | self._parts(parts)

    def _nexts(self, places: _Parts) -> list[Assignment]:
        return [(self._graph.nexts[number], place) for number, place in places.items()]

    def _registers(self, numbers: Iterable[int]) -> dict[int, Place]:
        """For those of these parts of the state that do not stay in memory."""
        nodes = {} if self._bulk.is_long else {n: self._graph.nexts[n] for n in numbers}
        return {
            number: Registers(self._code, node.type, node.shape)
            for number, node in nodes.items()
            if not node.shape or self._bulk.is_unrolled
        }

    def _copy(self, sources: _Parts, *targets: _Parts) -> None:
        nexts = self._graph.nexts
        parts = {n: state(n, nexts[n].type, nexts[n].shape) for n in sources}
        self._assign(
            {parts[number]: place for number, place in sources.items()},
            [(parts[n], place) for one in targets for n, place in one.items() if n in parts],
        )

    def _parts(self, places: _Parts) -> dict[Value, Place]:
        parts = (node for node in self._graph.nodes if node.op == "state")
        return {node: places[node.attr] for node in parts if node.attr in places}

    def _inputs(self, row: Integer, has_time: bool) -> dict[Value, Place]:
        return {
            node: self._row("input", node.attr, row, node.type)
            for node in self._graph.nodes
            if node.op == "argument" and (self._walk.inputs[node.attr].time is not None) == has_time
        }

    def _saves(self, row: Word, numbers: Iterable[int]) -> dict[int, Place]:
        """Of those of these parts that have any."""
        block, saved = row // INTERVAL, (n for n in numbers if ("save", n) in self._frame.places)
        return {n: self._row("save", n, block, self._graph.nexts[n].type) for n in saved}

    def _row(self, kind: str, number: int, row: Integer, type: DType) -> Place:
        place = self._frame.places[kind, number]
        address, pitch, *_ = self._cursors.get(place) or self._read_cursor(place)
        return Memory(self._code, self._frame.operands[place].form, address + pitch * row, 0, type)

    def _read_cursor(self, place: int) -> Cursor[Word]:
        return Reader(self._scratch + cursor_offset(place)).record(Cursor)

    def _memory(self, slot: Slot, base: Word, offset: int = 0) -> Place:
        return Memory(self._code, slot.form, base, slot.offset + offset)

    @contextmanager
    def _descending(self, stop: Word, step: int) -> Iterator[Word]:
        """The multiples of `step` below `stop`, last first."""
        last = (stop - 1) // step * step
        with self._code.loop(0, stop, step) as passed:
            yield last - passed


def _added(term: Value, total: Value) -> Value:
    is_product = term.op == "mul" and term.type.is_inexact
    return Value("fma", term.type, (*term.args, total)) if is_product else total + term
