"""The recurrence as a plain loop, for a back end that takes a few dozen elements one by one."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from scanforge._dtypes import FLOAT32, FLOAT64, INT64, DType
from scanforge._expr import affine, numbers
from scanforge._expr.elementary import smaller
from scanforge._expr.graph import Value, const, nodes_in, where, with_nodes
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide
from scanforge._operators.scan import ScanOperator

if TYPE_CHECKING:
    from scanforge._operators.recurrence import Recurrence

# Below this a pair of float64s loses digits, and a single one may soon be 0.
_TINY = 2.0**-900


class _Steps(NamedTuple):
    """A stretch of steps. Results need only `term`, so a walk for them computes nothing else."""

    # An element's gate, in the state type. For a stretch, as small as the smallest.
    gate: Number
    # Of the gates, or the sum of their logarithms.
    product: Wide
    # For a product that is a pair: the smallest size that it has had.
    lowest: Number
    # The term as it is passed on.
    total: Wide
    term: Number


@dataclass(frozen=True)
class RecurrenceLoop(ScanOperator):
    inner: Recurrence

    @property
    def state_type(self) -> DType:
        return self.inner.state_type

    @property
    def input_types(self) -> tuple[DType, ...]:
        return self.inner.input_types

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.inner.initial_types

    def identity(self) -> State:
        return self.enter(self.inner.identity())

    def start(self, *initial: Number) -> State:
        return self.enter(self.inner.start(*initial))

    def lift(self, *inputs: Number) -> State:
        given = self.inner.given_gate(*inputs)
        gate = self.inner.gate(given)
        product = Wide.of(given) if self._adds_logarithms else self.inner.wide_gate(given)
        lowest = (numbers.size(product.high),) if product.low else ()
        steps = _Steps(gate, product, lowest, product, self.inner.term(gate, inputs[-1]))
        # If a 0 meets an inf, the stretch is out of range anyway.
        total = self.inner.wide_term(self._wide_gate(steps), inputs[-1], absorbs=False)
        return nodes_in(steps._replace(total=total))

    def combine(self, earlier: State, later: State) -> State:
        first, second = self._steps(earlier), self._steps(later)
        if self._adds_logarithms:
            product = Wide(numbers.add(first.product.high, second.product.high))
        else:
            product = first.product.times(second.product)
        total = self._wide_gate(second).multiply_add(first.total, second.total)
        term = numbers.multiply_add(second.gate, first.term, second.term)
        if self.inner.absorbs:
            is_zero = numbers.is_zero(second.gate) | numbers.is_zero(first.term)
            term = numbers.choose(is_zero, second.term, term)
        least = smaller(numbers.size(first.gate), numbers.size(second.gate))
        lowest = tuple(smaller(x, numbers.size(product.high)) for x in first.lowest)
        gate = least, *[least.like(0)] * (len(first.gate) - 1)
        return nodes_in(_Steps(gate, product, lowest, total, term))

    def begin(self, start: State, first: State) -> State:
        steps = self._steps(self.combine(start, first))
        return nodes_in(self._steps(start)._replace(total=steps.total, term=steps.term))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self._steps(state).term,)

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return self.inner.emit(self.inner.start(*self.finish(state)), *inputs)

    def enter(self, state: State) -> State:
        gate_type = self.inner.gate_type
        product = Wide.one(gate_type)
        if self._adds_logarithms:
            product = Wide((const(0, FLOAT64),) * len(product.high))
        lowest = product.high[:1] if product.low else ()
        (term,) = self.inner.finish(state)
        return nodes_in(
            _Steps(numbers.constant(1, gate_type), product, lowest, Wide.of(term), term)
        )

    def leave(self, state: State) -> State:
        steps = self._steps(state)
        product = self._product(steps)
        if product.low:
            return self.inner.state_of(Scaled.normalized(product), steps.total)
        # Only a gate of 0 may leave a 0, which alone turns an infinite state into NaN.
        real, *imaginary = product.high
        has_underflowed = (numbers.size(product.high) < _TINY) & ~numbers.is_zero(steps.gate)
        tiny = where(real.bitcast(INT64) < 0, -_TINY, real.like(_TINY))
        number = where(has_underflowed, tiny, real), *imaginary
        return self.inner.state_of(affine.plain_or_lost(number, const(0, FLOAT32)), steps.total)

    def is_in_range(self, state: State) -> Value:
        steps = self._steps(state)
        largest = inf if steps.lowest else affine.LARGEST_PLAIN
        fits = numbers.size(self._product(steps).high) < largest
        for lowest in steps.lowest:
            fits = fits & ((lowest > _TINY) | numbers.is_zero(steps.gate))
        return fits & (numbers.size(self.inner.narrowed(steps.total.high)) < inf)

    @property
    def _adds_logarithms(self) -> bool:
        """One wide exponential then serves a whole stretch."""
        return self.inner.log_gates and self.inner.gate_type.part is FLOAT32

    def _wide_gate(self, element: _Steps) -> Wide:
        return Wide.of(element.gate) if self._adds_logarithms else element.product

    def _product(self, steps: _Steps) -> Wide:
        if not self._adds_logarithms:
            return steps.product
        product = numbers.exponential(steps.product.high)
        return Wide(numbers.zero_where(numbers.is_zero(steps.gate), product))

    def _steps(self, state: State) -> _Steps:
        one = Wide.one(self.inner.gate_type)
        total = Wide.one(self.state_type)
        return with_nodes(_Steps(one.high, one, one.low[:1], total, total.high), state)
