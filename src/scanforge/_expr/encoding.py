"""How an array's stored bits stand for numbers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from scanforge._dtypes import BOOL, UINT8, DType
from scanforge._expr import float_bits
from scanforge._expr.conversions import convert, from_bits, swap_bytes, to_bits
from scanforge._expr.graph import Value, scalar
from scanforge._expr.numbers import Number
from scanforge._expr.program import Element, Storage


class Encoding(NamedTuple):
    """An element type, and what a view has left undone to it."""

    dtype: DType
    swapped: bool = False
    conjugated: bool = False
    negated: bool = False

    @property
    def storage(self) -> Storage:
        part = self.dtype.part
        as_bits = self.swapped or part is BOOL or (part.kind == "float" and part.bits < 32)
        return Storage(part.unsigned if as_bits else part, self.dtype.bits // part.bits)

    def read_bits(self, element: Element) -> Number:
        """The bits of each part's true value."""
        bits = tuple(part.bitcast(part.type.unsigned) for part in element)
        if self.dtype.is_minifloat and self.dtype.format.bits < 8:
            bits = (float_bits.canonical(bits[0], self.dtype),)
        return self._apply_signs(tuple(map(swap_bytes, bits)) if self.swapped else bits)

    def write_bits(self, bits: Number) -> Element:
        bits = self._apply_signs(bits)
        bits = tuple(map(swap_bytes, bits)) if self.swapped else bits
        return tuple(part.bitcast(self.storage.type) for part in bits)

    def read(self, element: Element, target: DType) -> Number:
        """The element, cast to `target`."""
        part, bits = self.dtype.part, self.read_bits(element)
        if part is BOOL:
            number: Number = (bits[0].differs(0),)
        elif part.is_integer:
            number = (bits[0].bitcast(part),)
        else:
            number = tuple(from_bits(one, part) for one in bits)
        return convert(number, self.dtype, target)

    def write(self, number: Number) -> Element:
        """A number of this encoding's kind, rounded to its type."""
        part = self.dtype.part
        if part is BOOL:
            return (number[0].cast(UINT8),)
        if part.is_integer:
            return self.write_bits((number[0].cast(part).bitcast(part.unsigned),))
        return self.write_bits(tuple(to_bits(one, part) for one in number))

    def _apply_signs(self, bits: Number) -> Number:
        def negative(part: Value) -> Value:
            return part ^ 1 << part.type.bits - 1 if self.dtype.is_inexact else -part

        flips = (self.negated, self.negated != self.conjugated)
        return tuple(negative(x) if flip else x for x, flip in zip(bits, flips, strict=False))


class Source(NamedTuple):
    """An input that is either an array or a Python scalar, passed by value."""

    encoding: Encoding
    by_value: bool = False

    @property
    def arrays(self) -> tuple[Storage, ...]:
        return () if self.by_value else (self.encoding.storage,)

    @property
    def scalars(self) -> int:
        return self.encoding.storage.parts if self.by_value else 0

    def take(self, elements: Iterator[Element], scalars: Iterator[int]) -> Element:
        """This source's element: the next array's, or made from the next scalar words."""
        if not self.by_value:
            return next(elements)
        type, parts = self.encoding.storage
        return tuple(scalar(next(scalars), type) for _ in range(parts))
