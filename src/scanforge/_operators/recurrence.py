"""The first-order linear recurrence, and its transpose."""

from __future__ import annotations

from dataclasses import dataclass

from scanforge._dtypes import DType
from scanforge._expr import numbers
from scanforge._expr.graph import Value
from scanforge._expr.numbers import Number
from scanforge._expr.program import Element, State
from scanforge._expr.scaled import Scaled
from scanforge._operators.cumprod import ScaledOperator
from scanforge._operators.elementwise import Function, Input
from scanforge._operators.encoding import Encoding


@dataclass(frozen=True)
class Recurrence(ScaledOperator):
    """The state (*gate, *term) stands for the map h -> gate * h + term."""

    gate_type: DType
    log_gates: bool = False
    # Whether 0 times inf or NaN is 0, as derivatives need for outputs that nothing uses.
    absorbs: bool = False

    @property
    def input_types(self) -> tuple[DType, ...]:
        return self.gate_type, self.dtype

    def gate(self, given: Number) -> Number:
        return numbers.exponential(given) if self.log_gates else given

    def identity(self) -> State:
        zero = numbers.constant(0, self.state_type)
        return self.start(tuple(part.like(-0.0) for part in zero))

    def start(self, *initial: Number) -> State:
        return Scaled.of(numbers.constant(1, self.gate_type)).parts + initial[0]

    def lift(self, *inputs: Number) -> State:
        return Scaled.of(self.gate(inputs[0])).parts + inputs[1]

    def combine(self, earlier: State, later: State) -> State:
        (first_gate, h), (gate, term) = self._split(earlier), self._split(later)
        result = gate.multiply_add(h, term)
        if self.absorbs:
            result = numbers.choose(_either_is_zero(gate.mantissa, h), term, result)
        return first_gate.times(gate).parts + result

    def finish(self, state: State) -> tuple[Number, ...]:
        return (self._split(state)[1],)

    def _split(self, state: State) -> tuple[Scaled, Number]:
        size = 3 if self.gate_type.kind == "complex" else 2
        return self.product(state[:size]), state[size:]


@dataclass(frozen=True)
class Adjoint(Recurrence):
    """The derivative in reverse mode. It runs against the scan's direction, as an exclusive scan.

    Its inputs are (h, *the scan's inputs, g), where h is the state before each gate, and its
    results are the gradients of the scan's inputs. Without `scan_inputs` they are (gates, g) and
    the terms' gradient. Its initial values are the scan's own and the final value's cotangent.
    """

    scan_inputs: tuple[DType, ...] = ()
    scan_is_exclusive: bool = False

    @property
    def input_types(self) -> tuple[DType, ...]:
        gates = (self.state_type, *self.scan_inputs) if self.scan_inputs else (self.gate_type,)
        return (*gates, self.state_type)

    @property
    def initial_types(self) -> tuple[DType, ...]:
        return self.state_type, self.state_type

    def start(self, *initial: Number) -> State:
        return super().start(initial[-1])

    def lift(self, *inputs: Number) -> State:
        gate, g = self.gate(inputs[bool(self.scan_inputs)]), inputs[-1]
        return Scaled.of(gate).parts + (g if self.scan_is_exclusive else _times(gate, g))

    def emit(self, state: State, *inputs: Number) -> tuple[Number, ...]:
        (passed,) = self.finish(state)
        for_term = passed if self.scan_is_exclusive else numbers.add(passed, inputs[-1])
        if not self.scan_inputs:
            return (for_term,)
        h, gate = inputs[:2]
        slope = _times(self.gate(gate), h) if self.log_gates else h
        return _times(slope, for_term)[: len(gate)], for_term


def _either_is_zero(a: Number, b: Number) -> Value:
    return numbers.is_zero(a) | numbers.is_zero(b)


def _times(a: Number, b: Number) -> Number:
    return numbers.zero_where(_either_is_zero(a, b), numbers.multiply(a, b))


class Exponential(Function):
    def apply(self, output: Encoding, *inputs: Input) -> Element:
        ((encoding, element),) = inputs
        return output.write(numbers.exponential(encoding.read(element, self.dtype)))


class AbsorbingProduct(Function):
    """A product in which a zero also clears an inf or a NaN. A real factor stays real."""

    def apply(self, output: Encoding, *inputs: Input) -> Element:
        (first, a), (second, b) = sorted(inputs, key=lambda x: x[0].dtype.kind == "complex")
        first_type = self.dtype if first.dtype.kind == "complex" else self.dtype.part
        return output.write(_times(first.read(a, first_type), second.read(b, self.dtype)))
