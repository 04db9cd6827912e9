"""The running product."""

from __future__ import annotations

from scanforge._dtypes import BOOL, UINT8, DType, at_least_float32
from scanforge._expr import numbers
from scanforge._expr.graph import const
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._expr.scaled import Scaled, unit_for
from scanforge._operators.scan import ScanOperator


class IntegerProduct(ScanOperator):
    @property
    def state_type(self) -> DType:
        return self.dtype

    def identity(self) -> State:
        return (const(1, UINT8 if self.dtype is BOOL else self.dtype),)

    def lift(self, *inputs: Number) -> State:
        return (inputs[0][0].cast(self.identity()[0].type),)

    def combine(self, earlier: State, later: State) -> State:
        return (earlier[0] & later[0] if self.dtype is BOOL else earlier[0] * later[0],)

    def finish(self, state: State) -> tuple[Number, ...]:
        return (state,)


class ScaledOperator(ScanOperator):
    """An operator whose state holds a product: a block's may be out of range when no result is."""

    heavy = True

    @property
    def state_type(self) -> DType:
        return at_least_float32(self.dtype)

    def product(self, parts: State) -> Scaled:
        return Scaled(parts[:-1], parts[-1], unit_for(self.state_type.part))


class Product(ScaledOperator):
    def identity(self) -> State:
        return self.lift(numbers.constant(1, self.state_type))

    def lift(self, *inputs: Number) -> State:
        return Scaled.of(inputs[0]).parts

    def combine(self, earlier: State, later: State) -> State:
        return self.product(earlier).times(self.product(later)).parts

    def begin(self, start: State, first: State) -> State:
        """This stands for an element, and multiplying plainly needs those to have no exponent."""
        return self.lift(numbers.multiply(*(self.product(x).value() for x in (start, first))))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self.product(state).value(),)


def product(dtype: DType) -> ScanOperator:
    return Product(dtype) if dtype.is_inexact else IntegerProduct(dtype)
