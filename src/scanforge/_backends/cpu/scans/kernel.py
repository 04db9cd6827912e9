"""The kernel around a schedule: it reads the plan and walks over its items."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from scanforge._backends.cpu import nest
from scanforge._backends.cpu.codegen.ir import Module, Reader, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.runtime.pool_code import alarm_address
from scanforge._backends.cpu.scans import carries
from scanforge._backends.cpu.scans.backup import Backup
from scanforge._backends.cpu.scans.blocks import BlockWriter
from scanforge._backends.cpu.scans.following import ROWS, Follower
from scanforge._backends.cpu.scans.handover import Handover, Visit, visits
from scanforge._backends.cpu.scans.plan import ScanPlan, Variant
from scanforge._backends.cpu.scans.prefetch import Lookahead
from scanforge._backends.cpu.scans.schedule import Group, Schedule
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.windows import Access, Window
from scanforge._expr.program import ScanProgram


def build(program: ScanProgram, schedule: Schedule, variant: Variant, target: Target) -> Module:
    module = Module(target)
    _KernelWriter(module, program, schedule, variant).write()
    return module


class _KernelWriter:
    def __init__(self, module: Module, program: ScanProgram, schedule: Schedule, variant: Variant):
        operands = program.operands
        self.program = program
        self.schedule = schedule
        self.variant = variant
        self.combine = carries.write_combine(module, program, schedule)
        self.code = code = VectorFunction(module, "kernel", 6, schedule.width)
        description, words = map(Reader, code.arguments[:2])
        self.scratch, self.shared, first, stop = code.arguments[2:]
        code.alarm = alarm_address(self.shared)
        self.items = first, stop
        self.plan = description.record(ScanPlan)
        self.backup = description.record(Backup)
        self.accesses = [description.record(Access) for _ in operands.arrays]
        self.lookaheads = [
            description.record(Lookahead) for _ in operands.inputs + operands.outputs
        ]
        self.loops = description.address
        self.origin = [*words.words(len(operands.arrays)), code.constant(0), code.constant(0)]
        self.scalars = words.address
        code.scalars = words.words(operands.scalars)
        if variant.is_brief:
            one = code.constant(1)
            self.plan = self.plan._replace(chunks=one, chunks_per_block=one)
            self.accesses = [access._replace(mover=code.constant(0)) for access in self.accesses]

    def write(self) -> None:
        if self.variant.shares_lines and self.program.order:
            with (
                self.code.loop(*self.items) as item,
                visits(self.plan, self.scratch, self.shared, item) as visit,
            ):
                self._write_visit(visit)
            return
        with self._blocks(*self.items, self.plan.line_stack) as (item, writer):
            if self.variant.shares_lines:
                self._publish_total(item, writer)
                writer.catch_up(item, self.scratch, self.shared)
            else:
                writer.start_lines()
            writer.scan()

    def _write_visit(self, visit: Visit) -> None:
        with self._blocks(visit.item, visit.item + 1, visit.stack) as (item, writer):
            with self.code.when(~visit.is_check):
                self._publish_total(item, writer)
            group, block = writer.group, writer.block
            handover = Handover(group, self.plan, self.backup, self.shared, visit, block)
            with self.code.when(handover.needs_scan()):
                writer.catch_up(item, visit.progress, self.shared)
                with handover.attempt(writer.stack.carry(writer.first_chunk)):
                    writer.scan(handover)

    @contextmanager
    def _blocks(self, first: Word, stop: Word, stack: Word) -> Iterator[tuple[Word, BlockWriter]]:
        with nest.walk(Reader(self.loops), self.origin, first, stop) as (item, coordinates):
            *corners, lane, block = coordinates
            group = self._group(corners, lane)
            block = block if self.variant.shares_lines else self.code.constant(0)
            yield (
                item,
                BlockWriter(self.schedule, self.plan, group, self._stack(group, stack), block),
            )

    def _publish_total(self, item: Word, writer: BlockWriter) -> None:
        writer.publish_total(item, self._stack(writer.group, self.plan.block_stack), self.shared)

    def _group(self, corners: list[Word], lane: Word) -> Group:
        code, plan, operands = self.code, self.plan, self.program.operands
        described = zip(operands.arrays, self.accesses, corners, strict=True)
        found = (
            Window(code, storage, access, self.scratch, corner, i in self.variant.repeated)
            for i, (storage, access, corner) in enumerate(described)
        )
        lines, follower = self.schedule.lines, None
        if order := self.program.order:
            rows = (self.scratch + plan.levels + plan.slot_bytes * i for i in range(ROWS))
            follower = Follower(code, self.program, order, *rows)
        return Group(
            code,
            self.program,
            inputs=[next(found) for _ in operands.inputs],
            outputs=[next(found) for _ in operands.outputs],
            line_inputs=[next(found) for _ in operands.line_inputs],
            line_outputs=[next(found) for _ in operands.line_outputs],
            length=plan.length,
            lanes=code.constant(lines) if lines else plan.group_lanes.at_most(plan.lanes - lane),
            band_rows=1 if self.variant.is_wide else plan.band_rows,
            lookaheads=self.lookaheads,
            overlaps=self.variant.overlaps,
            follower=follower,
        )

    def _stack(self, group: Group, offset: Word) -> carries.CarryStack:
        def combine(result: Word, earlier: Word, later: Word) -> None:
            code = self.code
            size = (group.lanes + (code.width - 1)) // code.width * group.state_bytes
            code.call(self.combine, result, earlier, later, size, self.scalars, code.alarm)

        return carries.CarryStack(combine, self.scratch + offset, self.plan.slot_bytes)
