"""Python's `//` and `%` for floats."""

from __future__ import annotations

from math import inf, nan

from scanforge._dtypes import FLOAT64
from scanforge._expr.exact import nearest_whole, product_and_error
from scanforge._expr.graph import Value, where
from scanforge._expr.signs import is_negative, with_sign_of


def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """As NumPy's `divmod`, except that the remainder is NaN once the quotient reaches 2^52."""
    size, step = abs(a).cast(FLOAT64), abs(b).cast(FLOAT64)
    count, rest = _divide_sizes(size, step)
    opposite = is_negative(a) ^ is_negative(b)
    rounds_away = opposite & (rest > 0)
    count = where(rounds_away, count + 1, count)
    rest = where(rounds_away, step - rest, rest)

    ratio = size / step
    is_exact = ratio < 2.0**52
    count = where(is_exact, count, where(size.equals(inf) & (step > 0), nan, ratio))
    return (
        where(opposite, -count, count).cast(a.type),
        with_sign_of(b, abs(where(is_exact, rest, nan).cast(a.type))),
    )


def _divide_sizes(size: Value, step: Value) -> tuple[Value, Value]:
    """How many whole steps fit, and exactly what is left."""
    count = nearest_whole(size / step)
    is_huge = size > 2.0**1000  # the product below must not overflow
    shrink = where(is_huge, size.like(0.25), 1)
    product, error = product_and_error(count, step * shrink)
    rest = ((size * shrink - product) - error) * where(is_huge, size.like(4), 1)
    overshot, none_fits = rest < 0, size < step
    return (
        where(none_fits, 0, where(overshot, count - 1, count)),
        where(none_fits, size, where(overshot, rest + step, rest)),
    )
