"""Numbers of about 100 bits, as the sum of two float64s.

The high part is what plain arithmetic gives, and the low part collects its rounding errors. So
infinities and signed zeros behave as they do in float64; beside an infinity the low part is NaN.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

from scanforge._dtypes import FLOAT64
from scanforge._expr.exact import product_error
from scanforge._expr.graph import Value, const, fma, is_constant, rarely, where

if TYPE_CHECKING:
    from fractions import Fraction


class Pair(NamedTuple):
    high: Value
    low: Value

    @classmethod
    def of(cls, x: Value) -> Pair:
        return cls(x, x.like(0))

    @classmethod
    def constant(cls, number: Fraction) -> Pair:
        high = float(number)
        return cls(const(high, FLOAT64), const(float(number - number.from_float(high)), FLOAT64))

    def negated(self) -> Pair:
        return Pair(-self.high, -self.low)

    def plus(self, other: Pair) -> Pair:
        total = self.high + other.high
        share = total - self.high
        error = (self.high - (total - share)) + (other.high - share)
        lows = [x.low for x in (other, self) if not is_constant(x.low, 0)]
        return Pair(total, functools.reduce(Value.__add__, lows, error))

    def times(self, other: Pair) -> Pair:
        product = self.high * other.high
        low, whole = product_error(self.high, other.high, product), other.high
        if not is_constant(other.low, 0):
            low, whole = fma(self.high, other.low, low), other.high + other.low
        return Pair(product, low if is_constant(self.low, 0) else fma(self.low, whole, low))

    def balanced(self) -> Pair:
        """The same finite number, with its nearest float64 as the high part."""
        return Pair.of(self.high).plus(Pair.of(self.low))

    def snapped(self) -> Pair:
        """A float64, if it is one but for its last 12 bits."""
        nearest, rest = self.balanced()
        is_near = self.low.differs(0) & (abs(rest) < 2.0**-93 * abs(nearest))
        return Pair(rarely(is_near, nearest, self.high), rarely(is_near, 0, self.low))

    def rounded(self) -> Value:
        if is_constant(self.low, 0):
            return self.high
        return where(abs(self.low) > 0, self.high + self.low, self.high)
