"""Functions of complex numbers of any size."""

from __future__ import annotations

import math
from math import inf

from scanforge._expr import activations, angles, elementary, logarithms, numbers
from scanforge._expr.graph import Value, fma, isnan, sqrt, where
from scanforge._expr.numbers import Number
from scanforge._expr.signs import with_sign_of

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
    return numbers.choose(numbers.is_zero(exponent), _one(base), result)


def square_root(z: Number) -> Number:
    """On the negative real axis, the sign of the zero chooses the side."""
    x, y = z
    square, scale, _ = _scaled_square(z)
    large = where(square.equals(inf), inf, sqrt(fma(abs(x), scale, sqrt(square)) * 0.5))
    large = large / sqrt(scale)
    small = where(y.equals(0) & ~isnan(x) | abs(y).equals(inf), abs(y), abs(y) / (large + large))
    real, imag = numbers.choose(x < 0, (small, large), (large, small))
    return real, with_sign_of(y, abs(imag))


def rsqrt(z: Number) -> Number:
    return divide(_one(z), square_root(z))


def expm1(z: Number) -> Number:
    (x, y), (real, imag) = z, exp(z)
    _, sine = angles.cos_sin(y * 0.5)
    versine = sine * sine * 2
    return where(abs(x) < 1, fma(activations.expm1(x), 1 - versine, -versine), real - 1), imag


def log1p(z: Number) -> Number:
    x, y = z
    real, imag = log((x + 1, y))
    return where(numbers.size(z) < 0.5, logarithms.log1p(fma(x, x + 2, y * y)) * 0.5, real), imag


def sigmoid(z: Number) -> Number:
    is_left = z[0] < 0
    small = exp(numbers.choose(is_left, z, (-z[0], -z[1])))
    return divide(numbers.choose(is_left, small, _one(z)), (small[0] + 1, small[1]))


def tanh(z: Number) -> Number:
    x, y = z
    t, (cos, sin) = activations.tanh(x), angles.cos_sin(where(abs(x).equals(inf), 0, y))
    small = elementary.exp(abs(x) * -2)
    sech_squared = small * 4 / ((small + 1) * (small + 1))
    divisor = numbers.squared_magnitude((cos, t * sin))
    return t / divisor, where(y.equals(0), y, sin * cos * sech_squared / divisor)


def sin(z: Number) -> Number:
    cos, sin = angles.cos_sin(z[0])
    return _times_cosh_and_sinh(sin, cos, z[1])


def cos(z: Number) -> Number:
    cos, sin = angles.cos_sin(z[0])
    return _times_cosh_and_sinh(cos, -sin, z[1])


def _times_cosh_and_sinh(a: Value, b: Value, y: Value) -> Number:
    """a cosh(y) and b sinh(y), from factors that overflow no sooner than they do."""
    root = elementary.exp(abs(y) * 0.5)
    excess = activations.expm1(abs(y) * -2)
    real = a * root * fma(excess, 0.5, 1) * root
    imag = b * root * with_sign_of(y, abs(excess) * 0.5) * root
    return where(a.equals(0), a, real), where(b.equals(0) | y.equals(0), 0, imag)


def _one(like: Number) -> Number:
    return like[0].like(1), like[0].like(0)
