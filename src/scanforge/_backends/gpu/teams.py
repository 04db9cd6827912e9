"""The order of combination inside a tile.

A team of up to 32 threads scans one piece of one line. Each thread combines its own run of adjacent
elements in turn; the runs' totals then take a Kogge-Stone scan. Every step is spelled out, because
the order of `tl.associative_scan` follows the register layout, and so an array's alignment.
"""

from __future__ import annotations

from collections.abc import Callable

from scanforge._backends.gpu.source import Source
from scanforge._dtypes import INT32
from scanforge._expr.graph import Value, intrinsic
from scanforge._expr.numbers import choose
from scanforge._expr.program import ScanProgram, State

# Gives the state before a piece, and may have to wait for it.
Carry = Callable[[], State]


class Teams:
    """Tensors of shape [teams, members], in which each element belongs to one thread."""

    def __init__(self, source: Source, teams: int, members: int):
        self.source, self.members = source, members
        self.shape = [teams, members]
        self.team = source.value(f"tl.arange(0, {teams})[:, None]", INT32)
        self.member = source.value(f"tl.arange(0, {members})[None, :]", INT32)

    def rank(self, reverse: bool) -> Value:
        """A member's place in scan order."""
        return self.members - 1 - self.member if reverse else self.member

    def is_last(self, reverse: bool) -> Value:
        return self.rank(reverse).equals(self.members - 1)

    def from_last(self, state: State, reverse: bool) -> State:
        return self._from_member(state, self.member.like(0 if reverse else self.members - 1))

    def total(self, program: ScanProgram, own: State, reverse: bool) -> State:
        """A team's total, in its last member, from each member's `own`."""
        state, distance = own, 1
        while distance < self.members:
            joined = program.combine(self._from_earlier(state, distance, reverse), state)
            state = choose(self.rank(reverse) >= distance, joined, state)
            distance *= 2
        return state

    def before(self, program: ScanProgram, own: State, reverse: bool, carry: Carry | None) -> State:
        """The state before each member's run, from each member's `own` total."""
        earlier = self._from_earlier(self.total(program, own, reverse), 1, reverse)
        first = program.identity()
        if carry:
            for part in earlier:  # written before the wait for the carry, which they then hide
                self.source.name(part)
            first = carry()
            earlier = program.combine(first, earlier)
        return choose(self.rank(reverse) > 0, earlier, first) if self.members > 1 else first

    def _from_earlier(self, state: State, distance: int, reverse: bool) -> State:
        member = self.member + distance if reverse else self.member - distance
        return self._from_member(state, member & self.members - 1)

    def _from_member(self, state: State, member: Value) -> State:
        if self.members == 1:
            return state
        source, index = (f"tl.broadcast_to({{{i}}}, {self.shape})" for i in range(2))
        gather = f"tl.gather({source}, {index}, 1)"
        return tuple(intrinsic(gather, part.type, part, member) for part in state)
