"""The running log of a sum of exponentials."""

from __future__ import annotations

from math import inf, nan

from scanforge._dtypes import BOOL, DType, at_least_float32
from scanforge._expr import numbers
from scanforge._expr.elementary import (
    add_logarithms,
    atan2,
    closeness,
    cos_sin,
    largest,
    log1p,
    log_near_one,
    maximum,
)
from scanforge._expr.graph import Value, const, fma, is_constant, isnan, where
from scanforge._expr.numbers import Number
from scanforge._expr.order import Moves, Order
from scanforge._expr.program import State
from scanforge._operators.scan import ScanOperator


def polar(z: Number) -> tuple[Value, Number]:
    """exp(z) as its log-magnitude, NaN if z is not a number, and its unit phasor."""
    if len(z) == 1:
        return z[0], (z[0].like(1),)
    size, phase = z
    invalid = isnan(phase) | (abs(phase).equals(inf) & (abs(size) < inf))
    return where(invalid, nan, size), cos_sin(where(size.equals(-inf), 0, phase))


class ExponentialOperator(ScanOperator):
    heavy = True

    @property
    def state_type(self) -> DType:
        return at_least_float32(self.dtype)

    def constants(self, *values: float) -> State:
        return tuple(const(value, self.state_type.part) for value in values)


class LogSumExp(ExponentialOperator, Order):
    """The state (top, rest) stands for top + log1p(rest)."""

    never_falls = True

    @property
    def order(self) -> Order:
        return self

    def identity(self) -> State:
        return self.constants(-inf, 0)

    def lift(self, *inputs: Number) -> State:
        return inputs[0] + self.constants(-0.0)  # compilers know that adding -0 does nothing

    def combine(self, earlier: State, later: State) -> State:
        return add_logarithms(earlier, later)

    def finish(self, state: State) -> tuple[Number, ...]:
        return ((self.level(state),),)

    def level(self, state: State) -> Value:
        top, rest = state
        return top if is_constant(rest, 0) else top + log1p(rest)

    def moves(self, stretch: State, level: Value) -> Moves:
        return Moves(stretch[0].differs(-inf), const(False, BOOL))

    def state_at(self, level: Value) -> State:
        return self.lift((level,))


class ComplexLogSumExp(ExponentialOperator):
    """The state (top, phase, unit, rest) stands for top + i phase + log1p(rest / unit).

    `unit` is the largest term's phasor and `rest` the sum of the others over exp(top), two parts
    each. Neither is ever rotated, so combining needs no sine and piles up no error of phase.
    Terms at +inf have infinite phasors, whose sum may be NaN, so only top tells of a NaN input.
    """

    def identity(self) -> State:
        return self.constants(-inf, 0, 1, 0, 0, 0)

    def lift(self, *inputs: Number) -> State:
        top, unit = polar(inputs[0])
        phase = where(inputs[0][0].equals(-inf), 0, inputs[0][1])
        # Not inf itself, which would turn a part that is 0 into NaN.
        huge = where(top.equals(inf), largest(top.type), top.like(1))
        return (top, phase, *(part * huge * huge for part in unit), *self.constants(-0.0, -0.0))

    def combine(self, earlier: State, later: State) -> State:
        rises, scale = later[0] > earlier[0], closeness(earlier[0], later[0])

        def absorb(high: State, low: State) -> State:
            rest = (fma(a, scale, b) for a, b in zip(_total(low), high[4:], strict=True))
            return (*high[1:4], *rest)

        rest = numbers.choose(rises, absorb(later, earlier), absorb(earlier, later))
        return (maximum(earlier[0], later[0]), *rest)

    def finish(self, state: State) -> tuple[Number, ...]:
        top, phase, unit, rest = state[0], state[1], state[2:4], state[4:]
        real, imag = numbers.multiply(rest, numbers.conjugate(unit))
        whole = (real + 1, imag)
        excess = fma(real, real + 2, imag * imag)
        size = fma(log_near_one(numbers.squared_magnitude(whole), excess), 0.5, top)

        infinite = top.equals(inf)
        x, y = numbers.choose(infinite, _total(state), whole)
        angle = atan2(y, x)
        angle_at_inf = where(numbers.is_zero(rest), phase, angle)
        angle = where(isnan(top), top, phase + angle)
        return (numbers.choose(infinite, (top, angle_at_inf), (size, angle)),)


def _total(state: State) -> Number:
    return state[2] + state[4], state[3] + state[5]


def log_sum_exp(dtype: DType) -> ScanOperator:
    return ComplexLogSumExp(dtype) if dtype.kind == "complex" else LogSumExp(dtype)
