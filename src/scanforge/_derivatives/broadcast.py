"""A broadcast and its transpose. With our own sum, because a library's rounds by its threads."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from scanforge._derivatives.rule import ArrayOps, Arrays, Frame, Rule, Shapes
from scanforge._dtypes import DType, at_least_float32
from scanforge._engine import elementwise
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape, padded, resized
from scanforge._operators.cumsum import Sum
from scanforge._operators.elementwise import Cast


def broadcast_to(ops: ArrayOps, array: Array, shape: Shape) -> Array:
    """A view, unless it may be differentiated: then a copy whose gradient is `sum_to`."""
    if tuple(array.shape) == shape or not ops.records(array):
        return ops.broadcast(array, shape)
    return ops.apply(_Repeat(tuple(array.shape), shape, ops.type_of(array)), array)[0]


def sum_to(ops: ArrayOps, array: Array, shape: Shape, dtype: DType) -> Array:
    """`array` summed over the dimensions that `shape` lacks, at least as finely as `dtype`."""
    wanted, wide = padded(shape, len(array.shape)), Sum(dtype).state_type
    for axis in reversed(range(len(wanted))):
        if wanted[axis] != array.shape[axis]:
            (array,) = ops.apply(_Total(tuple(array.shape), axis, wide), array)
    return array if tuple(array.shape) == shape else ops.reshape(array, shape)


@dataclass(frozen=True)
class _Repeat(Rule):
    source: Shape
    shape: Shape
    dtype: DType

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        spec = library.describe(inputs[0], "array")
        copy = library.allocator(self.shape, range(len(self.shape)), self.dtype, spec.device)()
        target = library.describe(copy, "array")
        elementwise.apply_into(copy, target, Cast(self.dtype), [(inputs[0], spec)])
        return (copy,)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        wide = at_least_float32(self.dtype)
        return (sum_to(ops, ops.cast(cotangents[0], wide), self.source, wide),)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return (broadcast_to(ops, tangents[0], self.shape),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        (array,) = ops.aligned(inputs, len(self.shape))
        return ops.apply(_Repeat(tuple(array.shape), (size, *self.shape), self.dtype), array)

    def is_linear(self, inputs: Collection[int]) -> bool:
        return True

    def frame(self, shapes: Shapes) -> Frame:
        return Frame(self.shape)

    def within(self, shape: Shape) -> Rule:
        return replace(self, shape=shape)


@dataclass(frozen=True)
class _Total(Rule):
    shape: Shape
    axis: int
    dtype: DType

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        operator = Sum(self.dtype)
        request = ScanRequest(operator, self.shape, self.axis, False, False, (), (self.dtype,))
        return engine.scan(request, [library.argument(inputs[0])])

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        kept = ops.reshape(cotangents[0], resized(self.shape, self.axis, 1))
        return (broadcast_to(ops, kept, self.shape),)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return ops.apply(self, *tangents)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(_Total((size, *self.shape), self.axis + 1, self.dtype), *inputs)

    def is_linear(self, inputs: Collection[int]) -> bool:
        return True

    def frame(self, shapes: Shapes) -> Frame:
        return Frame(self.shape, self.axis, adds_up=True)

    def within(self, shape: Shape) -> Rule:
        return replace(self, shape=shape)
