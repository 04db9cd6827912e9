"""Forms of the elementary functions that take a CPU fewer instructions, or shorter chains."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from scanforge._backends.cpu.target import Target
from scanforge._dtypes import FLOAT32
from scanforge._expr import activations, elementary, exact, order, polynomials
from scanforge._expr.composite import Instructions
from scanforge._expr.elementary import bias, smallest_normal
from scanforge._expr.graph import Value, const, fma, isnan, where

# A longer polynomial is split into its even and odd powers, whose chains overlap.
_LONGEST_CHAIN = 7


def for_target(target: Target) -> Instructions:
    return {
        activations.exp: lambda x: activations.exp_given_ln2(x, _ln2(target, x)),
        elementary.horner: _horner,
        elementary.closeness: functools.partial(_closeness, target),
        elementary.maximum: _maximum,
        order.clamp_to_previous: _clamp_to_previous,
        **({} if target.has_fma else {exact.product_error: _product_error}),
    }


def moderate_exp(target: Target, x: Value) -> Value:
    """exp(x) for NaN, or x that cannot overflow. Exactly 1 at 0, and 0 below the normal range."""
    type, shift = x.type, x.type.format.fraction_bits
    # From here down the power of two has the bits of 0.
    floor = -bias(type) * math.log(2)
    x = where(x < floor, floor, x)
    shifter = 1.5 * 2.0**shift + bias(type)
    shifted = fma(x, 1 / math.log(2), shifter)
    k = shifted - shifter
    for term in _ln2(target, x):
        x = fma(k, -term, x)
    near_one = fma(fma(elementary.horner(x, polynomials.EXP[type.bits]), x, 1), x, 1)
    return near_one * (shifted.bitcast(type.unsigned) << shift).bitcast(type)


def _ln2(target: Target, x: Value) -> Sequence[float]:
    """In float32, ln 2 happens to round by only 1/43 eps."""
    return [math.log(2)] if x.type is FLOAT32 and target.has_fma else elementary.LN2[x.type.bits]


def _closeness(target: Target, a: Value, b: Value) -> Value:
    # Beside 0, LLVM would compare and mask where one minimum will do.
    gap, almost_zero = -abs(a - b), -smallest_normal(a.type)
    return moderate_exp(target, where(gap < almost_zero, gap, almost_zero))


def _product_error(a: Value, b: Value, product: Value) -> Value:
    return exact.product_and_error(a, b)[1]


def _maximum(a: Value, b: Value) -> Value:
    """The instruction returns `b` if either is NaN, and a word of ones is a NaN."""
    word = a.type.unsigned
    return (where(a > b, a, b).bitcast(word) | where(isnan(a), const(-1, word), 0)).bitcast(a.type)


def _clamp_to_previous(previous: Value, level: Value, may_rise: Value, may_fall: Value) -> Value:
    """By a minimum and a maximum. To join masks of several registers, LLVM would pack them."""
    level = where(may_rise, level, where(previous < level, previous, level))
    return where(may_fall, level, where(previous > level, previous, level))


def _horner(x: Value, coefficients: Sequence[float]) -> Value | None:
    if (count := len(coefficients)) <= _LONGEST_CHAIN:
        return None
    square = x * x
    odd, even = (elementary.horner(square, coefficients[i % 2 :: 2]) for i in (count, count + 1))
    return fma(odd, x, even)
