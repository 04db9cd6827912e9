"""Keeps a scan's results in the order that its exact values have.

Neighbouring results are rounded along different paths, so one may move against its element. Each
therefore *follows* the one before: it stays there if it would move the wrong way. That is a second
scan, of clamps. It rounds nothing, so its result does not depend on how it is grouped.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from scanforge._dtypes import DType
from scanforge._expr.composite import composite
from scanforge._expr.graph import State, Value, where


class Moves(NamedTuple):
    """Which ways the result may go. Neither for the identity; both if that is not known."""

    up: Value
    down: Value


class Order(ABC):
    """How the states of a scan with one real result stand to that result."""

    # Whether rounding alone keeps `level(combine(carry, prefix))` in order along a stretch, whose
    # prefixes are those of a left fold. Only the stretches' ends then need following.
    is_monotone = False
    # The same, where the elements are combined with the carry one after the other.
    is_monotone_by_element = False
    # Whether only the start of a segment moves the result down.
    never_falls = False

    @abstractmethod
    def level(self, state: State) -> Value:
        """The result, as a float32 or float64. Equal levels give equal outputs."""

    @abstractmethod
    def moves(self, stretch: State, level: Value) -> Moves:
        """For a lifted element or a total, which brings the result to `level`."""

    @abstractmethod
    def state_at(self, level: Value) -> State:
        """A state whose result is exactly `level`. It is fit for `emit` and `end` alone."""

    def state_near(self, state: State, level: Value) -> State:
        """Like `state_at`, but with a final value as near to that of `state` as `level` allows."""
        return self.state_at(level)


class WrappedOrder(Order):
    """`inner`, for states that are held in another form."""

    def __init__(
        self, inner: Order, unwrap: Callable[[State], State], wrap: Callable[[State], State]
    ):
        self._inner, self._unwrap, self._wrap = inner, unwrap, wrap
        self.is_monotone, self.never_falls = inner.is_monotone, inner.never_falls
        self.is_monotone_by_element = inner.is_monotone_by_element

    def level(self, state: State) -> Value:
        return self._inner.level(self._unwrap(state))

    def moves(self, stretch: State, level: Value) -> Moves:
        return self._inner.moves(self._unwrap(stretch), level)

    def state_at(self, level: Value) -> State:
        return self._wrap(self._inner.state_at(level))

    def state_near(self, state: State, level: Value) -> State:
        return self._wrap(self._inner.state_near(self._unwrap(state), level))


def strays(previous: Value, level: Value, moves: Moves) -> Value:
    """Whether `level` lies on the wrong side of `previous`. A NaN binds nothing."""
    return (~moves.up & (level > previous)) | (~moves.down & (level < previous))


def follow(previous: Value, level: Value, moves: Moves) -> Value:
    return clamp_to_previous(previous, level, *moves)


@composite()
def clamp_to_previous(previous: Value, level: Value, may_rise: Value, may_fall: Value) -> Value:
    return where(strays(previous, level, Moves(may_rise, may_fall)), previous, level)


def settled(order: Order, state: State, level: Value) -> State:
    """For a final value: `state` with all its digits, moved no further than it takes to `level`."""
    own = order.level(state)
    is_moved = (own < level) | (level < own)
    near = order.state_near(state, level)
    return tuple(where(is_moved, a, b) for a, b in zip(near, state, strict=True))


def nearest_at(level: Value, dtype: DType, value: Value) -> Value:
    """For a wider `value` that does not round to `level` in `dtype`: the nearest one that does."""
    wide, type = level.cast(value.type), value.type
    reach = (1 << type.format.fraction_bits - dtype.format.fraction_bits - 1) - 1
    bits = wide.bitcast(type.unsigned)
    is_outward = where(wide > 0, value, -value) > abs(wide)
    edge = where(is_outward, bits + reach, bits - reach).bitcast(type)
    return where((abs(wide) > 0) & (abs(wide) < inf), edge, wide)
