"""Conversions between element types, and the narrow floats' bits."""

from __future__ import annotations

from collections.abc import Callable

from scanforge._dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    DType,
    at_least_float32,
)
from scanforge._expr import float_bits
from scanforge._expr.composite import composite
from scanforge._expr.graph import Value, const, isnan, where
from scanforge._expr.numbers import Number, is_zero

_HALF_REBIAS = (127 - 15) << 23
_INF32 = 0x7F800000
_NAN16, NAN32 = 0x7E00, 0x7FC00000


@composite(lambda bits: const(0, FLOAT32))
def from_float16(bits: Value) -> Value:
    wide = bits.cast(UINT32)
    magnitude = wide & 0x7FFF
    normal = (magnitude << 13) + _HALF_REBIAS
    subnormal = (magnitude.bitcast(INT32).cast(FLOAT32) * 2.0**-24).bitcast(UINT32)
    result = where(magnitude < 0x400, subnormal, normal)
    result = where(magnitude >= 0x7C00, normal | _INF32, result)
    return (result | (wide & 0x8000) << 16).bitcast(FLOAT32)


@composite(lambda x: const(0, UINT16))
def to_float16(x: Value) -> Value:
    magnitude = abs(x).bitcast(UINT32)
    normal = _round_off(magnitude - _HALF_REBIAS, 13)
    # In [0.5, 1) float32 has the spacing of float16's subnormals, so the addition rounds for us.
    subnormal = (abs(x) + 0.5).bitcast(UINT32) & 0x7FF
    result = where(abs(x) < 2.0**-14, subnormal, where(abs(x) < 65520, normal, 0x7C00))
    result = where(isnan(x), _NAN16, result)
    return (result | (x.bitcast(UINT32) >> 16 & 0x8000)).cast(UINT16)


def from_bfloat16(bits: Value) -> Value:
    return (bits.cast(UINT32) << 16).bitcast(FLOAT32)


@composite(lambda x: const(0, UINT16))
def to_bfloat16(x: Value) -> Value:
    return where(isnan(x), NAN32 >> 16, _round_off(x.bitcast(UINT32), 16)).cast(UINT16)


def _from_minifloat(bits: Value, dtype: DType) -> Value:
    format, wide = dtype.format, bits.cast(UINT32)
    shift, magnitude = format.fraction_bits, float_bits.magnitude(wide, dtype)
    normal = (magnitude << 23 - shift) + (127 - format.bias << 23)
    if shift:
        lowest = magnitude.bitcast(INT32).cast(FLOAT32) * 2.0 ** (1 - format.bias - shift)
    else:
        lowest = const(2.0**-format.bias, FLOAT32)
    result = where(magnitude < 1 << shift, lowest.bitcast(UINT32), normal)
    result = where(float_bits.is_inf(wide, dtype), _INF32, result)
    result = where(float_bits.is_nan(wide, dtype), NAN32, result)
    return (result | (wide & format.sign_bit) << 32 - format.bits).bitcast(FLOAT32)


def _to_minifloat(x: Value, dtype: DType) -> Value:
    """What is too large becomes inf, or else NaN, or else the largest value."""
    format, size = dtype.format, abs(x)
    shift, beyond = format.fraction_bits, format.largest_finite + (format.nan is not None)
    result = _round_off(size.bitcast(UINT32) - (127 - format.bias << 23), 23 - shift)
    if shift:
        # From this power of two on, float32 has the spacing of the subnormals.
        subnormal = (size + 2.0 ** (24 - format.bias - shift)).bitcast(UINT32) & 0xFF
        result = where(size < 2.0 ** (1 - format.bias), subnormal, result)
    result = where(result > beyond, beyond, result)
    if format.nan is not None:
        result = where(isnan(x), format.nan, result)
    signed = result | x.bitcast(UINT32) >> 32 - format.bits & format.sign_bit
    return (signed if format.has_negative_zero else where(result.equals(0), 0, signed)).cast(UINT8)


def _round_off(bits: Value, count: int) -> Value:
    """Drop the `count` low bits, rounding to nearest even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def from_bits(bits: Value, dtype: DType) -> Value:
    """The value of a real float's bits, in at least float32."""
    if dtype.is_minifloat:
        return _from_minifloat(bits, dtype)
    if dtype.bits == 16:
        return from_float16(bits) if dtype is FLOAT16 else from_bfloat16(bits)
    return bits.bitcast(dtype)


def to_bits(x: Value, dtype: DType) -> Value:
    """The bits of `x` rounded to the real float type `dtype`."""
    if dtype.is_minifloat:
        return _to_minifloat(_to_float32_rounding_to_odd(x), dtype)
    if dtype.bits == 16:
        x = _to_float32_rounding_to_odd(x)
        return to_float16(x) if dtype is FLOAT16 else to_bfloat16(x)
    return x.cast(dtype).bitcast(dtype.unsigned)


def _to_float32_rounding_to_odd(x: Value) -> Value:
    """A float32 from which a second rounding, to fewer bits, gives what a single one would."""
    if x.type is FLOAT32 or x.type.bits <= 16:
        return x.cast(FLOAT32)
    exact = x.cast(FLOAT64)
    nearest = exact.cast(FLOAT32)
    back, bits = nearest.cast(FLOAT64), nearest.bitcast(UINT32)
    truncated = where(abs(back) > abs(exact), bits - 1, bits)
    return where(back.differs(exact), truncated | 1, bits).bitcast(FLOAT32)


def convert(number: Number, source: DType, target: DType) -> Number:
    """Cast a value of `source` to `target`. Narrow floats are held in float32 on both sides."""
    if source is target:
        return number
    if target.kind == "bool":
        return (~is_zero(number),)
    if target.kind == "complex":
        parts = (*number, const(0, at_least_float32(target.part)))[:2]
        return tuple(_rounded(part, target.part) for part in parts)
    x = number[0]
    if source.is_inexact and target.is_integer and target.bits < 32:
        x = x.cast(INT32)  # so that moderate values wrap, as they do in NumPy
    elif source.is_inexact and target is UINT32:
        x = x.cast(INT64)
    return (_rounded(x, target),)


def _rounded(x: Value, dtype: DType) -> Value:
    is_held_wider = dtype is not at_least_float32(dtype)
    return from_bits(to_bits(x, dtype), dtype) if is_held_wider else x.cast(dtype)


@composite(lambda function, type, *_: const(0, type))
def on_bits(function: Callable[..., Value], type: DType, *bits: Value) -> Value:
    """The result of a function that also takes its arguments zero-extended, cast to `type`."""
    return function(*bits).cast(type)


def swap_bytes(bits: Value) -> Value:
    size = bits.type.itemsize
    result = bits << 8 * (size - 1)
    for byte in range(1, size):
        result = result | (bits >> 8 * byte & 0xFF) << 8 * (size - 1 - byte)
    return result
