"""The rules of the IEEE functions. Only nextafter has a slope: 1 in `x`, and 0 in `toward`."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

from scanforge._derivatives.broadcast import broadcast_to, sum_to
from scanforge._derivatives.rule import ArrayOps, Arrays, Discrete, Frame, Fused, Map, Rule, Shapes
from scanforge._dtypes import BOOL, DType, at_least_float32
from scanforge._engine import elementwise
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._layout import Shape
from scanforge._operators.ieee import AllFinite, IsFinite, NextAfter


class Elementwise(Map, Discrete):
    def takes_array(self, place: int) -> bool:
        return True


@dataclass(frozen=True)
class AllFiniteRule(Fused):
    def run(self, library: Library, inputs: Arrays) -> Arrays:
        arrays = [(array, library.describe(array, "array")) for array in inputs]
        return (elementwise.holds_everywhere(AllFinite, arrays, library, arrays[0][1].device),)

    def spelled_out(self, ops: ArrayOps, inputs: Arrays) -> Arrays:
        return (functools.reduce(operator.and_, (_finite(ops, x).all() for x in inputs)),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        each = (_finite(ops, x).all(tuple(range(1, len(x.shape)))) for x in inputs)
        return (functools.reduce(operator.and_, each),)


def _finite(ops: ArrayOps, array: Array) -> Array:
    return ops.apply(Elementwise(IsFinite(ops.type_of(array)), BOOL), array)[0]


@dataclass(frozen=True)
class NextAfterRule(Rule):
    """From (x, toward) and perhaps the steps. The shapes are those of x, toward and the result."""

    dtype: DType
    shapes: tuple[Shape, Shape, Shape]

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        arguments = [library.argument(value) for value in inputs]
        return (elementwise.apply(NextAfter(self.dtype), self.dtype, arguments),)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        (g,) = cotangents
        if self.shapes[0] != self.shapes[2]:
            wide = at_least_float32(self.dtype)
            g = sum_to(ops, ops.cast(g, wide), self.shapes[0], wide)
        return (g, ops.zeros(self.shapes[1], self.dtype, g), None)[: len(inputs)]

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        dx, dtoward = tangents[:2]
        if dx is None:
            return (ops.zeros(self.shapes[2], self.dtype, dtoward),)
        return (broadcast_to(ops, dx, self.shapes[2]),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        inputs = ops.aligned(inputs)
        x, toward = (() if isinstance(a, Scalar) else tuple(a.shape) for a in inputs[:2])
        return ops.apply(NextAfterRule(self.dtype, (x, toward, (size, *self.shapes[2]))), *inputs)

    def takes_array(self, place: int) -> bool:
        return place < 2

    def frame(self, shapes: Shapes) -> Frame:
        return Frame.elementwise(shapes)
