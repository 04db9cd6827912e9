"""Functions of complex numbers of any size."""

from __future__ import annotations

import math
from math import inf

from scanforge._expr import angles, elementary, logarithms, numbers
from scanforge._expr.graph import Value, fma, sqrt, where
from scanforge._expr.numbers import Number

# The power of two, by float width, that brings any number to where its square is normal.
_RESCALING = {32: 90, 64: 600}


def magnitude(z: Number) -> Value:
    square, scale, _ = _scaled_square(z)
    return sqrt(square) / scale


def _scaled_square(z: Number) -> tuple[Value, Value, Value]:
    """abs(scale z)^2, the scale that keeps it in range, and the scale's logarithm."""
    x, y = abs(z[0]), abs(z[1])
    shift = _RESCALING[x.type.bits]
    is_large, is_small = x + y > 2.0 ** (shift // 2), x + y < 2.0 ** -(shift // 2)

    def by_size(large: float, small: float, moderate: float) -> Value:
        return where(is_large, large, where(is_small, small, x.like(moderate)))

    scale = by_size(2.0**-shift, 2.0**shift, 1)
    square = numbers.squared_magnitude((x * scale, y * scale))
    square = where(x.equals(inf) | y.equals(inf), inf, square)  # even if the other part is NaN
    return square, scale, by_size(-shift * math.log(2), shift * math.log(2), 0)


def divide(a: Number, b: Number) -> Number:
    """By Smith's method, which squares nothing."""
    is_steep = abs(b[1]) > abs(b[0])
    # A quarter turn of both makes the divisor's real part the larger one.
    x, y = numbers.choose(is_steep, (a[1], -a[0]), a)
    large, small = numbers.choose(is_steep, (b[1], -b[0]), b)
    by_zero = numbers.is_zero(b)
    ratio = small / large
    divisor = where(by_zero, 0, fma(small, ratio, large))
    x, y = numbers.choose(by_zero, a, (fma(y, ratio, x), fma(x, -ratio, y)))
    return x / divisor, y / divisor


def exp(z: Number) -> Number:
    x, y = z
    # In two factors where exp(x) overflows, since its product with a small cosine may not.
    overflows = x > math.floor(math.log(elementary.largest(x.type)))
    first = elementary.exp(where(overflows, x * 0.5, x))
    second = where(overflows, first, 1)
    cos, sin = angles.cos_sin(y)
    real, imag = cos * first * second, sin * first * second
    has_no_phase = ~(abs(y) <= angles.LARGEST_ANGLE)
    real = where(has_no_phase & x.equals(inf), inf, real)
    return numbers.zero_where(has_no_phase & x.equals(-inf), (real, where(y.equals(0), y, imag)))


def log(z: Number) -> Number:
    square, _, log_scale = _scaled_square(z)
    is_steep = abs(z[1]) > abs(z[0])
    large, small = numbers.choose(is_steep, z[::-1], z)
    # Near the unit circle the square has lost what the logarithm needs.
    excess = fma(large - 1, large + 1, small * small)
    twice = where(abs(excess) < 0.5, logarithms.log1p(excess), logarithms.log(square))
    return fma(twice, 0.5, -log_scale), angles.atan2(z[1], z[0])


def power(base: Number, exponent: Number) -> Number:
    result = exp(numbers.multiply(exponent, log(base)))
    result = numbers.zero_where(numbers.is_zero(base) & (exponent[0] > 0), result)
    return numbers.choose(numbers.is_zero(exponent), (base[0].like(1), base[0].like(0)), result)
