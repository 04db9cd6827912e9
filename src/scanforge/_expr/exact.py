"""Float64 sums and products together with their rounding errors."""

from __future__ import annotations

from scanforge._dtypes import FLOAT64, UINT64
from scanforge._expr.composite import composite
from scanforge._expr.graph import Value, fma, where


def nearest_whole(size: Value) -> Value:
    """The whole number nearest to a float that is not negative."""
    whole = 2.0**size.type.format.fraction_bits
    return where(size < whole, (size + whole) - whole, size)


def sum_and_error(large: Value, small: Value) -> tuple[Value, Value]:
    """`large` is 0 or at least as large as `small`."""
    total = large + small
    return total, small - (total - large)


@composite()
def product_error(a: Value, b: Value, product: Value) -> Value:
    """A back end whose `fma` rounds twice must put `product_and_error` in its place."""
    return fma(a, b, -product)


def product_and_error(a: Value, b: Value) -> tuple[Value, Value]:
    """By Dekker's method, since not every processor has a fused multiply-add."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = fma(a_high, b_low, fma(a_high, b_high, -product))
    return product, fma(a_low, b_low, fma(a_low, b_high, error))


def _halves(x: Value) -> tuple[Value, Value]:
    """Two numbers of 26 bits each that add up to x."""
    high = ((x.bitcast(UINT64) + (1 << 26)) & -(1 << 27)).bitcast(FLOAT64)
    return high, x - high
