"""Hands the level of a line's latest result from block to block, where threads share the line.

A block cannot wait for that level, or the threads would take turns. So it is scanned from a guess,
and its thread checks the guess only after its next block, when the earlier ones have long been
scanned too. If it was wrong, the head is scanned again, until the levels agree with the first
attempt's. Only then, and only in sums and products, must later checks wait for this one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Word
from scanforge._backends.cpu.scans import backup
from scanforge._backends.cpu.scans.backup import Backup
from scanforge._backends.cpu.scans.plan import ScanPlan
from scanforge._backends.cpu.scans.schedule import Chunk, Group
from scanforge._expr.order import follow

# What a block's flag says is published.
HAS_TOTAL, IS_SCANNED, HAS_LEVEL = 1, 2, 3
# The first words of a thread's scratch: how far its two stacks have come, 1 + the item whose guess
# it has yet to check, and which of its two memos that has.
_PROGRESS, _CORRECTION_PROGRESS, _UNCHECKED, _MEMO = range(0, 4 * WORD, WORD)


def memo_slots(chunks_per_block: int) -> int:
    """The level before a block, and those of the first attempt after 1, 2, 4, ... chunks."""
    return 1 + chunks_per_block.bit_length()


class Published(NamedTuple):
    """A block's rows in the shared memory."""

    total: Word
    guess: Word
    # The last level from that guess, and the true one.
    attempted: Word
    leaving: Word


class Visit(NamedTuple):
    item: Word
    is_check: Word
    # Where the block's checkpoints and saved inputs are.
    memo: Word
    # The carries, and the word that tells how far they have come.
    stack: Word
    progress: Word


@contextmanager
def visits(plan: ScanPlan[Word], scratch: Word, shared: Word, item: Word) -> Iterator[Visit]:
    """A loop, so that the schedule is compiled once: scan `item`, then check the one before.

    The job has a spare item for each thread, on which it only checks. It then stays until all
    blocks are checked, so that it takes no other thread's.
    """
    code = item.code
    with code.when(code.load(scratch + _PROGRESS).equals(0)):
        code.store(scratch + _CORRECTION_PROGRESS, 0, 0, 0)
    unchecked, memo = code.load(scratch + _UNCHECKED), code.load(scratch + _MEMO)
    is_block = item < plan.items
    with code.loop(is_block.choose(0, 1), unchecked.differs(0).choose(2, 1)) as turn:
        is_check = turn.differs(0)
        yield Visit(
            is_check.choose(unchecked - 1, item),
            is_check,
            scratch + plan.memos + plan.memo_bytes * (memo + turn & 1),
            is_check.choose(plan.correction_stack, plan.line_stack),
            scratch + is_check.choose(_CORRECTION_PROGRESS, _PROGRESS),
        )
    code.store(scratch + _UNCHECKED, is_block.choose(item + 1, 0), memo + 1)
    with code.when(~is_block), code.loop(0, plan.items) as other:
        _wait_for(shared + other * WORD, HAS_LEVEL, plan)


