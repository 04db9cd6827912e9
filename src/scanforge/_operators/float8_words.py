"""Functions of four float8 values in one word, for hardware with no arithmetic on bytes.

A condition is the top bit of each byte, and its other bits mean nothing. No sum here carries into
the next byte.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._dtypes import UINT8, UINT32, DType
from scanforge._expr.graph import Value, scalar
from scanforge._expr.program import Element, MapProgram, Operands, Storage

_EACH = 0x01010101
_SIGNS, _MAGNITUDES = 0x80 * _EACH, 0x7F * _EACH


@dataclass(frozen=True)
class FourSteps(MapProgram):
    """`nextafter`."""

    dtype: DType
    # For x and for toward.
    by_value: tuple[bool, ...]

    @property
    def operands(self) -> Operands:
        word, scalars = (Storage(UINT32),), sum(self.by_value)
        return Operands(word * (2 - scalars), word, scalars=scalars)

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        arrays, words = iter(inputs), iter(range(2))
        x, toward = (
            (scalar(next(words), UINT32) & 0xFF) * _EACH if by_value else next(arrays)[0]
            for by_value in self.by_value
        )
        format, differences = self.dtype.format, x ^ toward
        is_farther = (toward & _MAGNITUDES) + (~x & _MAGNITUDES)
        grows = is_farther & ~differences | ~_exceeds(x, 0)
        start = _select(_exceeds(x, 0), x, toward & _SIGNS)
        moved = start + ((grows & _SIGNS) >> 6) - _EACH
        if not format.has_negative_zero:
            moved = moved & (_exceeds(moved, 0) | _MAGNITUDES)
        moves = (differences | _exceeds(differences, 0)) & _exceeds(x | toward, 0)
        is_nan = _is_nan(x, self.dtype) | _is_nan(toward, self.dtype)
        return [(_select(is_nan, x.like(format.nan * _EACH), _select(moves, moved, toward)),)]


@dataclass(frozen=True)
class FourFinite(MapProgram):
    """`all_finite`."""

    dtype: DType

    @property
    def operands(self) -> Operands:
        return Operands((Storage(UINT32),), (Storage(UINT8),))

    @property
    def reduces(self) -> bool:
        return True

    def apply(self, inputs: Sequence[Element]) -> Sequence[Element]:
        ((word,),), format = inputs, self.dtype.format
        special = (
            _exceeds(word, format.largest_finite) if format.has_inf else _is_nan(word, self.dtype)
        )
        return [((special & _SIGNS).equals(0).cast(UINT8),)]


def _is_nan(word: Value, dtype: DType) -> Value:
    format = dtype.format
    if not format.has_negative_zero:
        return word & ~_exceeds(word, 0)
    return _exceeds(word, format.largest_finite + format.has_inf)


def _exceeds(word: Value, magnitude: int) -> Value:
    return (word & _MAGNITUDES) + (0x7F - magnitude) * _EACH


def _select(condition: Value, if_true: Value, if_false: Value) -> Value:
    mask = (condition >> 7 & _EACH) * 0xFF
    return if_true & mask | if_false & ~mask
