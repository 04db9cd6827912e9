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
from scanforge._backends.cpu.scans.prefetch import Lookahead
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.windows import Access, Spot, Window
from scanforge._expr.overrides import overriding
from scanforge._expr.program import ScanProgram

T = TypeVar("T", int, Word)


class ScanPlan(NamedTuple, Generic[T]):
    """Then come `Access` and `Lookahead` records, and loops that also count lanes and blocks."""

    length: T
    lanes: T
    group_lanes: T
    # How many rows `Columns` takes in one visit to a vector of lanes.
    band_rows: T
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
    module = Module(target)
    with overriding(instructions.overrides(target)):
        _KernelWriter(module, program, schedule).write()
    return module


class _KernelWriter:
    def __init__(self, module: Module, program: ScanProgram, schedule: Schedule):
        operands = program.operands
        self.program = program
        self.schedule = schedule
        self.combine = carries.write_combine(module, program, schedule.width)
        self.code = code = VectorFunction(module, "kernel", 6, schedule.width)
        description, words = map(Reader, code.arguments[:2])
        self.scratch, self.shared, *self.items = code.arguments[2:]
        self.plan = description.record(ScanPlan)
        self.accesses = [description.record(Access) for _ in operands.arrays]
        self.lookaheads = [
            description.record(Lookahead) for _ in operands.inputs + operands.outputs
        ]
        self.loops = description.address
        self.origin = [*words.words(len(operands.arrays)), code.constant(0), code.constant(0)]
        self.scalars = words.address
        code.scalars = words.words(operands.scalars)

    def write(self) -> None:
        code, plan, one = self.code, self.plan, self.code.constant(1)
        if self.schedule.lines == 1 and not self.program.heavy:
            # A short row takes less time than the bookkeeping around it, so a second copy of the
            # loop has constants that let LLVM remove that.
            is_plain = plan.chunks.equals(1)
            for access in self.accesses:
                is_plain &= access.mover.equals(0)
            with code.when(is_plain):
                direct = [access._replace(mover=code.constant(0)) for access in self.accesses]
                self._write_items(
                    plan._replace(chunks=one, blocks=one, chunks_per_block=one), direct
                )
                code.leave()
        self._write_items(plan, self.accesses)

    def _write_items(self, plan: ScanPlan[Word], accesses: list[Access[Word]]) -> None:
        code, operands, scratch = self.code, self.program.operands, self.scratch
        with nest.walk(Reader(self.loops), self.origin, *self.items) as (item, coordinates):
            *corners, lane, block = coordinates
            described = zip(operands.arrays, accesses, corners, strict=True)
            found = iter([Window(code, s, access, scratch, at) for s, access, at in described])
            inputs, outputs, *line_operands = ([next(found) for _ in kind] for kind in operands[:4])
            lanes = plan.group_lanes.at_most(plan.lanes - lane)
            if self.schedule.lines:
                lanes = code.constant(self.schedule.lines)
            group = Group(
                code,
                self.program,
                inputs,
                outputs,
                plan.length,
                lanes,
                plan.band_rows,
                self.lookaheads,
            )
            line_stack = self._stack(group, plan.line_stack)
            block = plan.blocks.equals(1).choose(0, block)
            writer = _BlockWriter(self.schedule, plan, group, line_stack, block, *line_operands)
            code.either(
                plan.blocks.equals(1),
                writer.start_lines,
                lambda: writer.share_lines(
                    item, self._stack(group, plan.block_stack), scratch, self.shared
                ),
            )
            writer.scan()

    def _stack(self, group: Group, offset: Word) -> carries.CarryStack:
        def combine(result: Word, earlier: Word, later: Word) -> None:
            size = (group.lanes + (self.code.width - 1)) // self.code.width * group.state_bytes
            self.code.call(self.combine, result, earlier, later, size, self.scalars)

        return carries.CarryStack(combine, self.scratch + offset, self.plan.slot_bytes)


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
            state = group.program.start(Spot(0, lane, extent).load(self.line_inputs))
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
            elements = Spot(0, lane, extent).load(self.line_inputs)
            results = group.program.end(finals(offset), elements)
            Spot(0, lane, extent).store(self.line_outputs, results)

    def _chunk(self, index: Word, total: Word, carry: Word | None) -> Chunk:
        begin = index * self.schedule.chunk_size
        size = (self.plan.length - begin).at_most(self.schedule.chunk_size)
        return Chunk(begin, size, total, carry)

    def _copy_states(self, target: Word, source: Word) -> None:
        with self.group.vectors() as (_, _, offset):
            store_state(self.code, target + offset, self.group.load(source + offset))
