"""Elementwise functions, and the program that gives any of them its operands."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from scanforge._dtypes import DType
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.program import Element, MapProgram, Operands, ScanProgram

Input = tuple[Encoding, Element]


@dataclass(frozen=True)
class Function(ABC):
    """A function of arguments that are cast to `dtype`."""

    dtype: DType
    reduces: ClassVar[bool] = False

    @abstractmethod
    def apply(self, output: Encoding, *inputs: Input) -> Element: ...

    def fourfold(self, sources: Sequence[Source], output: Encoding) -> MapProgram | None:
        """See `MapProgram.fourfold`."""
        return None


class Cast(Function):
    def apply(self, output: Encoding, *inputs: Input) -> Element:
        ((encoding, element),) = inputs
        if encoding.dtype is self.dtype:  # through the bits, which keeps a NaN's
            return output.write_bits(encoding.read_bits(element))
        return output.write(encoding.read(element, self.dtype))


@dataclass(frozen=True)
class Map(MapProgram):
    function: Function
    sources: tuple[Source, ...]
    output: Encoding

    @property
    def operands(self) -> Operands:
        return Operands(
            inputs=tuple(storage for source in self.sources for storage in source.arrays),
            outputs=(self.output.storage,),
            scalars=sum(source.scalars for source in self.sources),
        )

    @property
    def reduces(self) -> bool:
        return self.function.reduces

    @property
    def fourfold(self) -> MapProgram | None:
        return self.function.fourfold(self.sources, self.output)

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        elements, scalars = iter(inputs), itertools.count()
        taken = [(source.encoding, source.take(elements, scalars)) for source in self.sources]
        return (self.function.apply(self.output, *taken),)


@dataclass(frozen=True)
class EmptyLines(MapProgram):
    """The line outputs of a scan along an axis of length 0."""

    scan: ScanProgram

    @property
    def operands(self) -> Operands:
        operands = self.scan.operands
        return Operands(operands.line_inputs, operands.line_outputs, scalars=operands.scalars)

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        return self.scan.end(self.scan.start(inputs), inputs)
