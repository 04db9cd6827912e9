"""Functions of four minifloats in one word, for hardware with no arithmetic on bytes.

A condition is the top bit of each byte, and its other bits mean nothing. No sum here carries into
the next byte.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from scanforge._dtypes import UINT8, UINT32, DType, FloatFormat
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
        format = self.dtype.format
        if format.nan is None:
            x, toward = (_with_sign_on_top(word, format) for word in (x, toward))
            moved = _signed_step(x, toward, format)
            return [(moved & _MAGNITUDES | (moved & _SIGNS) >> 8 - format.bits,)]
        moved = _signed_step(x, toward, format) if format.is_signed else _unsigned_step(x, toward)
        is_nan = _is_nan(x, format) | _is_nan(toward, format)
        return [(_select(is_nan, x.like(format.nan * _EACH), moved),)]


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
        special = _exceeds(word, format.largest_finite) if format.has_inf else _is_nan(word, format)
        return [((special & _SIGNS).equals(0).cast(UINT8),)]


def _signed_step(x: Value, toward: Value, format: FloatFormat) -> Value:
    differences = x ^ toward
    grows = _is_farther(toward, x) & ~differences | ~_exceeds(x, 0)
    start = _select(_exceeds(x, 0), x, toward & _SIGNS)
    moved = start + ((grows & _SIGNS) >> 6) - _EACH
    if not format.has_negative_zero:
        moved = moved & (_exceeds(moved, 0) | _MAGNITUDES)
    moves = (differences | _exceeds(differences, 0)) & _exceeds(x | toward, 0)
    return _select(moves, moved, toward)


def _unsigned_step(x: Value, toward: Value) -> Value:
    def one_if_above(a: Value, b: Value) -> Value:
        return (a & ~b | _is_farther(a, b) & ~(a ^ b)) >> 7 & _EACH

    return x + one_if_above(toward, x) - one_if_above(x, toward)


def _with_sign_on_top(word: Value, format: FloatFormat) -> Value:
    """Any bit above the magnitude counts as the sign, as in `float_bits.canonical`."""
    is_negative = word | _exceeds(word, format.sign_bit - 1)
    return word & (format.sign_bit - 1) * _EACH | is_negative & _SIGNS


def _is_farther(a: Value, b: Value) -> Value:
    """Whether the low seven bits of `a` exceed those of `b`."""
    return (a & _MAGNITUDES) + (~b & _MAGNITUDES)


def _is_nan(word: Value, format: FloatFormat) -> Value:
    if format.nan is None:
        return word.like(0)
    if not format.is_signed:
        return word & _exceeds(word, format.largest_finite & 0x7F)
    if not format.has_negative_zero:
        return word & ~_exceeds(word, 0)
    return _exceeds(word, format.largest_finite + format.has_inf)


def _exceeds(word: Value, magnitude: int) -> Value:
    return (word & _MAGNITUDES) + (0x7F - magnitude) * _EACH


def _select(condition: Value, if_true: Value, if_false: Value) -> Value:
    mask = (condition >> 7 & _EACH) * 0xFF
    return if_true & mask | if_false & ~mask
