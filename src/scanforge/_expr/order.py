"""Keeps a scan's results in the order that its exact values have.

Neighbouring results are rounded along different paths, so one may move against its element. Each
therefore *follows* the one before: it stays there if it would move the wrong way. That is a second
scan, of clamps. It rounds nothing, so its result does not depend on how it is grouped.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from scanforge._expr.graph import State, Value, where
from scanforge._expr.overrides import overridable


class Moves(NamedTuple):
    """Which ways the result may go. Neither for the identity; both if that is not known."""

    up: Value
    down: Value


class Order(ABC):
    """How the states of a scan with one real result stand to that result."""

    @property
    def is_monotone(self) -> bool:
        """Whether rounding alone keeps `level(combine(carry, prefix))` in order along a stretch.

        The prefixes are then those of a left fold. Only the stretches' ends need following.
        """
        return False

    @property
    def is_monotone_by_element(self) -> bool:
        """The same, where the elements are combined with the carry one after the other."""
        return False

    @property
    def never_falls(self) -> bool:
        """Whether only the start of a segment moves the result down."""
        return False

    @abstractmethod
    def level(self, state: State) -> Value:
        """The result, as a float32 or float64. Equal levels give equal outputs."""

    @abstractmethod
    def moves(self, stretch: State, level: Value) -> Moves:
        """For a lifted element or a total, which brings the result to `level`."""

    @abstractmethod
    def state_at(self, level: Value) -> State:
        """A state whose result is exactly `level`. It is fit for `emit` and `end` alone."""


def strays(previous: Value, level: Value, moves: Moves) -> Value:
    """Whether `level` lies on the wrong side of `previous`. A NaN binds nothing."""
    return (~moves.up & (level > previous)) | (~moves.down & (level < previous))


@overridable
def follow(previous: Value, level: Value, moves: Moves) -> Value:
    return where(strays(previous, level, moves), previous, level)


def settled(order: Order, state: State, level: Value) -> State:
    """`state` with all its digits, for a final value, unless following has changed its level."""
    own = order.level(state)
    is_moved = (own < level) | (level < own)
    return tuple(where(is_moved, a, b) for a, b in zip(order.state_at(level), state, strict=True))
