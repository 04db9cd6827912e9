"""The IEEE functions. All work on integer bits, so no hardware can flush or trap."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from operator import or_

from scanforge._dtypes import BOOL, INT64, UINT64, DType
from scanforge._expr.conversions import on_bits, to_bits
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.float_bits import is_inf, is_nan, is_not_finite, magnitude
from scanforge._expr.graph import Value, const, where
from scanforge._expr.program import Element, MapProgram
from scanforge._operators.elementwise import Function, Input
from scanforge._operators.float8_words import FourFinite, FourSteps


class Predicate(Function):
    @abstractmethod
    def decide(self, parts: tuple[Value, ...]) -> Value: ...

    def apply(self, output: Encoding, *inputs: Input) -> Element:
        ((encoding, element),) = inputs
        # Integers have no part that could be special.
        parts = encoding.read_bits(element) if self.dtype.is_inexact else ()
        return output.write((self.decide(parts),))


def _any(conditions: list[Value]) -> Value:
    return reduce(or_, conditions) if conditions else const(False, BOOL)


class IsNan(Predicate):
    def decide(self, parts: tuple[Value, ...]) -> Value:
        return _any([is_nan(bits, self.dtype.part) for bits in parts])


class IsInf(Predicate):
    def decide(self, parts: tuple[Value, ...]) -> Value:
        return _any([is_inf(bits, self.dtype.part) for bits in parts])


class IsFinite(Predicate):
    def decide(self, parts: tuple[Value, ...]) -> Value:
        return ~_any([is_not_finite(bits, self.dtype.part) for bits in parts])


class AllFinite(IsFinite):
    reduces = True

    def fourfold(self, sources: Sequence[Source], output: Encoding) -> MapProgram | None:
        is_plain = self.dtype.is_minifloat and sources[0].encoding == Encoding(self.dtype)
        return FourFinite(self.dtype) if is_plain else None


class FloatPair(Function):
    """A function of two real floats."""

    def bits(self, argument: Input) -> Value:
        encoding, element = argument
        if encoding.dtype is self.dtype:
            return encoding.read_bits(element)[0]
        return to_bits(encoding.read(element, self.dtype)[0], self.dtype)

    def either_is_nan(self, a: Value, b: Value) -> Value:
        return is_nan(a, self.dtype) | is_nan(b, self.dtype)


def _rank(bits: Value, dtype: DType) -> Value:
    """The float's place on the number line, with both zeros at the sign bit's value."""
    zero = dtype.format.sign_bit
    return where(bits >= zero, zero - magnitude(bits, dtype), bits + zero) if zero else bits


def _distance(a: Value, b: Value) -> Value:
    return where(a < b, b - a, a - b)


class NextAfter(FloatPair):
    """One step, or as many as a third argument says."""

    def apply(self, output: Encoding, *inputs: Input) -> Element:
        x, toward, *steps = *map(self.bits, inputs[:2]), *(count for _, (count,) in inputs[2:])
        return output.write_bits((on_bits(self._moved, self.dtype.unsigned, x, toward, *steps),))

    def _moved(self, x: Value, toward: Value, steps: Value | None = None) -> Value:
        moved, arrived = self._step(x, toward) if steps is None else self._leap(x, toward, steps)
        format = self.dtype.format
        if format.nan == format.sign_bit:
            moved = where(moved.equals(format.sign_bit), 0, moved)
        result = where(arrived, toward, moved)
        if format.nan is not None:
            result = where(self.either_is_nan(x, toward), format.nan, result)
        return result if steps is None else where(steps.equals(0), x, result)

    def fourfold(self, sources: Sequence[Source], output: Encoding) -> MapProgram | None:
        encodings = {output, *(source.encoding for source in sources)}
        if self.dtype.is_minifloat and len(sources) == 2 and encodings == {Encoding(self.dtype)}:
            return FourSteps(self.dtype, tuple(source.by_value for source in sources))
        return None

    def _step(self, x: Value, toward: Value) -> tuple[Value, Value]:
        sign = self.dtype.format.sign_bit
        if not sign:
            return where(toward > x, x + 1, x - 1), x.equals(toward)
        # With x's sign taken out, a `toward` on the other side of zero has its sign bit set.
        relative = toward ^ (x & sign)
        grows = (relative > magnitude(x, self.dtype)) & (relative < sign)
        moved = where(
            magnitude(x, self.dtype).equals(0), toward & sign | 1, where(grows, x + 1, x - 1)
        )
        return moved, x.equals(toward) | magnitude(x | toward, self.dtype).equals(0)

    def _leap(self, x: Value, toward: Value, steps: Value) -> tuple[Value, Value]:
        zero = self.dtype.format.sign_bit
        here, there = _rank(x, self.dtype), _rank(toward, self.dtype)
        rank = where(here < there, here + steps, here - steps)
        # Stepping onto zero keeps the sign of x; only a further call would return `toward`.
        moved = where(rank > zero, rank - zero, where(rank < zero, zero - rank | zero, x & zero))
        return moved if zero else rank, steps > _distance(here, there)


class UlpDistance(FloatPair):
    def apply(self, output: Encoding, *inputs: Input) -> Element:
        largest = (1 << output.dtype.bits - 1) - 1

        def saturated(x: Value, y: Value) -> Value:
            steps = _distance(_rank(x, self.dtype), _rank(y, self.dtype)).cast(UINT64)
            return where(self.either_is_nan(x, y) | (steps > largest), largest, steps)

        return output.write((on_bits(saturated, UINT64, *map(self.bits, inputs)).bitcast(INT64),))
