"""Steps whose results are integers or bools. They have no derivative, but can be batched."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

from scanforge._derivatives.rule import ArrayOps, Arrays, Discrete, Frame, Fused, Map, Shapes
from scanforge._dtypes import BOOL
from scanforge._engine import elementwise, marks
from scanforge._engine.arrays import Array, Library
from scanforge._operators.ieee import AllFinite, IsFinite

SAME_OFFSETS = "offsets must be the same for a whole batch; pass segments, whose ids may differ"


class Elementwise(Map, Discrete):
    def takes_array(self, place: int) -> bool:
        return True


@dataclass(frozen=True)
class IdMarks(Discrete):
    axis: int

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (marks.from_ids(inputs[0], library.describe(inputs[0], "segments"), self.axis),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(IdMarks(self.axis + 1), *inputs)

    def frame(self, shapes: Shapes) -> Frame:
        return Frame.elementwise(shapes)._replace(axis=self.axis)


@dataclass(frozen=True)
class OfOffsets(Discrete):
    """One of the engine's functions of offsets, their spec and the length of the axis."""

    function: Callable[..., Array]
    length: int
    options: tuple[tuple[str, int], ...]

    def __repr__(self) -> str:
        """The same in every process, which that of a function is not."""
        return f"OfOffsets({self.function.__name__}, {self.length}, {self.options})"

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        spec = library.describe(inputs[0], "offsets")
        return (self.function(inputs[0], spec, self.length, **dict(self.options)),)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        raise ValueError(SAME_OFFSETS)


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
