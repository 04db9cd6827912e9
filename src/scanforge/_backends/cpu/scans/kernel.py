"""The kernel around a schedule. An item is a block of chunks in one group of lines.

Where there are enough groups, a block is the whole line and is read once. Otherwise threads share
a line: each totals its block, publishes that, builds its own carry from the totals published
before it, and scans the block while it is still in the cache. A thread waits only for totals,
which never wait for anything, so there is no chain of hand-offs for a slow thread to hold up.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import nest, windows
from scanforge._backends.cpu.codegen import atomics, instructions
from scanforge._backends.cpu.codegen.ir import WORD, Module, Reader, Word
from scanforge._backends.cpu.codegen.memory import store_state
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.scans import carries
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.windows import Access, Window
from scanforge._expr.overrides import overriding
from scanforge._expr.program import ScanProgram

T = TypeVar("T", int, Word)


class ScanPlan(NamedTuple, Generic[T]):
    """It is followed by each operand's `Access`, and by loops that also count lanes and blocks."""

    length: T
    lanes: T
    group_lanes: T
    chunks: T
    blocks: T
    chunks_per_block: T
    slot_bytes: T
    # Offsets in a thread's scratch: the carries of the line, and the tree of one block's total.
    line_stack: T
    block_stack: T
    # An offset in the shared memory, which starts with a word per item: whether its total is there.
    published: T
    sched_yield: T


def build(program: ScanProgram, schedule: Schedule, target: Target) -> Module:
    module, operands = Module(target), program.operands
    with overriding(instructions.overrides(target)):
        combine = carries.write_combine(module, program, schedule.width)
        code = VectorFunction(module, "kernel", 6, schedule.width)
        description, words = map(Reader, code.arguments[:2])
        scratch, shared, first, stop = code.arguments[2:]
        plan = description.record(ScanPlan)
        accesses = [description.record(Access) for _ in operands.arrays]
        origin = [*words.words(len(operands.arrays)), code.constant(0), code.constant(0)]
        scalars = words.address
        code.scalars = words.words(operands.scalars)

        with nest.walk(description, origin, first, stop) as (item, (*corners, lane, block)):
            described = zip(operands.arrays, accesses, corners, strict=True)
            found = iter([Window(code, s, access, scratch, at) for s, access, at in described])
            inputs, outputs, *line_operands = ([next(found) for _ in kind] for kind in operands[:4])
            lanes = plan.group_lanes.at_most(plan.lanes - lane)
            group = Group(code, program, inputs, outputs, plan.length, lanes)
            row_bytes = (lanes + (code.width - 1)) // code.width * group.state_bytes
            line_stack, block_stack = (
                carries.CarryStack(
                    lambda *rows: code.call(combine, *rows, row_bytes, scalars),
                    scratch + offset,
                    plan.slot_bytes,
                )
                for offset in (plan.line_stack, plan.block_stack)
            )
            writer = _BlockWriter(schedule, plan, group, line_stack, block, *line_operands)
            code.either(
                plan.blocks.equals(1),
                writer.start_lines,
                lambda: writer.share_lines(item, block_stack, scratch, shared),
            )
            writer.scan()
    return module


class _BlockWriter:
    def __init__(
        self,
        schedule: Schedule,
        plan: ScanPlan[Word],
        group: Group,
        stack: carries.CarryStack,
        block: Word,
        line_inputs: list[Window],
        line_outputs: list[Window],
    ):
        self.schedule = schedule
        self.plan = plan
        self.group = group
        self.code = group.code
        self.stack = stack
        self.block = block
        self.line_inputs = line_inputs
        self.line_outputs = line_outputs
        self.first_chunk = block * plan.chunks_per_block

    def start_lines(self) -> None:
        code, group = self.code, self.group
        with (
            windows.opened(self.line_inputs, (), 1, group.lanes),
            group.vectors() as (lane, extent, offset),
        ):
            state = group.program.start(windows.load_all(self.line_inputs, 0, lane, extent))
            place = self.stack.carry(code.constant(0)) + offset
            store_state(code, place, self.schedule.spread(code, state))

    def share_lines(
        self, item: Word, block_stack: carries.CarryStack, progress: Word, shared: Word
    ) -> None:
        """Bring the stack up to this block. `progress` holds 1 + the item that it has reached."""
        code, plan, block = self.code, self.plan, self.block
        first_item = item - block

        def published(item: Word) -> Word:
            return shared + plan.published + item * plan.slot_bytes

        with code.when(code.load(progress) - 1 < first_item):
            self.start_lines()
            code.store(progress, first_item + 1)
        with code.when(block + 1 < plan.blocks):
            with code.loop(0, plan.chunks_per_block) as count:
                chunk = self._chunk(self.first_chunk + count, block_stack.next_total(count), None)
                self.schedule.write_chunk(self.group, chunk)
                block_stack.merge(count)
            self._copy_states(published(item), block_stack.next_total(code.constant(0)))
            atomics.release(shared + item * WORD, 1)
        with code.loop(code.load(progress) - 1, item) as earlier:
            flag = shared + earlier * WORD
            atomics.wait_while(lambda: atomics.acquire(flag).equals(0), plan.sched_yield)
            self._copy_states(self.stack.next_total(earlier - first_item), published(earlier))
            self.stack.push(earlier - first_item)
        code.store(progress, item + 1)

    def scan(self) -> None:
        code, plan, stack = self.code, self.plan, self.stack
        stop = plan.chunks.at_most(self.first_chunk + plan.chunks_per_block)
        with code.loop(self.first_chunk, stop) as index:
            chunk = self._chunk(index, stack.next_total(index), stack.carry(index))
            finals = self.schedule.write_chunk(self.group, chunk)
            # Without the block's last push, the stack below this block stays as it was.
            with code.when(index + 1 < stop):
                stack.push(index)
            if self.line_outputs:
                with code.when(plan.chunks.equals(index + 1)):
                    self._end_lines(finals)

    def _end_lines(self, finals: Finals) -> None:
        group = self.group
        with (
            windows.opened((), self.line_outputs, 1, group.lanes),
            group.vectors() as (lane, extent, offset),
        ):
            elements = windows.load_all(self.line_inputs, 0, lane, extent)
            results = group.program.end(finals(offset), elements)
            windows.store_all(self.line_outputs, 0, lane, extent, results)

    def _chunk(self, index: Word, total: Word, carry: Word | None) -> Chunk:
        begin = index * self.schedule.chunk_size
        size = (self.plan.length - begin).at_most(self.schedule.chunk_size)
        return Chunk(begin, size, total, carry)

    def _copy_states(self, target: Word, source: Word) -> None:
        with self.group.vectors() as (_, _, offset):
            store_state(self.code, target + offset, self.group.load(source + offset))
