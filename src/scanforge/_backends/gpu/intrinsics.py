"""Portable functions that GPUs have instructions for. `platform.cuh` defines the names."""

from __future__ import annotations

import math
from collections.abc import Callable

from scanforge._dtypes import FLOAT32, UINT16, UINT32, DType
from scanforge._expr import activations, affine, conversions, elementary
from scanforge._expr.composite import Instructions
from scanforge._expr.graph import State, Value, fma, intrinsic, is_constant, where

_LOG_SERIES = tuple((-1) ** (k + 1) / k for k in range(7, 1, -1))


def _closeness(a: Value, b: Value) -> Value | None:
    if a.type is not FLOAT32:
        return None
    # Saturation turns NaN into 0 for free; the scale keeps it away from gaps that matter.
    gap = intrinsic("saturated", FLOAT32, abs(a - b) * (1 / 256))
    return intrinsic("rough_exp2", FLOAT32, gap * (-256 * math.log2(math.e)))


def _maximum(a: Value, b: Value) -> Value | None:
    return intrinsic("maximum", FLOAT32, a, b) if a.type is FLOAT32 else None


def _divide(a: Value, b: Value) -> Value | None:
    return a * intrinsic("rough_reciprocal", FLOAT32, b) if a.type is FLOAT32 else None


def _log_near_one(x: Value, x_minus_one: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    # The hardware's error is absolute, about 2^-22, so close to 1 the series takes over.
    small = x_minus_one
    series = fma(small * small, elementary.horner(small, _LOG_SERIES), small)
    return where(abs(small) < 0.125, series, intrinsic("rough_log2", FLOAT32, x) * math.log(2))


def _rough_exp(x: Value) -> Value:
    return intrinsic("rough_exp2_with_subnormals", FLOAT32, x * math.log2(math.e))


def _smaller(a: Value, b: Value) -> Value | None:
    return intrinsic("smaller", FLOAT32, a, b) if a.type is FLOAT32 else None


def _exp(x: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    exponent = x * math.log2(math.e)
    power = intrinsic("rough_exp2", FLOAT32, exponent)
    # What rounding the exponent lost is put back, unless the power is 0 or inf.
    return where(abs(exponent) < 128, fma(power, fma(exponent, -math.log(2), x), power), power)


def _tanh(x: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    grown = intrinsic("rough_exp2", FLOAT32, abs(x) * (2 * math.log2(math.e)))
    return activations.tanh_given_exp(x, grown)


def _rsqrt(x: Value) -> Value | None:
    return intrinsic("rough_reciprocal_root", FLOAT32, x) if x.type is FLOAT32 else None


def _add_logarithms(earlier: State, later: State) -> State | None:
    """A single term needs only one selection, and a GPU makes those at half its usual rate."""
    (top, rest), (term, more) = earlier, later
    if not is_constant(more, 0):
        return None
    scale = elementary.closeness(top, term)
    return elementary.maximum(top, term), fma(where(term > top, scale, 1), rest, scale)


def _on_bits(function: Callable[..., Value], type: DType, *bits: Value) -> Value | None:
    """There is no arithmetic on bytes."""
    return function(*(x.cast(UINT32) for x in bits)).cast(type) if bits[0].type.bits == 8 else None


INSTRUCTIONS: Instructions = {
    affine.compose: affine.compose_plainly,
    conversions.on_bits: _on_bits,
    activations.exp: _exp,
    activations.tanh: _tanh,
    activations.rsqrt: _rsqrt,
    activations.floor: lambda x: intrinsic("rounded_down", x.type, x),
    elementary.add_logarithms: _add_logarithms,
    elementary.rough_exp: _rough_exp,
    elementary.smaller: _smaller,
    elementary.closeness: _closeness,
    elementary.maximum: _maximum,
    elementary.divide: _divide,
    elementary.log1p: lambda x: _log_near_one(x + 1, x),
    elementary.log_near_one: _log_near_one,
    conversions.from_float16: lambda bits: intrinsic("from_float16", FLOAT32, bits),
    conversions.to_float16: lambda x: intrinsic("to_float16", UINT16, x),
    conversions.to_bfloat16: lambda x: intrinsic("to_bfloat16", UINT16, x),
}
