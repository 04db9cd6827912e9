"""The recurrence for a back end that can fall back on the loop's own steps at any run.

Maps are composed with twice the digits and no other care. Each state also has the magnitude of what
was summed for it. Where that is not finite, or far above the result, the state is not sound: an
infinity, an overflow or cancellation has spoilt it, as in h = 2h - 1, which a loop keeps at 1.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from scanforge._dtypes import FLOAT32, FLOAT64, DType
from scanforge._expr import numbers
from scanforge._expr.elementary import maximum
from scanforge._expr.graph import Value, fma, isnan, nodes_in, where, with_nodes
from scanforge._expr.numbers import Number
from scanforge._expr.program import Loop, State, Steps
from scanforge._expr.scaled import Scaled
from scanforge._expr.signs import is_negative, with_sign_of, without_sign
from scanforge._expr.wide import Wide
from scanforge._operators.cumprod import ScaledOperator
from scanforge._operators.recurrence_loop import RecurrenceLoop, enlarged, true_size

if TYPE_CHECKING:
    from scanforge._operators.recurrence import Recurrence

# How much may cancel: the spare bits, less 14 for the rounding of a long product.
_MOST_CANCELLED = {FLOAT32: 2.0**15, FLOAT64: 2.0**39}
# Past this, one part of a complex number may be nothing but a rounding error.
_ALL_CANCELLED = {FLOAT32: 2.0**39, FLOAT64: 2.0**92}
# A magnitude never reaches 0, since the term keeps its error below that and may grow again.
_LEAST = {FLOAT32: 2.0**-149, FLOAT64: 2.0**-1074}
_NEGLIGIBLE = {FLOAT32: 2.0**-126, FLOAT64: 2.0**-1022}


class _Map(NamedTuple):
    gate: Wide
    # Only in double precision. In single, a product that leaves float64 has left the loop's range.
    exponent: Number
    # Enlarged.
    term: Wide
    # Its sign is set from a term that is NaN on, since no steps could give anything else.
    magnitude: Value

    @property
    def scaled(self) -> Scaled:
        return Scaled(self.gate, *self.exponent) if self.exponent else Scaled.of(self.gate)


@dataclass(frozen=True)
class CheckedRecurrence(ScaledOperator):
    inner: Recurrence

    @property
    def input_types(self) -> tuple[DType, ...]:
        return self.inner.input_types

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.inner.initial_types

    @property
    def loop(self) -> Loop:
        plain = RecurrenceLoop(self.dtype, self.inner)
        return Loop(
            plain,
            lambda state: plain.resume(*self.finish(state)),
            lambda state: self._state_of(*plain.map(state)),
            plain.is_in_range,
            Steps(self._is_sound, len(*self.finish(self.identity()))),
        )

    def identity(self) -> State:
        return self._checked(self.inner.identity())

    def start(self, *initial: Number) -> State:
        return self._checked(self.inner.start(*map(enlarged, initial)))

    def lift(self, *inputs: Number) -> State:
        return self._checked(self.inner.lift(*inputs[:-1], enlarged(inputs[-1])))

    def combine(self, earlier: State, later: State) -> State:
        first, second = self._map(earlier), self._map(later)
        gate = second.scaled
        if first.exponent:
            product = first.scaled.times(gate)
        else:
            product = Scaled.of(first.gate.times(second.gate))
        term = gate.multiply_add(first.term, second.term)
        factor = numbers.modulus(self.narrowed(gate.value()))
        carried = fma(abs(first.magnitude), factor, _LEAST[factor.type])
        size = maximum(maximum(carried, abs(second.magnitude)), self._size(term))
        return self._state_of(product, term, self._signed(size, first.magnitude, second.magnitude))

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self.narrowed(true_size(self._map(state).term)),)

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        return self.inner.emit(self.inner.start(*self.finish(state)), *inputs)

    def _is_sound(self, state: State) -> Value:
        map, type = self._map(state), self.state_type.part

        def is_within(ratio: float, size: Value) -> Value:
            return map.magnitude <= fma(size, ratio, _NEGLIGIBLE[type])

        size = self._size(map.term)
        holds = is_within(_MOST_CANCELLED[type], size) & (map.magnitude < inf) & (size < inf)
        (parts,) = self.finish(state)
        for part in parts if len(parts) == 2 else ():
            holds = holds & (part.equals(0) | is_within(_ALL_CANCELLED[type], abs(part)))
        return holds | (is_negative(map.magnitude) & (not self.inner.absorbs))

    def _size(self, term: Wide) -> Value:
        return numbers.size(self.narrowed(true_size(term)))

    def _checked(self, state: State) -> State:
        """From one of `inner`."""
        gate, term, _ = self.inner.affine(state)
        size, is_nan = self._size(term), functools.reduce(operator.and_, map(isnan, term.high))
        return self._state_of(gate, term, self._signed(size, where(is_nan, size.like(-1), 0)))

    def _signed(self, size: Value, *models: Value) -> Value:
        """Negative if any of the models is. Where 0 absorbs a NaN, nothing is certain after one."""
        size = without_sign(size)
        for model in () if self.inner.absorbs else models:
            size = with_sign_of(model, size)
        return size

    def _state_of(self, gate: Scaled, term: Wide, magnitude: Value) -> State:
        exponent = (gate.exponent,) if gate.mantissa.low else ()
        return nodes_in(_Map(gate.mantissa, exponent, term, magnitude))

    def _map(self, state: State) -> _Map:
        gate, term = Wide.one(self.inner.gate_type), Wide.one(self.state_type)
        return with_nodes(_Map(gate, gate.low[:1], term, term.high[0]), state)
