"""One item of a scan: a block of chunks in one group of lines.

Where there are enough groups, a block is the whole line and is read once. Otherwise threads share
a line: each totals its block, publishes that, builds its own carry from the totals published
before it, and scans the block while it is still in the cache. Before it scans, a thread waits only
for totals, which never wait for anything.
"""

from __future__ import annotations

from scanforge._backends.cpu import windows
from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.scans import carries
from scanforge._backends.cpu.scans.handover import HAS_TOTAL, Handover
from scanforge._backends.cpu.scans.plan import ScanPlan
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.windows import Spot


class BlockWriter:
    def __init__(
        self,
        schedule: Schedule,
        plan: ScanPlan[Word],
        group: Group,
        stack: carries.CarryStack,
        block: Word,
    ):
        self.schedule = schedule
        self.plan = plan
        self.group = group
        self.code = group.code
        self.stack = stack
        self.block = block
        self.first_chunk = block * plan.chunks_per_block

    def start_lines(self) -> None:
        code, group = self.code, self.group
        with (
            windows.opened(group.line_inputs, (), 1, group.lanes),
            group.vectors() as (lane, extent, offset),
        ):
            state = group.program.start(Spot(0, lane, extent).load(group.line_inputs))
            place = self.stack.carry(code.constant(0)) + offset
            store_state(code, place, state := self.schedule.spread(code, state))
            if follower := group.follower:
                follower.store(follower.row + offset, follower.order.level(state))

    def publish_total(self, item: Word, block_stack: carries.CarryStack, shared: Word) -> None:
        code, plan = self.code, self.plan
        with code.when(self.block + 1 < plan.blocks):
            with code.loop(0, plan.chunks_per_block) as count:
                chunk = self._chunk(self.first_chunk + count, block_stack.next_total(count), None)
                self.schedule.write_chunk(self.group, chunk)
                block_stack.merge(count)
            self._copy_states(self._total(item, shared), block_stack.next_total(code.constant(0)))
            atomics.release(shared + item * WORD, HAS_TOTAL)

    def catch_up(self, item: Word, progress: Word, shared: Word) -> None:
        """Bring the stack up to this block. `progress` holds 1 + the item that it has reached."""
        code, first_item = self.code, item - self.block
        with code.when(code.load(progress) - 1 < first_item):
            self.start_lines()
            code.store(progress, first_item + 1)
        with code.loop(code.load(progress) - 1, item) as earlier:
            flag, count = shared + earlier * WORD, earlier - first_item
            atomics.wait_while(lambda: atomics.acquire(flag).equals(0), self.plan.sched_yield)
            self._copy_states(self.stack.next_total(count), self._total(earlier, shared))
            self.stack.push(count)
        code.store(progress, item + 1)

    def scan(self, handover: Handover | None = None) -> None:
        code, plan, stack = self.code, self.plan, self.stack
        stop = plan.chunks.at_most(self.first_chunk + plan.chunks_per_block)
        following = code.variable(self.first_chunk)
        with code.repeat_while(lambda: following.get() < stop):
            index = following.get()
            chunk = self._chunk(index, stack.next_total(index), stack.carry(index))
            if handover:
                handover.before(chunk, (index - self.first_chunk) * self.schedule.chunk_size)
            finals = self.schedule.write_chunk(self.group, chunk)
            # Without the block's last push, the stack below this block stays as it was.
            with code.when(index + 1 < stop):
                stack.push(index)
            if self.group.line_outputs:
                with code.when(plan.chunks.equals(index + 1)):
                    self._end_lines(finals)
            following.set(index + 1)
            if handover:
                with code.when(handover.stops_after(index + 1 - self.first_chunk)):
                    following.set(stop)

    def _end_lines(self, finals: Finals) -> None:
        group = self.group
        with (
            windows.opened((), group.line_outputs, 1, group.lanes),
            group.vectors() as (lane, extent, offset),
        ):
            elements = Spot(0, lane, extent).load(group.line_inputs)
            results = group.program.end(finals(offset), elements)
            Spot(0, lane, extent).store(group.line_outputs, results)

    def _chunk(self, index: Word, total: Word, carry: Word | None) -> Chunk:
        begin = index * self.schedule.chunk_size
        size = (self.plan.length - begin).at_most(self.schedule.chunk_size)
        return Chunk(begin, size, total, carry)

    def _total(self, item: Word, shared: Word) -> Word:
        return shared + self.plan.published + item * self.plan.published_bytes

    def _copy_states(self, target: Word, source: Word) -> None:
        with self.group.vectors() as (_, _, offset):
            store_state(self.code, target + offset, self.group.load(source + offset))
