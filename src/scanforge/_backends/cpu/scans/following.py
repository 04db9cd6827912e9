"""What the schedules share to keep results in order (`_expr/order.py`).

Every result follows the one before, through a whole line. The level of the latest one is handed
from chunk to chunk, in a row that is laid out like a row of states.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import load_state, store_state
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._expr.graph import Value, const, is_constant, where
from scanforge._expr.order import Moves, Order, follow, settled
from scanforge._expr.program import Element, ScanProgram, State

# How many rows of scratch a `Follower` has.
ROWS = 3


class Clamp(NamedTuple):
    """What following a stretch does to the level before it."""

    lowest: Value
    highest: Value

    @classmethod
    def loose(cls, like: Value) -> Clamp:
        return cls(like.like(-inf), like.like(inf))

    def then(self, level: Value, moves: Moves) -> Clamp:
        """With one more element."""
        lowest, highest = (follow(end, level, moves) for end in self)
        return Clamp(lowest, level.like(inf) if is_constant(moves.down, False) else highest)

    def like(self, ends: State) -> Clamp:
        """Ends that have been through memory or shuffles, with a constant one as such again."""
        return Clamp(ends[0], self.highest if self.highest.op == "const" else ends[1])

    def apply(self, level: Value) -> Value:
        """Two instructions, which give NaN if the stretch ends in it."""
        level = where(level > self.lowest, level, self.lowest)
        return where(self.highest < level, self.highest, level)

    @staticmethod
    def combine(earlier: State, later: State) -> State:
        return tuple(map(Clamp(*later).apply, earlier))


class Follower(NamedTuple):
    """A program's order, and the row that holds the level of each line's latest result."""

    code: VectorFunction
    program: ScanProgram
    order: Order
    row: Word
    # Two more rows, for the schedule's own use.
    notes: Word
    states: Word

    @property
    def blank(self) -> Value:
        """A level that settles nothing."""
        return self.order.level(self.program.identity()).like(float("nan"))

    def load(self, address: Word) -> Value:
        return load_state(self.code, (self.blank,), address)[0]

    def store(self, address: Word, level: Value) -> None:
        store_state(self.code, address, (level,))

    def moves(self, elements: Sequence[Element], level: Value) -> Moves:
        return self.order.moves(self.program.lift(elements), level)

    def settled(self, state: State, offset: Word) -> State:
        """A final state, at the level in the row."""
        return settled(self.order, state, self.load(self.row + offset))

    def emit(
        self, previous: Value, level: Value, state: State, elements: Sequence[Element]
    ) -> Sequence[Element]:
        """The outputs where following has brought the result of `state` to `level`."""
        has_finals = len(self.program.operands.outputs) > 1  # those of segments
        after = settled(self.order, state, level) if has_finals else self.order.state_at(level)
        return self.program.emit(self.order.state_at(previous), after, elements)

    def signs_unless(self, condition: Value) -> Value:
        """For `all_signs`."""
        return where(condition, 0, const(-1, self.blank.type.unsigned))


class Trail:
    """The levels of one vector of lines, each in its own lane, while they are in a register."""

    def __init__(self, follower: Follower, offset: Word):
        self._follower, self._address = follower, follower.row + offset
        self._level = StateVariable(follower.code, (follower.load(self._address),))

    def emit(self, before: State, after: State, elements: Sequence[Element]) -> Sequence[Element]:
        """Like the program's."""
        follower, (previous,) = self._follower, self._level.get()
        level = follower.order.level(after)
        level = follow(previous, level, follower.moves(elements, level))
        self._level.set((level,))
        return follower.emit(previous, level, after, elements)

    def close(self) -> None:
        self._follower.store(self._address, *self._level.get())


def applies_elements(order: Order | None) -> bool:
    """Whether that keeps the results in order, where applying prefixes to a carry would not."""
    return order is not None and order.is_monotone_by_element and not order.is_monotone


def differ(a: Value, b: Value) -> Value:
    """False for a NaN, which binds nothing."""
    return (a < b) | (b < a)
