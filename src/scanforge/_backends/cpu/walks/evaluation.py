"""Computes nodes from places, into places: stage by stage, through local arrays."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.walks.frame import Frame, Slot
from scanforge._backends.cpu.walks.graphs import Bulk
from scanforge._backends.cpu.walks.loops import Loops
from scanforge._backends.cpu.walks.places import Memory, Place, Written
from scanforge._expr import stages
from scanforge._expr.graph import Value
from scanforge._expr.stages import Stage

Assignment = tuple[Value, Place]


class Evaluator:
    def __init__(self, code: VectorFunction, frame: Frame, bulk: Bulk, scratch: Word):
        self._code = code
        self._frame = frame
        self._bulk = bulk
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
        if self._bulk.is_unrolled or not (node.shape or self._bulk.is_long):
            return Written(self._code)
        form = self._frame.form(node)
        spare = self._spare[form.size]
        slots[node] = Slot(form, spare.pop()) if spare else self._frame.scratch.add(form)
        return Memory(self._code, form, self._scratch, slots[node].offset)

    def _release(self, slot: Slot) -> None:
        self._spare[slot.form.size].append(slot.offset)

    def _write_all(self, order: Sequence[Stage], places: Mapping[Value, Place]) -> None:
        """LLVM's time grows with the square of a function's length, so a long step is split."""
        core_width = self._frame.variant.core_width
        if not self._bulk.is_long:
            for stage in order:
                Loops(self._code, self._bulk, core_width, stage, places).write()
            return
        for part in _parts(order):
            nodes = (node for stage in part for node in (*stage.reads, *stage.stored))
            used = {x: place for x in nodes if isinstance(place := places.get(x), Memory)}
            bases = list(dict.fromkeys(place.base for place in used.values()))
            module = self._code.module
            code = VectorFunction(
                module, f"part{len(module.functions)}", len(bases), self._code.width
            )
            own = dict(zip(bases, code.arguments, strict=True))
            seen = {node: place.seen_from(code, own[place.base]) for node, place in used.items()}
            for stage in part:
                Loops(code, self._bulk, core_width, stage, seen).write()
            self._code.call(code, *bases)


def _parts(order: Sequence[Stage]) -> Iterator[list[Stage]]:
    part: list[Stage] = []
    for stage in order:
        part.append(stage)
        size = sum(len(one.operations) + 4 * len(one.shape) for one in part)
        if size >= tuning.FUNCTION_OPERATIONS or stage is order[-1]:
            yield part
            part = []


def _same(node: Value) -> Value:
    """A node of its own for each target."""
    return Value("stop_gradient", node.type, (node,))
