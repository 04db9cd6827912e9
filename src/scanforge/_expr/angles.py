"""Sine, cosine and atan2 to a relative error, with IEEE's special values."""

from __future__ import annotations

import math

from scanforge._dtypes import FLOAT64, UINT64
from scanforge._expr import elementary, polynomials
from scanforge._expr.graph import Value, fma, where
from scanforge._expr.signs import with_sign_of

LARGEST_ANGLE = 2.0**50

# pi / 2 to 183 bits, in terms of 26 bits but for the last.
_QUARTER_TURN = (
    1.5707963407039642,
    -1.3909067675399456e-08,
    6.123233932053594e-17,
    6.368317178484799e-25,
    -1.497384905065873e-33,
    2.0670321098263988e-43,
)


def cos_sin(x: Value) -> tuple[Value, Value]:
    """NaN beyond `LARGEST_ANGLE`."""
    type = x.type
    rest, quarters = _reduce(x.cast(FLOAT64))
    r = where(abs(x) <= LARGEST_ANGLE, rest.cast(type), math.nan)
    z = r * r
    sin = fma(r * z, elementary.horner(z, polynomials.SIN[type.bits]), r)
    cos = fma(z, elementary.horner(z, polynomials.COS[type.bits]), 1)

    quarters = quarters.cast(type.unsigned)
    is_odd, is_opposite = (quarters & 1).differs(0), (quarters & 2).differs(0)
    cos, sin = where(is_odd, -sin, cos), where(is_odd, cos, sin)
    cos, sin = where(is_opposite, -cos, cos), where(is_opposite, -sin, sin)
    return cos, where(x.equals(0), x, sin)


def _reduce(x: Value) -> tuple[Value, Value]:
    """x = k pi/2 + r. Returns r, and an integer whose low bits are those of k."""
    shifter = 1.5 * 2.0**52
    shifted = fma(x, 2 / math.pi, shifter)
    k = shifted - shifter
    # Each half of k times each term is exact, with or without a fused multiply-add.
    high = (k + shifter * 2**26) - shifter * 2**26
    low = k - high
    for term in _QUARTER_TURN:
        x = fma(low, -term, fma(high, -term, x))
    return x, shifted.bitcast(UINT64)


def atan2(y: Value, x: Value) -> Value:
    # The short atan2 divides well only far from both ends of the range, and takes -0 for 0.
    size = abs(x) + abs(y)
    scale = where(size < 2.0**-60, 2.0**60, where(size > 2.0**60, 2.0**-60, x.like(1)))
    return elementary.atan2(y * scale, where(size.equals(0), with_sign_of(x, x.like(1)), x * scale))
