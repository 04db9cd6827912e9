"""Hands the level of a line's latest result from block to block, where threads share the line.

A block cannot wait for that level, or the threads would take turns. So it is scanned from a guess.
If the guess was wrong, its head is scanned again, until the levels agree with the first attempt's.
In place that would read results for inputs, so there the attempts write nothing, and a last scan
from the true level follows.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from math import inf

from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Word
from scanforge._backends.cpu.scans.plan import ScanPlan
from scanforge._backends.cpu.scans.schedule import Group
from scanforge._expr.order import follow

# What a block's flag says is published.
HAS_TOTAL, HAS_LEVEL = 1, 2
_GUESS, _CORRECTION, _IN_PLACE = range(3)

# Scans the block. It stops early if the function, given how many chunks are done, says so.
Scan = Callable[[Group, Callable[[Word], Word]], None]


def checkpoint_slots(chunks_per_block: int) -> int:
    """The first attempt's levels are kept after 1, 2, 4, ... chunks."""
    return chunks_per_block.bit_length()


class Handover:
    def __init__(self, group: Group, plan: ScanPlan[Word], scratch: Word, shared: Word, item: Word):
        assert group.follower
        self._group, self._code, self._follower = group, group.code, group.follower
        self._plan, self._scratch = plan, scratch
        self._flag = shared + item * WORD
        self._total = shared + plan.published + item * plan.published_bytes
        self._leaving = self._total + plan.slot_bytes
        self._entering = self._leaving - plan.published_bytes

    def scan(self, block: Word, carry: Word, scan: Scan) -> None:
        """One loop serves all attempts, so that the schedule is compiled once."""
        code, group, follower = self._code, self._group, self._follower
        never_falls, is_first = follower.order.never_falls, block.equals(0)
        in_place = self._is_in_place()
        is_wanted = code.variable(1)
        self._start_from(carry, is_first)
        with code.loop(0, _IN_PLACE + 1) as attempt:
            is_guess, is_dry = attempt.equals(_GUESS), in_place & (attempt < _IN_PLACE)
            with code.when(is_wanted.get().differs(0)):
                sink = self._scratch + self._plan.sink
                outputs = [window.diverted(is_dry, sink) for window in group.outputs]
                scan(group._replace(outputs=outputs), functools.partial(self._stops, attempt))
            with code.when(is_guess):
                self._start_from(carry, is_first)
                is_wanted.set(0)
                with code.when(~is_first):
                    atomics.wait_while(
                        lambda: atomics.acquire(self._flag - WORD) < HAS_LEVEL,
                        self._plan.sched_yield,
                    )
                    if never_falls:
                        self._raise_leaving()
                    is_wrong = self._differ(follower.row, self._entering)
                    is_wanted.set((is_wrong & ~in_place if never_falls else is_wrong).choose(1, 0))
                    self._copy(follower.row, self._entering)
            with code.when(attempt.equals(_GUESS if never_falls else _CORRECTION)):
                atomics.release(self._flag, HAS_LEVEL)
            with code.when(attempt.equals(_CORRECTION)):
                is_wanted.set(in_place.choose(1, 0))
                with code.when(in_place & ~is_first):
                    self._copy(follower.row, self._entering)

    def _start_from(self, carry: Word, is_first: Word) -> None:
        """The carry's own level is nearly always right for sums and products.

        For a result that never falls it is often wrong. From -inf, though, the attempt finds the
        least level at the block's end, and the true one needs no correction to be handed on.
        """
        follower = self._follower
        with self._group.vectors() as (_, _, offset):
            follower.store(
                follower.row + offset, follower.order.level(self._group.load(carry + offset))
            )
            if follower.order.never_falls:
                with self._code.when(~is_first):
                    follower.store(follower.row + offset, follower.blank.like(-inf))

    def _raise_leaving(self) -> None:
        """A line's last block has no total, and nobody reads what it hands on."""
        follower = self._follower
        with self._group.vectors() as (_, _, offset):
            entering, least = (follower.load(x + offset) for x in (self._entering, self._leaving))
            moves = follower.order.moves(self._group.load(self._total + offset), least)
            follower.store(self._leaving + offset, follow(entering, least, moves))

    def _stops(self, attempt: Word, count: Word) -> Word:
        code, plan, row = self._code, self._plan, self._follower.row
        stops = code.variable(0)
        with code.when((count & count - 1).equals(0)):
            checkpoint = self._scratch + plan.checkpoints + count.trailing_zeros() * plan.slot_bytes
            with code.when(attempt.equals(_GUESS)):
                self._copy(checkpoint, row)
            with code.when(attempt.equals(_CORRECTION)):
                stops.set(self._differ(checkpoint, row).choose(0, 1))
        last_to_publish = _GUESS if self._follower.order.never_falls else _CORRECTION
        with code.when(count.equals(plan.chunks_per_block) & (attempt < last_to_publish + 1)):
            self._copy(self._leaving, row)
        return stops.get().differs(0)

    def _is_in_place(self) -> Word:
        group = self._group
        pairs = (a.corner.equals(b.corner) for a in group.inputs for b in group.outputs)
        return functools.reduce(operator.or_, pairs, Word(self._code, "false", "i1"))

    def _copy(self, target: Word, source: Word) -> None:
        with self._group.vectors() as (_, _, offset):
            self._follower.store(target + offset, self._follower.load(source + offset))

    def _differ(self, first: Word, second: Word) -> Word:
        """In any bit."""
        code, follower = self._code, self._follower
        found = code.variable(0)
        with self._group.vectors() as (_, _, offset):
            a, b = (follower.load(row + offset) for row in (first, second))
            differs = a.bitcast(a.type.unsigned).differs(b.bitcast(b.type.unsigned))
            found.set(code.any_lane(differs).choose(1, found.get()))
        return found.get().differs(0)
