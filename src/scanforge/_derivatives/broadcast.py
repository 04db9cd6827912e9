"""The derivative of a broadcast. With our own sum, because a library's rounds by its threads."""

from __future__ import annotations

from dataclasses import dataclass

from scanforge._derivatives.rule import Arrays, Calculus, Rule
from scanforge._dtypes import DType
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape, padded, resized
from scanforge._operators.cumsum import Sum


def sum_to(ops: Calculus, array: Array, shape: Shape, dtype: DType) -> Array:
    """`array` summed over the dimensions that `shape` lacks, at least as finely as `dtype`."""
    wanted, wide = padded(shape, len(array.shape)), Sum(dtype).state_type
    for axis in reversed(range(len(wanted))):
        if wanted[axis] != array.shape[axis]:
            (array,) = ops.apply(_Total(tuple(array.shape), axis, wide), array)
    return array if tuple(array.shape) == shape else ops.reshape(array, shape)


@dataclass(frozen=True)
class _Total(Rule):
    shape: Shape
    axis: int
    dtype: DType

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        operator = Sum(self.dtype)
        request = ScanRequest(operator, self.shape, self.axis, False, False, (), (self.dtype,))
        return engine.scan(request, [library.argument(inputs[0])])

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        kept = ops.reshape(cotangents[0], resized(self.shape, self.axis, 1))
        return (ops.broadcast(kept, self.shape),)

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return ops.apply(self, *tangents)
