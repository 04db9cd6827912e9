"""The running sum."""

from __future__ import annotations

from collections.abc import Iterable

from scanforge._dtypes import BOOL, COMPLEX128, FLOAT64, NAT, UINT8, DType, at_least_float32
from scanforge._expr.graph import Value, const, where
from scanforge._expr.numbers import Number
from scanforge._expr.order import Moves
from scanforge._expr.pairs import Pair
from scanforge._expr.program import State
from scanforge._operators.arithmetic import ArithmeticOperator
from scanforge._operators.scan import ScanOperator


class Sum(ArithmeticOperator):
    """A sum in double precision has no wider type, so each part of its state is a `Pair`."""

    # For pairs too: the low part rounds by no more than the error that it takes up, and that is no
    # larger than the term.
    is_monotone_by_element = True

    @property
    def is_monotone(self) -> bool:  # type: ignore[override]
        return not self._has_pairs

    @property
    def state_type(self) -> DType:
        if self.dtype.is_inexact and self.dtype.part.bits >= 32:
            return COMPLEX128 if self.dtype.kind == "complex" else FLOAT64
        return at_least_float32(self.dtype)

    @property
    def _accumulator(self) -> DType:
        return UINT8 if self.dtype is BOOL else self.state_type.part

    @property
    def _has_pairs(self) -> bool:
        return self.dtype.part is FLOAT64

    def identity(self) -> State:
        # Only -0 leaves every float as it is: 0 + -0 is 0.
        zero = const(-0.0, self._accumulator)
        return self.lift((zero,) * (2 if self.dtype.kind == "complex" else 1))

    def lift(self, *inputs: Number) -> State:
        terms = tuple(part.cast(self._accumulator) for part in inputs[0])
        return _flat(map(Pair.of, terms)) if self._has_pairs else terms

    def combine(self, earlier: State, later: State) -> State:
        if self.dtype is BOOL:
            return (earlier[0] | later[0],)
        if self._has_pairs:
            return _flat(map(Pair.plus, _pairs(earlier), _pairs(later)))
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (tuple(pair.rounded() for pair in _pairs(state)) if self._has_pairs else state,)

    def moves(self, stretch: State, level: Value) -> Moves:
        ((total,),) = self.finish(stretch)
        return Moves(~(total <= 0), ~(total >= 0))


class DurationSum(ScanOperator):
    """Of ticks. The state is the total, and a second word that is NaT if any term is, or else 0."""

    @property
    def state_type(self) -> DType:
        return self.dtype

    def identity(self) -> State:
        return (const(0, self.dtype),) * 2

    def lift(self, *inputs: Number) -> State:
        (ticks,) = inputs[0]
        return ticks, where(ticks.equals(NAT), ticks, 0)

    def combine(self, earlier: State, later: State) -> State:
        return earlier[0] + later[0], earlier[1] | later[1]

    def finish(self, state: State) -> tuple[Number, ...]:
        total, missing = state
        return ((where(missing.equals(0), total, missing),),)


def _pairs(state: State) -> list[Pair]:
    return list(map(Pair, state[::2], state[1::2]))


def _flat(pairs: Iterable[Pair]) -> State:
    return tuple(part for pair in pairs for part in pair)
