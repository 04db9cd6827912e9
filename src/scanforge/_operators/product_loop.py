"""A single-precision product without its exponent, for runs of a few dozen factors."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

from scanforge._dtypes import FLOAT64, UINT32, UINT64, DType
from scanforge._expr.graph import Value, const, nodes_in, where
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide
from scanforge._operators.scan import ScanOperator

if TYPE_CHECKING:
    from scanforge._operators.cumprod import Product

# A run's products must stay within 2 to the power of plus and minus this, or be 0. A carry beyond
# twice as much then gives 0 or inf, whatever its exact size.
_REACH = 400


@dataclass(frozen=True)
class ProductLoop(ScanOperator):
    """The state is a float64 product, and how far its exponent has strayed.

    In range, it rounds exactly as the product with an exponent does.
    """

    inner: Product

    @property
    def state_type(self) -> DType:
        return self.inner.state_type

    def identity(self) -> State:
        return self.lift((const(1, FLOAT64),))

    def lift(self, *inputs: Number) -> State:
        return inputs[0][0].cast(FLOAT64), const(0, UINT32)

    def combine(self, earlier: State, later: State) -> State:
        product = earlier[0] * later[0]
        size = (product.bitcast(UINT64) >> 32).cast(UINT32) << 1
        # Below the range, this wraps around.
        strayed = where(size.equals(0), 0, size - (1023 - _REACH << 21))
        return product, where(strayed > earlier[1], strayed, earlier[1])

    def restart(self, earlier: State, later: State) -> State:
        return later[0], earlier[1]

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self.inner.narrowed(state[:1]),)

    def enter(self, state: State) -> State:
        product = self.inner.product(state)
        (value,), (mantissa,) = product.value(), product.mantissa.high
        # It must not overflow only to meet a 0.
        has_overflowed = abs(value).equals(inf) & (abs(mantissa) < inf)
        largest = where(value < 0, -(2.0**1000), value.like(2.0**1000))
        return self.lift((where(has_overflowed, largest, value),))

    def leave(self, state: State) -> State:
        return nodes_in(Scaled.normalized(Wide(state[:1])))

    def is_in_range(self, state: State) -> Value:
        return state[1] < 2 * _REACH << 21
