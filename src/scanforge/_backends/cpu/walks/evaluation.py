"""Writes the loops that compute nodes from places, into places."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.walks.frame import Frame, Slot
from scanforge._backends.cpu.walks.places import Memory, Place, Position, Written, positions
from scanforge._dtypes import INT32, INT64
from scanforge._expr import numbers, stages
from scanforge._expr.core import REDUCTIONS
from scanforge._expr.graph import Value
from scanforge._expr.numbers import Number
from scanforge._expr.stages import Index, Point, Stage
from scanforge._layout import Shape, with_item, without_item

Assignment = tuple[Value, Place]


class Evaluator:
    def __init__(self, code: VectorFunction, frame: Frame, scratch: Word):
        self._code = code
        self._frame = frame
        self._scratch = scratch
        # Local arrays that nothing needs any more, by their size.
        self._spare: dict[int, list[int]] = collections.defaultdict(list)

    def assign(self, known: Mapping[Value, Place], assignments: Sequence[Assignment]) -> None:
        """As if all at once: a target may also be among the known places."""
        targets = {_same(node): place for node, place in assignments}
        order = stages.stages(list(targets), known, tuning.FUNCTION_OPERATIONS)
        places = {**known, **targets}
        last_reads = {node: number for number, stage in enumerate(order) for node in stage.reads}
        holders = {place: node for node, place in known.items() if node in last_reads}
        slots: dict[Value, Slot] = {}
        late: list[Assignment] = []
        for number, stage in enumerate(order):
            for node in stage.stored:
                old = holders.get(places[node]) if node in targets else None
                if old is not None and (last_reads[old] > number or not stage.reads.get(old, True)):
                    late.append((node, places.pop(node)))
                if node not in places:
                    places[node] = self._local(node, slots)
            for node in stage.reads:
                if last_reads[node] == number and node in slots:
                    self._release(slots.pop(node))
        self._write_all(order, places)
        if late:
            self.assign({node: places[node] for node, _ in late}, late)
        for slot in slots.values():
            self._release(slot)

    def _local(self, node: Value, slots: dict[Value, Slot]) -> Place:
        graph = self._frame.graph
        if graph.is_unrolled or not (node.shape or graph.is_long):
            return Written(self._code)
        form = self._frame.form(node)
        spare = self._spare[form.size]
        slots[node] = Slot(form, spare.pop()) if spare else self._frame.scratch.add(form)
        return Memory(self._code, form, self._scratch, slots[node].offset)

    def _release(self, slot: Slot) -> None:
        self._spare[slot.form.size].append(slot.offset)

    def _write_all(self, order: Sequence[Stage], places: Mapping[Value, Place]) -> None:
        """LLVM's time grows with the square of a function's length, so a long step is split."""
        if not self._frame.graph.is_long:
            return _Loops(self._code, self._frame).write(order, places)
        for part in _parts(order):
            nodes = (node for stage in part for node in (*stage.reads, *stage.stored))
            used = {x: place for x in nodes if isinstance(place := places.get(x), Memory)}
            bases = list(dict.fromkeys(place.base for place in used.values()))
            module = self._code.module
            code = VectorFunction(
                module, f"part{len(module.functions)}", len(bases), self._code.width
            )
            own = dict(zip(bases, code.arguments, strict=True))
            _Loops(code, self._frame).write(
                part, {node: place.seen_from(code, own[place.base]) for node, place in used.items()}
            )
            self._code.call(code, *bases)


def _parts(order: Sequence[Stage]) -> Iterator[list[Stage]]:
    part: list[Stage] = []
    for stage in order:
        part.append(stage)
        size = sum(len(one.operations) + 4 * len(one.shape) for one in part)
        if size >= tuning.FUNCTION_OPERATIONS or stage is order[-1]:
            yield part
            part = []


class _Loops:
    def __init__(self, code: VectorFunction, frame: Frame):
        self._code = code
        self._frame = frame

    def write(self, order: Sequence[Stage], places: Mapping[Value, Place]) -> None:
        for stage in order:
            self._write(stage, places)

    def _write(self, stage: Stage, places: Mapping[Value, Place]) -> None:
        def read(node: Value, index: Index) -> Number | None:
            if node.op == "iota":
                return (positions(self._code, index[0], INT64),)
            return places[node].load(index) if node in stage.reads and node.op != "const" else None

        if stage.stored[0].op in stages.JOINS:
            self._join(stage.stored[0], places[stage.stored[0]], read)
        elif stage.dim is None:
            at_once = max(tuning.LOOP_OPERATIONS // len(stage.operations), 1)
            for index in self._each(stage.shape, at_once):
                _store(Point(index, read), index, stage.stored, places)
        else:
            self._reduce(stage, stage.dim, places, read)

    def _join(self, node: Value, place: Place, read: stages.Reader) -> None:
        if node.op == "pad":
            for index in self._each(node.shape, tuning.LOOP_OPERATIONS):
                place.store(index, numbers.constant(0, node.type))
        for piece, move in stages.pieces(node):
            for index in self._each(piece.shape, tuning.LOOP_OPERATIONS):
                place.store(stages.moved(index, *move), Point(index, read).number(piece))

    def _reduce(
        self, stage: Stage, dim: int, places: Mapping[Value, Place], read: stages.Reader
    ) -> None:
        """Each total is a chain of roundings, so several are worked on side by side."""
        code, outer = self._code, without_item(stage.shape, dim)
        reductions = [node for node in stage.stored if node.op in REDUCTIONS]
        others = [node for node in stage.stored if node.op not in REDUCTIONS]
        chains = max(map(_chains, reductions))
        totals_at_once = max(tuning.STATE_REGISTERS // (len(reductions) * chains), 1)
        for block in self._blocks(outer, totals_at_once):
            totals = [
                {
                    x: [StateVariable(code, stages.identity(x)) for _ in range(_chains(x))]
                    for x in reductions
                }
                for _ in block
            ]
            rounds = tuning.LOOP_OPERATIONS // (len(stage.operations) * len(block) * chains)
            for stretch in self._stretches(stage.shape[dim], max(rounds, 1) * chains):
                for turn, position in enumerate(stretch):
                    for rest, own in zip(block, totals, strict=True):
                        index = with_item(rest, dim, position)
                        point, place = Point(index, read), positions(code, position, INT32)
                        for node, parts in own.items():
                            total = parts[turn % len(parts)]
                            total.set(point.folded(node, total.get(), place))
                        _store(point, index, others, places)
            for rest, own in zip(block, totals, strict=True):
                for node, parts in own.items():
                    places[node].store(rest, _total(node, [part.get() for part in parts]))

    def _each(self, shape: Shape, at_once: int) -> Iterator[Index]:
        for block in self._blocks(shape, at_once):
            yield from block

    def _blocks(self, shape: Shape, at_once: int) -> Iterator[list[Index]]:
        """Opens the loops over `shape`, and yields the indices that one turn of them covers."""
        if self._frame.graph.is_unrolled:
            at_once = 1
        if not shape:
            yield [()]
            return
        width = self._frame.variant.core_width
        vectors, rest = divmod(shape[-1], width) if width > 1 else (0, shape[-1])
        for outer in self._rows(shape[:-1]):
            for stretch in self._stretches(vectors, at_once):
                yield [(*outer, _along(position * width)) for position in stretch]
            for stretch in self._stretches(rest, at_once):
                yield [(*outer, position + vectors * width) for position in stretch]

    def _rows(self, shape: Shape) -> Iterator[Index]:
        if not shape:
            yield ()
            return
        for outer in self._rows(shape[:-1]):
            for stretch in self._stretches(shape[-1], 1):
                yield from ((*outer, position) for position in stretch)

    def _stretches(self, size: int, length: int) -> Iterator[Sequence[Position | int]]:
        """Covers range(size) by stretches of `length`, in a loop if need be, and then the rest."""
        done = 0
        if not self._frame.graph.is_unrolled and size >= 2 * length:
            done = size - size % length
            with self._code.loop(0, done, length) as first:
                yield [Position(first, offset=i) for i in range(length)]
        for start in range(done, size, length):
            yield range(start, min(start + length, size))


def _same(node: Value) -> Value:
    """A node of its own for each target."""
    return Value("stop_gradient", node.type, (node,))


def _along(first: Position | int) -> Position:
    """For a vector that runs along a dimension."""
    return replace(Position(None, offset=first) if isinstance(first, int) else first, step=1)


def _store(
    point: Point, index: Index, nodes: Sequence[Value], places: Mapping[Value, Place]
) -> None:
    """All loads come before the first store."""
    for node, number in [(node, point.number(node)) for node in nodes]:
        places[node].store(index, number)


def _chains(node: Value) -> int:
    """A reduction's terms are dealt in turn to so many totals. It follows from the node alone."""
    if node.op == "argmax" or math.prod(node.shape) >= tuning.MOST_TOTALS:
        return 1
    terms = node.args[0].shape[node.attr]
    return max(count for least, count in tuning.TOTALS_BY_TERMS.items() if terms >= least)


def _total(node: Value, parts: Sequence[Number]) -> Number:
    while len(parts) > 1:
        parts = [stages.joined(node, a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return stages.finished(node, parts[0])
