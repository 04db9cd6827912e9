"""The recurrence as a plain loop, for a back end that takes a few dozen elements one by one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from scanforge._dtypes import BOOL, FLOAT32, FLOAT64, DType
from scanforge._expr import numbers
from scanforge._expr.elementary import smaller
from scanforge._expr.graph import Value, const, fma, isnan, nodes_in, with_nodes
from scanforge._expr.numbers import Number
from scanforge._expr.program import State
from scanforge._expr.scaled import Scaled
from scanforge._expr.wide import Wide
from scanforge._operators.scan import ScanOperator

if TYPE_CHECKING:
    from scanforge._operators.recurrence import Recurrence

# Below this a pair of float64s loses digits.
_TINY = 2.0**-900
# Terms that are pairs are kept so many times too large, which gives subnormal ones their spare
# digits too. A term that overflows by it is found by the loop's own steps.
_ENLARGED = 2.0**80


def enlarged(term: Number) -> Number:
    return tuple(part * _ENLARGED if part.type is FLOAT64 else part for part in term)


def true_size(term: Wide) -> Number:
    """An enlarged term, in float64."""
    return tuple(part * (1 / _ENLARGED) if term.low else part for part in term.rounded())


class _Steps(NamedTuple):
    """A stretch of steps. Results need only `term`, so a walk for them computes nothing else."""

    term: Number
    # An element's gate, in the state type. For a stretch, as small as the smallest.
    gate: Number
    # Of the gates, or the sum of their logarithms.
    product: Wide
    # For a product that is a pair: the smallest size that it has had.
    lowest: Number
    # The term as it is passed on, enlarged, and what it would be if nothing cancelled.
    total: Wide
    magnitude: Value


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
        return self.resume(*self.inner.finish(self.inner.identity()))

    def start(self, *initial: Number) -> State:
        return self.resume(*self.inner.finish(self.inner.start(*initial)))

    def lift(self, *inputs: Number) -> State:
        given = self.inner.given_gate(*inputs)
        gate = self.inner.gate(given)
        product = Wide.of(given) if self._adds_logarithms else self.inner.wide_gate(given)
        lowest = (numbers.size(product.high),) if product.low else ()
        term = self.inner.term(gate, inputs[-1])
        steps = _Steps(term, gate, product, lowest, product, numbers.size(term))
        # If a 0 meets an inf, the stretch is not sound anyway.
        total = self.inner.wide_term(self._wide_gate(steps), enlarged(inputs[-1]), absorbs=False)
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
        magnitude = fma(numbers.modulus(second.gate), first.magnitude, second.magnitude)
        return nodes_in(_Steps(term, gate, product, lowest, total, magnitude))

    def begin(self, start: State, first: State) -> State:
        steps = self._steps(self.combine(start, first))
        _, gate, product, lowest, _, _ = self._steps(start)
        return nodes_in(steps._replace(gate=gate, product=product, lowest=lowest))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self._steps(state).term,)

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return self.inner.emit(self.inner.start(*self.finish(state)), *inputs)

    def resume(self, term: Number) -> State:
        gate_type = self.inner.gate_type
        gate, product = numbers.constant(1, gate_type), Wide.one(gate_type)
        if self._adds_logarithms:
            product = Wide((const(0, FLOAT64),) * len(product.high))
        lowest = product.high[:1] if product.low else ()
        total = Wide.of(enlarged(term))
        return nodes_in(_Steps(term, gate, product, lowest, total, numbers.size(term)))

    def map(self, state: State) -> tuple[Scaled, Wide, Value]:
        """The gate, the term and the magnitude of a stretch that `is_in_range`."""
        steps = self._steps(state)
        product = steps.product
        if self._adds_logarithms:
            product = Wide(numbers.exponential(product.high))
        gate = Scaled.normalized(product) if product.low else Scaled.of(product)
        return gate, steps.total, steps.magnitude

    def is_in_range(self, state: State) -> Value:
        steps = self._steps(state)
        fits = const(True, BOOL) if self.inner.absorbs else ~isnan(steps.magnitude)
        for lowest in steps.lowest:
            fits = fits & ((lowest > _TINY) | numbers.is_zero(steps.gate))
        return fits

    @property
    def _adds_logarithms(self) -> bool:
        """One wide exponential then serves a whole stretch."""
        return self.inner.log_gates and self.inner.gate_type.part is FLOAT32

    def _wide_gate(self, element: _Steps) -> Wide:
        return Wide.of(element.gate) if self._adds_logarithms else element.product

    def _steps(self, state: State) -> _Steps:
        one = Wide.one(self.inner.gate_type)
        total = Wide.one(self.state_type)
        like = _Steps(total.high, one.high, one, one.low[:1], total, one.high[0])
        return with_nodes(like, state)
