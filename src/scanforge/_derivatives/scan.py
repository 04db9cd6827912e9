"""The part of a scan's derivatives that all operators share: flattening and the options."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from scanforge._derivatives.rule import Arrays, Calculus, Rule
from scanforge._dtypes import DType
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape, with_item, without_item
from scanforge._operators.cumsum import Sum


class Extended(NamedTuple):
    """Lines with one more value each: inputs and `initial`, or outputs and the final value."""

    values: Array
    extra: Array


@dataclass(frozen=True)
class ScanRule(Rule):
    """A public scan, from (x, initial) to its values and perhaps its final value."""

    request: ScanRequest
    shape: Shape
    # None unless `initial` is an array.
    initial_shape: Shape | None

    @abstractmethod
    def push(self, ops: Calculus, core: ScanRequest, at: Extended, tangent: Extended) -> Extended:
        """The Jacobian of `core` times `tangent`."""

    @abstractmethod
    def pull(self, ops: Calculus, core: ScanRequest, at: Extended, cotangent: Extended) -> Extended:
        """Its transpose times `cotangent`. The extra value is needed for an `initial` array."""

    @property
    def _core(self) -> ScanRequest:
        """The same scan along an axis. With `include_initial`, the last value is the final one."""
        request = self.request
        exclusive = request.exclusive or request.include_initial
        return request._replace(axis=request.axis or 0, exclusive=exclusive, include_initial=False)

    @property
    def _core_shape(self) -> Shape:
        return (math.prod(self.shape),) if self.request.axis is None else self.shape

    @property
    def _line_shape(self) -> Shape:
        return without_item(self._core_shape, self.request.axis or 0)

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        x, initial = inputs
        starts = [] if initial is None else [library.argument(initial)]
        return engine.scan(self.request, [(x, library.describe(x, "x"))], starts)

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        values, final = (*cotangents, None)[:2]
        if values is None:
            values = ops.zeros(self._core_shape, self.request.operator.dtype, final)
        elif self.request.include_initial:
            before = (slice(None),) * (self.request.axis or 0)
            end, rest = (0, slice(1, None)) if self.request.reverse else (-1, slice(None, -1))
            values, last = values[(*before, rest)], values[(*before, end)]
            final = last if final is None else final + last
        cotangent = Extended(values.reshape(self._core_shape), final)
        x, initial = self.pull(ops, self._core, self._point(ops, inputs), cotangent)
        if self.initial_shape is None:
            return x.reshape(self.shape), None
        return x.reshape(self.shape), sum_to(ops, initial, self.initial_shape, self._state_type)

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        x, initial = tangents
        dtype, axis = self.request.operator.dtype, self.request.axis or 0
        if x is None:
            x = ops.zeros(self._core_shape, dtype, initial)
        if initial is not None:
            initial = ops.broadcast(initial, self._line_shape)
        tangent = Extended(x.reshape(self._core_shape), initial)
        values, final = self.push(ops, self._core, self._point(ops, inputs), tangent)
        if self.request.include_initial:
            last = ops.cast(final, dtype).reshape(with_item(self._line_shape, axis, 1))
            values = ops.concatenate(
                [last, values] if self.request.reverse else [values, last], axis
            )
        return (values, final)[: 1 + len(self.request.finals)]

    @property
    def _state_type(self) -> DType:
        return self.request.operator.state_type

    def _point(self, ops: Calculus, inputs: Arrays) -> Extended:
        if not self.needs_inputs:
            return Extended(None, None)
        x, initial = inputs
        if self.initial_shape is not None:
            initial = ops.broadcast(initial, self._line_shape)
        return Extended(x.reshape(self._core_shape), initial)


class SumRule(ScanRule):
    """A running sum is linear, and its transpose is the running sum from the other end."""

    def push(self, ops: Calculus, core: ScanRequest, at: Extended, tangent: Extended) -> Extended:
        return _sum(ops, core._replace(finals=(self._state_type,)), tangent)

    def pull(self, ops: Calculus, core: ScanRequest, at: Extended, cotangent: Extended) -> Extended:
        finals = () if self.initial_shape is None else (self._state_type,)
        return _sum(ops, core._replace(reverse=not core.reverse, finals=finals), cotangent)


def _sum(ops: Calculus, request: ScanRequest, terms: Extended) -> Extended:
    x, initial = terms
    rule = SumRule(request, tuple(x.shape), None if initial is None else tuple(initial.shape))
    return Extended(*(*ops.apply(rule, x, initial), None)[:2])


def sum_to(ops: Calculus, array: Array, shape: Shape, dtype: DType) -> Array:
    """Undo a broadcast. With our own sum, because a library's rounds by its thread count."""
    padded = (1,) * (len(array.shape) - len(shape)) + shape
    operator = Sum(dtype)
    for axis in reversed(range(len(padded))):
        if padded[axis] != array.shape[axis]:
            request = ScanRequest(operator, axis, False, False, (dtype,), (operator.state_type,))
            array = _sum(ops, request, Extended(array, None)).extra
    return array.reshape(shape)
