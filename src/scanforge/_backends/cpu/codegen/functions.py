"""Forms of the elementary functions that take a CPU fewer instructions, or shorter chains."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scanforge._backends.cpu.target import Target
from scanforge._dtypes import FLOAT32
from scanforge._expr import elementary, exact, order
from scanforge._expr.composite import Instructions
from scanforge._expr.elementary import smallest_normal
from scanforge._expr.graph import Value, const, fma, isnan, where

# A longer polynomial is split into its even and odd powers, whose chains overlap.
_LONGEST_CHAIN = 7


def for_target(target: Target) -> Instructions:
    forms: Instructions = {
        elementary.horner: _horner,
        elementary.closeness: _closeness,
        elementary.maximum: _maximum,
        order.clamp_to_previous: _clamp_to_previous,
    }
    if target.has_fma:
        return {**forms, elementary.minus_ln2s: _minus_ln2s}
    return {**forms, exact.product_error: _product_error}


def _minus_ln2s(x: Value, k: Value) -> Value | None:
    """In float32, ln 2 happens to round by only 1/43 eps."""
    return fma(k, -math.log(2), x) if x.type is FLOAT32 else None


def _closeness(a: Value, b: Value) -> Value:
    # Beside 0, LLVM would compare and mask where one minimum will do.
    gap, almost_zero = -abs(a - b), -smallest_normal(a.type)
    return elementary.short_exp(where(gap < almost_zero, gap, almost_zero))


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
