"""The running sum."""

from __future__ import annotations

from scanforge._dtypes import BOOL, COMPLEX128, FLOAT32, FLOAT64, UINT8, DType
from scanforge._expr.conversions import convert
from scanforge._expr.graph import Value, const
from scanforge._expr.numbers import Number
from scanforge._expr.order import Moves, Order
from scanforge._expr.program import State
from scanforge._operators.scan import ScanOperator


class Sum(ScanOperator, Order):
    is_monotone = True

    @property
    def order(self) -> Order | None:
        return self if self.dtype.kind == "float" else None

    @property
    def state_type(self) -> DType:
        if self.dtype.kind == "complex":
            return COMPLEX128
        if self.dtype.kind == "float":
            return FLOAT64 if self.dtype.bits >= 32 else FLOAT32
        return self.dtype

    @property
    def _accumulator(self) -> DType:
        return UINT8 if self.dtype is BOOL else self.state_type.part

    def identity(self) -> State:
        # Only -0 leaves every float as it is: 0 + -0 is 0.
        return (const(-0.0, self._accumulator),) * (2 if self.dtype.kind == "complex" else 1)

    def lift(self, *inputs: Number) -> State:
        return tuple(part.cast(self._accumulator) for part in inputs[0])

    def combine(self, earlier: State, later: State) -> State:
        if self.dtype is BOOL:
            return (earlier[0] | later[0],)
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (state,)

    def level(self, state: State) -> Value:
        return convert(state, self.state_type, self.dtype)[0]

    def moves(self, stretch: State, level: Value) -> Moves:
        return Moves(~(stretch[0] <= 0), ~(stretch[0] >= 0))

    def state_at(self, level: Value) -> State:
        return self.lift((level,))
