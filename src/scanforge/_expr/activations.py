"""The functions in the innermost loops of gated layers: short, and right to a few ulp.

Results below the normal range may be 0.
"""

from __future__ import annotations

from scanforge._dtypes import FLOAT32
from scanforge._expr import elementary, polynomials
from scanforge._expr.composite import composite
from scanforge._expr.elementary import LN2, divide, horner
from scanforge._expr.exact import nearest_whole
from scanforge._expr.graph import Value, fma, sqrt, where
from scanforge._expr.signs import with_sign_of

# Below this, tanh is a polynomial.
_TANH_SERIES_END = 0.625


@composite()
def exp(x: Value) -> Value:
    """A back end may add an error of abs(x) / 16 ulp, a small part of what rounding x does."""
    return elementary.short_exp(x, may_overflow=True)


def expm1(x: Value) -> Value:
    r, k, scale = elementary.exp_parts(x, may_overflow=True)
    for term in LN2[x.type.bits]:
        r = fma(k, -term, r)
    excess = fma(r * r, horner(r, polynomials.WIDE_EXP[x.type.bits]), r)
    return where(x.equals(0), x, fma(scale, excess, scale - 1))


def sigmoid(x: Value) -> Value:
    return divide(x.like(1), exp(-x) + 1)


@composite()
def tanh(x: Value) -> Value:
    return tanh_given_exp(x, exp(abs(x) * 2))


def tanh_given_exp(x: Value, grown: Value) -> Value:
    """`grown` is exp(2 abs(x)), whose error matters less the larger it is."""
    size, square = abs(x), x * x
    series = fma(size * square, horner(square, polynomials.TANH[x.type.bits]), size)
    large = fma(divide(x.like(1), grown + 1), -2, 1)
    return with_sign_of(x, where(size < _TANH_SERIES_END, series, large))


def softplus(x: Value) -> Value:
    return _plus_log1p(where(x > 0, x, 0), exp(-abs(x)))


def logaddexp(a: Value, b: Value) -> Value:
    gap = where(a.equals(b), 0, -abs(a - b))  # also between equal infinities
    return _plus_log1p(where(a > b, a, b), exp(gap))


def _plus_log1p(top: Value, x: Value) -> Value:
    """top + log(1 + x), for x from 0 to 1, or NaN."""
    if x.type is FLOAT32:
        return fma(x, fma(x, horner(x, polynomials.LOG1P[32]), 1), top)
    return top + elementary.log1p(x)


@composite()
def rsqrt(x: Value) -> Value:
    return x.like(1) / sqrt(x)


@composite()
def floor(x: Value) -> Value:
    nearest = with_sign_of(x, nearest_whole(abs(x)))
    return where(nearest > x, nearest - 1, nearest)


def sign(x: Value) -> Value:
    """Zeros and NaN stay."""
    return where(x > 0, 1, where(x < 0, -1, x))
