"""Keeps the results of `Packed` in order.

For sums and products each seat is in order by itself, and nearly always ends at the level from
which the next starts. Only otherwise are the seats' clamps scanned, and the results followed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.vectors import StateVariable
from scanforge._backends.cpu.scans.following import Clamp, Follower, differ
from scanforge._backends.cpu.scans.schedule import Group, scan_lanes
from scanforge._expr.graph import Value
from scanforge._expr.order import follow, settled
from scanforge._expr.program import Element, State


class Seats(NamedTuple):
    """Lanes, in scan order."""

    each: Sequence[Sequence[int]]
    # For each lane: that of the seat before, or beyond the vector in the first; that of the last.
    before: Sequence[int]
    last: Sequence[int]


class Written(NamedTuple):
    """For each vector of a step, the state after it and its outputs."""

    states: Sequence[State]
    outputs: Sequence[Sequence[Element]]


class Seating:
    def __init__(self, group: Group, follower: Follower, seats: Seats):
        self._group, self._follower, self._seats = group, follower, seats
        self._earlier = StateVariable(group.code, (follower.load(follower.row),))

    def check(self, entering: State, last: State) -> State:
        """Signs that are set where a seat starts as the one before ends, and where each ends."""
        level = self._follower.order.level
        ends = level(last)
        return self._follower.signs_unless(differ(self._entering(ends), level(entering))), ends

    def follow(self, states: Sequence[State], elements: Sequence[Sequence[Element]]) -> Written:
        follower = self._follower
        own = [*map(follower.order.level, states)]
        steps = [*zip(own, map(follower.moves, elements, own), strict=True)]
        clamp = loose = Clamp.loose(own[0])
        for level, moves in steps:
            clamp = clamp.then(level, moves)
        scanned = scan_lanes(self._group, Clamp.combine, clamp, self._seats.each, loose)
        levels = [self._entering(clamp.like(scanned).apply(*self._earlier.get()))]
        for level, moves in steps:
            levels.append(follow(levels[-1], level, moves))
        self.advance(levels[-1])
        finals = [settled(follower.order, *pair) for pair in zip(states, levels[1:], strict=True)]
        return Written(finals, [*map(follower.emit, levels, levels[1:], states, elements)])

    def advance(self, ends: Value) -> None:
        self._earlier.set(self._group.code.permute((ends,), self._seats.last))

    def close(self) -> None:
        self._follower.store(self._follower.row, *self._earlier.get())

    def _entering(self, ends: Value) -> Value:
        return self._group.code.permute((ends,), self._seats.before, self._earlier.get())[0]
