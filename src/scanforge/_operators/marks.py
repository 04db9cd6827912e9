"""Marks: a byte for each element, which tells a scan in either direction where segments end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._dtypes import INT32, INT64, UINT8
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value, const, scalar, where
from scanforge._expr.program import Element, MapProgram, Operands, Storage
from scanforge._operators.elementwise import Function, Input

# The element has the lowest or the highest index of its segment. A stencil marks a line's ends so.
LOWEST, HIGHEST = 1, 2
# With either: its run lies outside unchecked offsets, and has no initial or final value.
STRAY = 4


class IdChanges(Function):
    """From the ids below, at and above a position, and marks to set in any case."""

    def apply(self, output: Encoding, *inputs: Input) -> Element:
        below, own, above, marks = (element[0] for _, element in inputs)
        for neighbour, mark in ((below, LOWEST), (above, HIGHEST)):
            marks = marks | where(own.differs(neighbour), marks.like(mark), 0)
        return (marks,)


@dataclass(frozen=True)
class OffsetMarks(MapProgram):
    """From two offsets and the length: marks what lies between them or, if `stray`, around them."""

    offsets: Encoding
    stray: bool

    @property
    def operands(self) -> Operands:
        return Operands((self.offsets.storage,) * 2, (Storage(UINT8),), scalars=1)

    @property
    def scatters(self) -> bool:
        return True

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        length = scalar(0, INT64)
        start, stop = (_within(self.offsets.read(offset, INT64)[0], length) for offset in inputs)
        runs = [(const(0, INT64), start), (stop, length)] if self.stray else [(start, stop)]
        return list(itertools.chain(*(self._ends(*run) for run in runs)))

    def _ends(self, start: Value, stop: Value) -> list[Element]:
        common = where((stop - start).equals(1), const(LOWEST | HIGHEST, UINT8), 0)
        return [
            (where(start < stop, index, -1), common | mark | STRAY * self.stray)
            for index, mark in ((start, LOWEST), (stop - 1, HIGHEST))
        ]


@dataclass(frozen=True)
class SegmentNumbers(MapProgram):
    """From two offsets, a count from 1 and the length: the int32 number at one end of a segment."""

    offsets: Encoding
    highest: bool

    @property
    def operands(self) -> Operands:
        inputs = self.offsets.storage, self.offsets.storage, Storage(INT32)
        return Operands(inputs, (Storage(UINT8),), scalars=1)

    @property
    def scatters(self) -> bool:
        return True

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        length, (*bounds, (count,)) = scalar(0, INT64), inputs
        start, stop = (_within(self.offsets.read(offset, INT64)[0], length) for offset in bounds)
        first = (stop - 1 if self.highest else start) * INT32.itemsize
        return [
            (where(start < stop, first + byte, -1), (count - 1 >> 8 * byte).cast(UINT8))
            for byte in range(INT32.itemsize)
        ]


@dataclass(frozen=True)
class SegmentEnd(Function):
    """An index of one end, from two offsets, the length, and what an empty segment gets."""

    highest: bool

    def apply(self, output: Encoding, *inputs: Input) -> Element:
        start, stop, length, other = (e.read(element, INT64)[0] for e, element in inputs)
        start, stop = _within(start, length), _within(stop, length)
        return (where(start < stop, stop - 1 if self.highest else start, other),)


def _within(offset: Value, length: Value) -> Value:
    return where(offset < 0, 0, where(offset < length, offset, length))
