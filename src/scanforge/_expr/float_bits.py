"""What the bits of a float say, in any format."""

from __future__ import annotations

from scanforge._dtypes import BOOL, DType
from scanforge._expr.graph import Value, const, where


def magnitude(bits: Value, dtype: DType) -> Value:
    return bits & dtype.format.sign_bit - 1 if dtype.format.is_signed else bits


def is_nan(bits: Value, dtype: DType) -> Value:
    format = dtype.format
    if format.nan is None:
        return const(False, BOOL)
    if not format.has_negative_zero:
        return bits.equals(format.nan)
    return magnitude(bits, dtype) > format.largest_finite + format.has_inf


def is_inf(bits: Value, dtype: DType) -> Value:
    if not dtype.format.has_inf:
        return const(False, BOOL)
    return magnitude(bits, dtype).equals(dtype.format.largest_finite + 1)


def is_not_finite(bits: Value, dtype: DType) -> Value:
    if not dtype.format.has_inf:
        return is_nan(bits, dtype)
    return magnitude(bits, dtype) > dtype.format.largest_finite


def canonical(bits: Value, dtype: DType) -> Value:
    """Of a float that does not fill its byte. ml_dtypes reads any of the spare bits as the sign."""
    sign = dtype.format.sign_bit
    return where(bits >= sign, magnitude(bits, dtype) | sign, bits)
