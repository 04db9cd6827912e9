"""The rules that turn ids and offsets into marks. They have no derivative, but can be batched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from scanforge._derivatives.rule import ArrayOps, Arrays, Discrete, Frame, Shapes
from scanforge._engine import marks
from scanforge._engine.arrays import Array, Library

SAME_OFFSETS = "offsets must be the same for a whole batch; pass segments, whose ids may differ"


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
