"""Steps whose results are integers or bools. They have no derivative, but can be batched."""

from __future__ import annotations

from dataclasses import dataclass

from scanforge._derivatives.rule import Arrays, Calculus, Discrete
from scanforge._dtypes import DType
from scanforge._engine import elementwise, marks
from scanforge._engine.arrays import Library
from scanforge._operators.elementwise import Function


@dataclass(frozen=True)
class Elementwise(Discrete):
    function: Function
    result: DType

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (elementwise.apply(self.function, self.result, list(map(library.argument, inputs))),)

    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(self, *ops.aligned(inputs))


@dataclass(frozen=True)
class IdMarks(Discrete):
    axis: int

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return (marks.from_ids(inputs[0], library.describe(inputs[0], "segments"), self.axis),)

    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(IdMarks(self.axis + 1), *inputs)