class Handover:
    def __init__(
        self,
        group: Group,
        plan: ScanPlan[Word],
        kept: Backup[Word],
        shared: Word,
        visit: Visit,
        block: Word,
    ):
        assert group.follower
        self._group, self._code, self._follower = group, group.code, group.follower
        self._plan, self._backup, self._shared, self._visit = plan, kept, shared, visit
        self._never_falls = group.follower.order.never_falls
        self._block = block
        self._is_guessing = block.differs(0)
        self._own = self._published(visit.item)
        self._entering = visit.memo

    def needs_scan(self) -> Word:
        """On a check, only after a wrong guess."""
        code, item, own = self._code, self._visit.item, self._own
        is_needed = code.variable(self._visit.is_check.choose(0, 1))
        with code.when(self._visit.is_check & self._is_guessing):
            self._find_entering()
            is_needed.set(self._differ(own.guess, self._entering).choose(1, 0))
            self._copy(own.leaving, own.attempted)
            if self._never_falls:
                self._raise(own.leaving, own)
                atomics.release(self._flag(item), HAS_LEVEL)
            else:
                with code.when(is_needed.get().equals(0)):
                    atomics.release(self._flag(item), HAS_LEVEL)
        return is_needed.get().differs(0)

    @contextmanager
    def attempt(self, carry: Word) -> Iterator[None]:
        """Around the block's scan."""
        code, row, is_check = self._code, self._follower.row, self._visit.is_check
        with code.when(is_check):
            self._copy(row, self._entering)
        with code.when(~is_check & self._is_guessing):
            self._guess(carry)
            self._copy(self._own.guess, row)
        yield
        is_final = is_check | ~self._is_guessing
        atomics.release(self._flag(self._visit.item), is_final.choose(HAS_LEVEL, IS_SCANNED))

    def before(self, chunk: Chunk, done: Word) -> None:
        """For each chunk, which lies `done` positions into the block."""
        group, kept, visit = self._group, self._backup, self._visit
        pairs = (window.corner.equals(group.outputs[0].corner) for window in group.inputs)
        with self._code.when(functools.reduce(operator.or_, pairs) & self._is_guessing):
            mover = visit.is_check.choose(kept.restore, kept.save)
            backup.move(kept, mover, group, chunk, visit.memo + kept.place + kept.pitch * done)

    def stops_after(self, count: Word) -> Word:
        """Whether the rest of the block is right as it is, once `count` chunks are done."""
        code, plan, row, own = self._code, self._plan, self._follower.row, self._own
        is_check, stops = self._visit.is_check, code.variable(0)
        with code.when((count & count - 1).equals(0)):
            checkpoint = self._visit.memo + (count.trailing_zeros() + 1) * plan.slot_bytes
            with code.when(~is_check):
                self._copy(checkpoint, row)
            with code.when(is_check):
                stops.set(self._differ(checkpoint, row).choose(0, 1))
        is_last = count.equals(plan.chunks_per_block)
        with code.when(is_last & ~is_check if self._never_falls else is_last):
            self._copy((is_check | ~self._is_guessing).choose(own.leaving, own.attempted), row)
        return stops.get().differs(0)

    def _find_entering(self) -> None:
        """From the nearest level that is known, through the blocks that are only scanned."""
        code, plan, item, entering = self._code, self._plan, self._visit.item, self._entering
        known = code.variable(item - 1)
        with code.repeat_while(
            lambda: (
                (known.get() > item - self._block)
                & (atomics.acquire(self._flag(known.get())) < HAS_LEVEL)
            )
        ):
            known.set(known.get() - 1)
        _wait_for(self._flag(known.get()), HAS_LEVEL, plan)
        self._copy(entering, self._published(known.get()).leaving)
        with code.loop(known.get() + 1, item) as earlier:
            flag, rows = self._flag(earlier), self._published(earlier)
            _wait_for(flag, IS_SCANNED, plan)
            if self._never_falls:
                self._raise(entering, rows)
            else:
                is_wrong = self._differ(rows.guess, entering)
                _wait_for(flag, is_wrong.choose(HAS_LEVEL, IS_SCANNED), plan)
                self._copy(entering, is_wrong.choose(rows.leaving, rows.attempted))

    def _flag(self, item: Word) -> Word:
        return self._shared + item * WORD

    def _published(self, item: Word) -> Published:
        plan = self._plan
        first = self._shared + plan.published + item * plan.published_bytes
        return Published(*(first + plan.slot_bytes * i for i in range(len(Published._fields))))

    def _guess(self, carry: Word) -> None:
        """The carry's own level is nearly always right for sums and products.

        For a result that never falls it is often wrong. From -inf, though, the first attempt finds
        the least level at the block's end, from which the true one follows at once.
        """
        follower, order = self._follower, self._follower.order
        with self._group.vectors() as (_, _, offset):
            level = order.level(self._group.load(carry + offset))
            follower.store(follower.row + offset, level.like(-inf) if order.never_falls else level)

    def _raise(self, target: Word, block: Published) -> None:
        """The level after `block`. A line's last has no total, and nobody reads its level."""
        follower = self._follower
        with self._group.vectors() as (_, _, offset):
            entering, least = (follower.load(x + offset) for x in (self._entering, block.attempted))
            moves = follower.order.moves(self._group.load(block.total + offset), least)
            follower.store(target + offset, follow(entering, least, moves))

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


def _wait_for(flag: Word, stage: Word | int, plan: ScanPlan[Word]) -> None:
    atomics.wait_while(lambda: atomics.acquire(flag) < stage, plan.sched_yield)
