"""Real or complex numbers with about twice the digits of a scan's state type.

A constant gate's powers, and the total of periodic terms, round the same way in every block of a
parallel scan, so those errors add up where a loop's would cancel. With twice the digits they stay
below the result's last bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._dtypes import COMPLEX128, FLOAT32, FLOAT64, DType
from scanforge._expr import numbers
from scanforge._expr.graph import Value, is_constant, rarely
from scanforge._expr.numbers import Number
from scanforge._expr.pairs import Pair


class Wide(NamedTuple):
    """In float64. `low` is empty where this stands for a single-precision number."""

    high: Number
    low: Number = ()

    @classmethod
    def of(cls, number: Number) -> Wide:
        if number[0].type is FLOAT64:
            return cls.of_pairs([Pair.of(part) for part in number])
        return cls(tuple(part.cast(FLOAT64) for part in number))

    @classmethod
    def one(cls, dtype: DType) -> Wide:
        one = numbers.constant(1, COMPLEX128 if dtype.kind == "complex" else FLOAT64)
        return cls.of(one) if dtype.part is FLOAT64 else cls(one)

    @classmethod
    def of_pairs(cls, pairs: Sequence[Pair]) -> Wide:
        return cls(tuple(pair.high for pair in pairs), tuple(pair.low for pair in pairs))

    @property
    def pairs(self) -> list[Pair]:
        return list(map(Pair, self.high, self.low))

    def times(self, other: Wide) -> Wide:
        if not self.low:
            return Wide(numbers.multiply(self.high, other.high))
        if len(self.high) == 1:
            return Wide.of_pairs([self.pairs[0].times(part) for part in other.pairs])
        (a, b), (c, d) = self.pairs, other.pairs
        return Wide.of_pairs([a.times(c).plus(b.times(d).negated()), a.times(d).plus(b.times(c))])

    def shifted(self, power_of_two: Value) -> Wide:
        low = (part if is_constant(part, 0) else part * power_of_two for part in self.low)
        return Wide(numbers.multiply((power_of_two,), self.high), tuple(low))

    def rounded(self) -> Number:
        """To float64."""
        return tuple(pair.rounded() for pair in self.pairs) if self.low else self.high

    def snapped(self) -> Wide:
        """A part that is a number of the state type, but for its last 12 bits, becomes that."""
        if self.low:
            return Wide.of_pairs([pair.snapped() for pair in self.pairs])
        return Wide(tuple(map(_snapped, self.high)))

    def multiply_add(self, x: Wide, y: Wide) -> Wide:
        """self * x + y."""
        if not self.low:
            return Wide(numbers.multiply_add(self.high, x.high, y.high))
        return Wide.of_pairs(list(map(Pair.plus, self.times(x).pairs, y.pairs)))


def _snapped(x: Value) -> Value:
    nearest = x.cast(FLOAT32).cast(FLOAT64)
    return rarely(x.differs(nearest) & (abs(x - nearest) < 2.0**-40 * abs(x)), nearest, x)
