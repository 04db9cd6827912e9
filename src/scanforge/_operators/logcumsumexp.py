"""The running log of a sum of exponentials."""

from __future__ import annotations

from math import inf, nan

from scanforge._dtypes import DType, at_least_float32
from scanforge._expr import numbers
from scanforge._expr.elementary import atan2, cos_sin, decay, log1p, log_near_one
from scanforge._expr.graph import Value, const, fma, isnan, where
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._operators.scan import ScanOperator


def closeness(a: Value, b: Value) -> Value:
    """exp(smaller - larger), which is 1 for two equal infinities."""
    return decay(where(a.equals(b), 0, -abs(a - b)))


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


class LogSumExp(ExponentialOperator):
    """The state (top, rest) stands for top + log1p(rest). A NaN lives on in rest."""

    def identity(self) -> State:
        return self.constants(-inf, 0)

    def lift(self, *inputs: Number) -> State:
        return inputs[0] + self.constants(0)

    def combine(self, earlier: State, later: State) -> State:
        rises = later[0] > earlier[0]
        top, rest = numbers.choose(rises, later, earlier)
        low_rest = where(rises, earlier[1], later[1])
        return top, fma(low_rest + 1, closeness(earlier[0], later[0]), rest)

    def finish(self, state: State) -> tuple[Number, ...]:
        top, rest = state
        return ((top + log1p(rest),),)


class ComplexLogSumExp(ExponentialOperator):
    """The state (top, phase, unit, rest) stands for top + i phase + log1p(rest / unit).

    `unit` is the largest term's phasor and `rest` the sum of the others over exp(top), two parts
    each. Neither is ever rotated, so combining needs no sine and piles up no error of phase.
    Terms at +inf have infinite phasors, whose sum may be NaN; so a NaN input lives on in top.
    """

    def identity(self) -> State:
        return self.constants(-inf, 0, 1, 0, 0, 0)

    def lift(self, *inputs: Number) -> State:
        top, unit = polar(inputs[0])
        phase = where(top.equals(-inf), 0, where(isnan(top), nan, inputs[0][1]))
        size = where(top.equals(inf), top, 1)
        cos, sin = unit[0] * size, where(unit[1].equals(0), 0, unit[1] * size)
        return (top, phase, cos, sin, *self.constants(0, 0))

    def combine(self, earlier: State, later: State) -> State:
        rises = (later[0] > earlier[0]) | isnan(later[0])
        top, phase, cos, sin, *rest = numbers.choose(rises, later, earlier)
        low = numbers.choose(rises, _total(earlier), _total(later))
        scale = closeness(earlier[0], later[0])
        return top, phase, cos, sin, fma(low[0], scale, rest[0]), fma(low[1], scale, rest[1])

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
        return (numbers.choose(infinite, (top, angle_at_inf), (size, phase + angle)),)


def _total(state: State) -> Number:
    return state[2] + state[4], state[3] + state[5]


def log_sum_exp(dtype: DType) -> ScanOperator:
    return ComplexLogSumExp(dtype) if dtype.kind == "complex" else LogSumExp(dtype)
