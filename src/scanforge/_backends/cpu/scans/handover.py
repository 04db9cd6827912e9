"""Hands the level of a line's latest result from block to block, where threads share the line.

A block cannot wait for that level, or the threads would take turns. So it is scanned from a guess.
If the guess was wrong, its head is scanned again, until the levels agree with the first attempt's.
Most blocks can hand their own last level on before that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Word
from scanforge._backends.cpu.scans import backup
from scanforge._backends.cpu.scans.backup import Backup
from scanforge._backends.cpu.scans.plan import ScanPlan
from scanforge._backends.cpu.scans.schedule import Chunk, Group
from scanforge._expr.order import follow

# What a block's flag says is published.
HAS_TOTAL, HAS_LEVEL = 1, 2
_GUESS, _CORRECTION = range(2)


def checkpoint_slots(chunks_per_block: int) -> int:
    """The first attempt's levels are kept after 1, 2, 4, ... chunks."""
    return chunks_per_block.bit_length()


class Handover:
    def __init__(
        self,
        group: Group,
        plan: ScanPlan[Word],
        kept: Backup[Word],
        scratch: Word,
        shared: Word,
        item: Word,
        block: Word,
    ):
        assert group.follower
        self._group, self._code, self._follower = group, group.code, group.follower
        self._plan, self._backup, self._scratch = plan, kept, scratch
        self._is_guessing = block.differs(0)
        self._flag = shared + item * WORD
        self._total = shared + plan.published + item * plan.published_bytes
        self._leaving = self._total + plan.slot_bytes
        self._entering = self._leaving - plan.published_bytes
        self._attempt = self._code.variable(_GUESS)

    @contextmanager
    def attempts(self, carry: Word) -> Iterator[None]:
        """A loop around the block's scan, so that the schedule is compiled once for both."""
        code, follower, attempt = self._code, self._follower, self._attempt
        never_falls = follower.order.never_falls
        with code.when(self._is_guessing):
            self._guess(carry)
        with code.repeat_until(lambda: attempt.get() > _CORRECTION):
            yield
            is_correction = attempt.get().equals(_CORRECTION)
            attempt.set(_CORRECTION + 1)
            with code.when(self._is_guessing & ~is_correction):
                atomics.wait_while(
                    lambda: atomics.acquire(self._flag - WORD) < HAS_LEVEL, self._plan.sched_yield
                )
                if never_falls:
                    self._raise_leaving()
                self._guess(carry)
                with code.when(self._differ(follower.row, self._entering)):
                    self._copy(follower.row, self._entering)
                    attempt.set(_CORRECTION)
            with code.when(~is_correction if never_falls else attempt.get() > _CORRECTION):
                atomics.release(self._flag, HAS_LEVEL)

    def before(self, chunk: Chunk, done: Word) -> None:
        """For each chunk, which lies `done` positions into the block."""
        group, kept = self._group, self._backup
        pairs = (window.corner.equals(group.outputs[0].corner) for window in group.inputs)
        with self._code.when(functools.reduce(operator.or_, pairs) & self._is_guessing):
            mover = self._attempt.get().equals(_GUESS).choose(kept.save, kept.restore)
            backup.move(kept, mover, group, chunk, done)

    def stops_after(self, count: Word) -> Word:
        """Whether the rest of the block is right as it is, once `count` chunks are done."""
        code, plan, row = self._code, self._plan, self._follower.row
        is_guess, stops = self._attempt.get().equals(_GUESS), code.variable(0)
        with code.when((count & count - 1).equals(0)):
            checkpoint = self._scratch + plan.checkpoints + count.trailing_zeros() * plan.slot_bytes
            with code.when(is_guess):
                self._copy(checkpoint, row)
            with code.when(~is_guess):
                stops.set(self._differ(checkpoint, row).choose(0, 1))
        is_last = count.equals(plan.chunks_per_block)
        with code.when(is_last & is_guess if self._follower.order.never_falls else is_last):
            self._copy(self._leaving, row)
        return stops.get().differs(0)

    def _guess(self, carry: Word) -> None:
        """The carry's own level is nearly always right for sums and products.

        For a result that never falls it is often wrong. From -inf, though, the first attempt finds
        the least level at the block's end, from which the true one follows at once.
        """
        follower, order = self._follower, self._follower.order
        with self._group.vectors() as (_, _, offset):
            level = order.level(self._group.load(carry + offset))
            follower.store(follower.row + offset, level.like(-inf) if order.never_falls else level)

    def _raise_leaving(self) -> None:
        """A line's last block has no total, and nobody reads what it hands on."""
        follower = self._follower
        with self._group.vectors() as (_, _, offset):
            entering, least = (follower.load(x + offset) for x in (self._entering, self._leaving))
            moves = follower.order.moves(self._group.load(self._total + offset), least)
            follower.store(self._leaving + offset, follow(entering, least, moves))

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
