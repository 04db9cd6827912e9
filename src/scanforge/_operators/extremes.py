"""The running maximum and minimum."""

from __future__ import annotations

from dataclasses import dataclass, field

from scanforge._dtypes import BOOL, UINT8, DType, at_least_float32
from scanforge._expr.graph import Value, const, isnan, where
from scanforge._expr.numbers import Number, choose
from scanforge._expr.program import State
from scanforge._operators.scan import ScanOperator


@dataclass(frozen=True)
class Extreme(ScanOperator):
    highest: bool
    # Whether the integers are ticks, whose lowest value is NaT and stays as a NaN does.
    has_nat: bool = field(default=False, kw_only=True)

    @property
    def state_type(self) -> DType:
        return self.dtype

    @property
    def weakest(self) -> float:
        """The value that every other one beats."""
        low, high = self.dtype.format.ends if self.dtype.is_inexact else self.dtype.bounds
        return (low + 1 if self.has_nat else low) if self.highest else high

    @property
    def _held_type(self) -> DType:
        return UINT8 if self.dtype is BOOL else at_least_float32(self.dtype)

    def beats(self, later: Value, earlier: Value) -> Value:
        if self.has_nat and self.highest:
            return later - 1 >= earlier - 1  # NaT wraps to the top
        reaches = later >= earlier if self.highest else later <= earlier
        return reaches | isnan(later) if self.dtype.is_inexact else reaches

    def identity(self) -> State:
        return (const(self.weakest, self._held_type),)

    def lift(self, *inputs: Number) -> State:
        return (inputs[0][0].cast(self._held_type),)

    def combine(self, earlier: State, later: State) -> State:
        return choose(self.beats(later[0], earlier[0]), later, earlier)

    def finish(self, state: State) -> tuple[Number, ...]:
        return (state,)


@dataclass(frozen=True)
class IndexedExtreme(Extreme):
    """The state is (value, index, count): how many elements precede the extreme, and of how many.

    The index is -1 if no element is the extreme. If `mirrored`, a second input is the line's last
    index, from which indices count down.
    """

    index_type: DType
    mirrored: bool

    @property
    def input_types(self) -> tuple[DType, ...]:
        return (self.dtype, self.index_type)[: 1 + self.mirrored]

    def _with(self, state: State, index: int, count: int) -> State:
        return (*state, const(index, self.index_type), const(count, self.index_type))

    def identity(self) -> State:
        return self._with(super().identity(), -1, 0)

    def skipped(self) -> State:
        return self._with(super().identity(), -1, 1)

    def start(self, *initial: Number) -> State:
        return self._with(super().lift(*initial), -1, 0)

    def lift(self, *inputs: Number) -> State:
        return self._with(super().lift(*inputs), 0, 1)

    def combine(self, earlier: State, later: State) -> State:
        wins = self.beats(later[0], earlier[0]) & (later[1] >= 0)
        moved = later[0], earlier[2] + later[1]
        return (*choose(wins, moved, earlier[:2]), earlier[2] + later[2])

    def restart(self, earlier: State, later: State) -> State:
        value, index, count = later
        return value, where(index < 0, index, earlier[2] + index), earlier[2] + count

    def finish(self, state: State) -> tuple[Number, ...]:
        return state[:1], state[1:2]

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        value, index, _ = state
        if self.mirrored:
            index = where(index < 0, index, inputs[1][0] - index)
        return (value,), (index,)


class Holds(Extreme):
    """As an exclusive scan: whether the extreme so far outlasts each element."""

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return ((~self.beats(self.lift(*inputs)[0], state[0]),),)
