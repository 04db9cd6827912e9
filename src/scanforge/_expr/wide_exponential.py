"""exp to more digits than its argument has, for a gate that is multiplied in millions of times."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from scanforge._dtypes import FLOAT32, FLOAT64, UINT64
from scanforge._expr import numbers
from scanforge._expr.elementary import cos_sin, horner, power_of_two
from scanforge._expr.graph import Value, fma, where
from scanforge._expr.numbers import Number
from scanforge._expr.pairs import Pair
from scanforge._expr.wide import Wide

_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_QUARTER_TURN = Fraction("1.5707963267948966192313216916397514420986")
_SHIFTER = 1.5 * 2.0**52
# Series, highest power first. Those of the cosine and of sin(r) / r are in r^2.
_EXP = [Fraction(1, math.factorial(n)) for n in range(14, -1, -1)]
_COS = [Fraction((-1) ** n, math.factorial(2 * n)) for n in range(9, -1, -1)]
_SIN = [Fraction((-1) ** n, math.factorial(2 * n + 1)) for n in range(8, -1, -1)]
# The last arguments whose exponentials round to neither 0 nor inf, by float width.
_LIMITS = {32: (-103.97207641601562, 88.72283172607422), 64: (-745.1332191019411, 709.782712893384)}


def exponential(z: Number) -> Wide:
    """To a small part of an ulp of z's type, in which it also becomes 0 or inf."""
    size = _single(z[0]) if z[0].type is FLOAT32 else _double(z[0])
    if len(z) == 1:
        return size
    # A phase that is not finite gives NaN, unless it has nothing to turn.
    return numbers.zero_where(z[0].equals(-math.inf), size.times(_phasor(z[1])))


def _single(x: Value) -> Wide:
    lowest, highest = _LIMITS[32]
    x = x.cast(FLOAT64)
    shifted = fma(x, 1 / math.log(2), _SHIFTER)
    r = fma(shifted - _SHIFTER, -math.log(2), x)
    near_one = fma(fma(horner(r, [*map(float, _EXP[-9:-2])]), r, 1), r, 1)
    result = near_one * power_of_two(shifted.bitcast(UINT64), FLOAT64)
    return Wide((where(x < lowest, 0, where(x > highest, math.inf, result)),))


def _double(x: Value) -> Wide:
    lowest, highest = _LIMITS[64]
    r, k = _reduce(x, _LN2)
    result = Wide.of_pairs([_series(r, _EXP).balanced()])
    # In two halves, since the power of two may overflow or be subnormal where the result is not.
    for half in (k >> 1, k - (k >> 1)):
        result = result.shifted(power_of_two(half, FLOAT64))
    high = where(x < lowest, 0, where(x > highest, math.inf, result.high[0]))
    return Wide((high,), numbers.zero_where((x < lowest) | (x > highest), result.low))


def _phasor(angle: Value) -> Wide:
    if angle.type is FLOAT32:
        return Wide(cos_sin(angle.cast(FLOAT64)))
    r, quarters = _reduce(angle, _QUARTER_TURN)
    # Where the angle's own spacing nears a radian, any phasor will do.
    is_lost = ~(abs(r.high) < 1)
    r = Pair(where(is_lost, angle * 0, r.high), where(is_lost, 0, r.low))
    square = r.times(r)
    cos, sin = _series(square, _COS).balanced(), r.times(_series(square, _SIN)).balanced()
    is_odd, is_opposite = (quarters & 1).differs(0), (quarters & 2).differs(0)

    def turned(x: Value, y: Value) -> Number:
        x, y = numbers.choose(is_odd, (-y, x), (x, y))
        return numbers.choose(is_opposite, (-x, -y), (x, y))

    return Wide(*map(turned, cos, sin))


def _reduce(x: Value, period: Fraction) -> tuple[Pair, Value]:
    """x = k * period + r. Returns r, and an integer whose low bits are those of k."""
    shifted = fma(x, float(1 / period), _SHIFTER)
    whole = Pair.constant(-period).times(Pair.of(shifted - _SHIFTER))
    # The high parts are so close that their difference is exact.
    return Pair(x + whole.high, whole.low).balanced(), shifted.bitcast(UINT64)


def _series(x: Pair, coefficients: Sequence[Fraction]) -> Pair:
    """Only the three largest terms need a pair."""
    total = Pair.of(horner(x.high, [*map(float, coefficients[:-3])]))
    for coefficient in coefficients[-3:]:
        total = total.times(x).plus(Pair.constant(coefficient))
    return total
