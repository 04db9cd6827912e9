"""The Jacobian of logcumsumexp, W[j, i] = exp(x[i] - y[j]), applied without forming y.

y[j] is kept as (top, total) with exp(y) = exp(top) * total, so its rounding never enters.
"""

from __future__ import annotations

from math import inf

from scanforge._dtypes import DType
from scanforge._expr import numbers
from scanforge._expr.elementary import closeness, maximum
from scanforge._expr.graph import fma, isnan, where
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._operators.logcumsumexp import ExponentialOperator, polar


class ScaledSum(ExponentialOperator):
    """The state (top, *sums) stands for exp(top) * sums. Results: top, and the total."""

    @property
    def _parts(self) -> int:
        return 2 if self.dtype.kind == "complex" else 1

    def identity(self) -> State:
        return self.constants(-inf, *[0] * self._parts)

    def lift(self, *inputs: Number) -> State:
        top, unit = polar(inputs[0])
        return (top, *unit)

    def combine(self, earlier: State, later: State) -> State:
        rises, scale = later[0] > earlier[0], closeness(earlier[0], later[0])
        sums = (
            where(rises, fma(a, scale, b), fma(b, scale, a))
            for a, b in zip(earlier[1:], later[1:], strict=True)
        )
        return (maximum(earlier[0], later[0]), *sums)

    def finish(self, state: State) -> tuple[Number, ...]:
        return state[:1], state[1:]


class WeightedMean(ScaledSum):
    """W v, from the inputs (x, v): the derivative in forward mode."""

    @property
    def input_types(self) -> tuple[DType, ...]:
        return self.dtype, self.state_type

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.state_type, self.state_type

    def identity(self) -> State:
        return self.constants(-inf, *[0] * 2 * self._parts)

    def lift(self, *inputs: Number) -> State:
        x, v = inputs
        top, unit = polar(x)
        return (top, *unit, *numbers.zero_where(top.equals(-inf), numbers.multiply(unit, v)))

    def finish(self, state: State) -> tuple[Number, ...]:
        total, weighted = state[1 : 1 + self._parts], state[1 + self._parts :]
        mean = numbers.zero_where(state[0].equals(-inf), numbers.quotient(weighted, total))
        return (tuple(where(isnan(state[0]), state[0], part) for part in mean),)


class WeightedShare(ScaledSum):
    """W transposed, times g: the derivative in reverse mode. It runs against the scan's direction.

    Its inputs are the results of `ScaledSum`, then x and g. Its initial values are the scan's
    initial value, alone or with the final results of `ScaledSum` and the final value's cotangent.
    """

    @property
    def input_types(self) -> tuple[DType, ...]:
        return self.state_type.part, self.state_type, self.dtype, self.state_type

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.state_type, self.state_type.part, self.state_type, self.state_type

    def _term(self, top: Number, total: Number, g: Number) -> State:
        # An output that nothing uses must not pass on its inf or NaN.
        term = (-top[0], *numbers.quotient(g, total))
        return numbers.choose(numbers.is_zero(g) | top[0].equals(-inf), self.identity(), term)

    def _share(self, state: State, x: Number) -> tuple[Number, ...]:
        size, unit = polar(x)
        scale = where(isnan(state[0]), state[0], closeness(size, -state[0]))
        share = tuple(part * scale for part in numbers.multiply(unit, state[1:]))
        return (numbers.zero_where(size.equals(-inf) | numbers.is_zero(state[1:]), share),)

    def lift(self, *inputs: Number) -> State:
        top, total, _, g = inputs
        return self._term(top, total, g)

    def start(self, *initial: Number) -> State:
        return self._term(*initial[1:]) if len(initial) > 1 else self.identity()

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return self._share(state, inputs[2])

    def end(self, state: State, *initial: Number) -> tuple[Number, ...]:
        return self._share(state, initial[0])
