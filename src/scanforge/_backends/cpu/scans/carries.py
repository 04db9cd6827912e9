"""The carry into each chunk, as a pairwise tree over the totals of the chunks before it.

A stack works like a binary counter. After `count` chunks it holds one total for each set bit of
`count`, each of a perfect tree, and beside each the carry into that tree's first chunk. The total
of an aligned block of 2^k chunks is one such tree, so pushing it whole gives the same bits as
pushing its chunks one at a time.
"""

from __future__ import annotations

from collections.abc import Callable

from scanforge._backends.cpu.codegen.ir import Module, Reader, Word
from scanforge._backends.cpu.codegen.states import load_state, state_bytes, store_state
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.scans import growth
from scanforge._backends.cpu.scans.schedule import Schedule
from scanforge._expr.program import ScanProgram


def stack_slots(chunks: int) -> int:
    return 2 * (chunks.bit_length() + 1)


def write_combine(module: Module, program: ScanProgram, schedule: Schedule) -> VectorFunction:
    """`combine(result, earlier, later, size, scalars, alarm)` on rows of states in memory."""
    width = schedule.width
    code = VectorFunction(module, "combine", 6, width)
    result, earlier, later, size, scalars, code.alarm = code.arguments
    code.scalars = Reader(scalars).words(program.operands.scalars)
    identity = program.identity()
    with code.loop(0, size, state_bytes(identity, width)) as offset:
        states = [load_state(code, identity, row + offset) for row in (earlier, later)]
        store_state(code, result + offset, schedule.combine_totals(code, program, *states))
        if program.may_grow:  # every tree is the later part of a carry
            growth.watch(code, program.grown(growth.NONE, states[1]))
    return code


class CarryStack:
    """Each slot is a row of states, one for each line of a group."""

    def __init__(
        self, combine: Callable[[Word, Word, Word], object], address: Word, slot_bytes: Word
    ):
        self._code = address.code
        self._combine = combine
        self._address = address
        self._slot_bytes = slot_bytes

    def carry(self, count: Word) -> Word:
        """The state after `count` pushes. The caller fills in the one after none."""
        return self._carry_at(count.bit_count())

    def next_total(self, count: Word) -> Word:
        """Where the caller puts a total before it pushes it."""
        return self._total_at(count.bit_count())

    def merge(self, count: Word) -> Word:
        """Join the new total with each tree of its own size. Returns its depth after that."""
        depth, joins = count.bit_count(), (count + 1).trailing_zeros()
        with self._code.loop(0, joins) as join:
            earlier, later = self._total_at(depth - join - 1), self._total_at(depth - join)
            self._combine(earlier, earlier, later)
        return depth - joins

    def push(self, count: Word) -> None:
        depth = self.merge(count)
        self._combine(self._carry_at(depth + 1), self._carry_at(depth), self._total_at(depth))

    def _carry_at(self, depth: Word) -> Word:
        return self._address + self._slot_bytes * depth * 2

    def _total_at(self, depth: Word) -> Word:
        return self._carry_at(depth) + self._slot_bytes
