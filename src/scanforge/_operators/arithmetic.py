"""What sums and products share in keeping their results in order."""

from __future__ import annotations

from scanforge._expr.conversions import convert
from scanforge._expr.graph import Value
from scanforge._expr.order import Order, nearest_at
from scanforge._expr.program import State
from scanforge._operators.scan import ScanOperator


class ArithmeticOperator(ScanOperator, Order):
    """Its level is its final value, rounded to the result's type."""

    @property
    def order(self) -> Order | None:
        return self if self.dtype.kind == "float" else None

    def level(self, state: State) -> Value:
        return convert(self.finish(state)[0], self.state_type, self.dtype)[0]

    def state_at(self, level: Value) -> State:
        return self.lift((level,))

    def state_near(self, state: State, level: Value) -> State:
        if self.dtype is self.state_type:
            return self.state_at(level)
        return self.lift((nearest_at(level, self.dtype, self.finish(state)[0][0]),))
