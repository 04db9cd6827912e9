"""Keeps the results of `Packed` in order.

A step is checked first, and nearly always found in order. Only otherwise are its seats' clamps
scanned, and the results followed.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from scanforge._backends.cpu.codegen.vectors import StateVariable
from scanforge._backends.cpu.scans.following import Clamp, differ
from scanforge._backends.cpu.scans.plain_products import has_products
from scanforge._backends.cpu.scans.schedule import Group, scan_lanes
from scanforge._expr.graph import Value
from scanforge._expr.order import follow, settled, strays
from scanforge._expr.program import Element, State

# For each vector of a step, an element of each operand.
Dealt = Sequence[Sequence[Element]]


class Seating:
    def __init__(
        self,
        group: Group,
        seats: Sequence[Sequence[int]],
        seat_before: Sequence[int],
        last_seat: Sequence[int],
        depth: int,
    ):
        assert group.follower
        self._group, self._follower, self._order = group, group.follower, group.follower.order
        self._seats, self._seat_before, self._last_seat = seats, seat_before, last_seat
        self._earlier = StateVariable(group.code, (self._follower.load(self._follower.row),))
        # The levels of the latest step, if it had to be followed.
        self._unmoved = (self._follower.blank,) * depth
        self._latest = StateVariable(group.code, self._unmoved)
        self._outputs: Dealt = ()

    def survey(self, states: Sequence[State], elements: Dealt) -> list[State]:
        """From the states that enter and follow each vector: the check's signs, and the levels."""
        follower, order = self._follower, self._order
        entering, *levels = map(order.level, states)
        previous = [self._entering(levels[-1]), *levels[:-1]]
        if order.is_monotone:
            fails = differ(previous[0], entering)
        else:
            moves = map(follower.moves, elements, levels)
            fails = functools.reduce(operator.or_, map(strays, previous, levels, moves))
        # Rounding to 16 bits twice is slow. Products pay that, to hand back one value for two.
        if order.is_monotone and not has_products(follower.program):
            self._outputs = [*map(follower.program.emit, states, states[1:], elements)]
        return [(follower.signs_unless(fails), previous[0], *levels), *itertools.chain(*elements)]

    def write(
        self,
        states: Sequence[State],
        survey: Sequence[State],
        load: Callable[[], Dealt],
        store: Callable[[Dealt], None],
    ) -> None:
        code, follower = self._group.code, self._follower
        (signs, entering, *levels), *inputs = survey

        def finish(levels: Sequence[Value], outputs: Dealt) -> None:
            store(outputs)
            self._earlier.set(code.permute((levels[-1],), self._last_seat))

        def as_they_are() -> None:
            count = len(inputs) // len(levels)
            elements = [inputs[i * count : (i + 1) * count] for i in range(len(levels))]
            outputs = map(follower.emit, [entering, *levels], levels, states, elements)
            finish(levels, self._outputs or [*outputs])
            self._latest.set(self._unmoved)

        def followed() -> None:
            code.forget_memory()  # starting over from memory leaves the usual path its registers
            elements = load()
            first, *own = self._followed(levels, elements)
            finish(own, [*map(follower.emit, [first, *own], own, states, elements)])
            self._latest.set(tuple(own))

        code.either(code.all_signs(signs), as_they_are, followed)

    def close(self) -> None:
        self._follower.store(self._follower.row, *self._earlier.get())

    def settled(self, states: Sequence[State]) -> list[State]:
        """Those of the latest step, as final ones."""
        return [*map(functools.partial(settled, self._order), states, self._latest.get())]

    def _followed(self, levels: Sequence[Value], elements: Dealt) -> list[Value]:
        """The level that enters each seat, and those after each vector."""
        steps = [*zip(levels, map(self._follower.moves, elements, levels), strict=True)]
        clamp = loose = Clamp.loose(levels[0])
        for level, moves in steps:
            clamp = clamp.then(level, moves)
        scanned = Clamp(*scan_lanes(self._group, Clamp.combine, clamp, self._seats, loose))
        followed = [self._entering(scanned.apply(*self._earlier.get()))]
        for level, moves in steps:
            followed.append(follow(followed[-1], level, moves))
        return followed

    def _entering(self, leaving: Value) -> Value:
        return self._group.code.permute((leaving,), self._seat_before, self._earlier.get())[0]
