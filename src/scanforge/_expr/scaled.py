"""Products that neither overflow nor underflow, because they keep an exponent of their own."""

from __future__ import annotations

import functools
from typing import NamedTuple

from scanforge._dtypes import FLOAT32, DType
from scanforge._expr import numbers
from scanforge._expr.elementary import bias, bits_of, power_of_two
from scanforge._expr.graph import Value, const, fma, where
from scanforge._expr.numbers import Number
from scanforge._expr.overrides import overridable


class Scaled(NamedTuple):
    """mantissa * 2^(exponent / unit). Unless the exponent is 0, the mantissa is just below 1."""

    mantissa: Number
    exponent: Value
    unit: float

    @classmethod
    def of(cls, number: Number) -> Scaled:
        return cls(number, const(0, number[0].type), unit_for(number[0].type))

    @property
    def parts(self) -> tuple[Value, ...]:
        return (*self.mantissa, self.exponent)

    @property
    def is_plain(self) -> bool:
        return _is_constant(self.exponent, 0)

    @property
    def is_one(self) -> bool:
        return self.is_plain and all(map(_is_constant, self.mantissa, (1, 0)))

    def times(self, other: Scaled) -> Scaled:
        if self.is_one or other.is_one:
            return other if self.is_one else self
        (a, b), exponent = normalized(self.mantissa, other.mantissa, self.unit)
        for factor in (self, other):
            exponent = exponent if factor.is_plain else exponent + factor.exponent
        return Scaled(numbers.multiply(a, b), exponent, self.unit)

    def value(self) -> Number:
        if self.is_plain:
            return self.mantissa
        return scale(self.mantissa, self.exponent, self.unit, None)

    def multiply_add(self, x: Number, y: Number) -> Number:
        """self * x + y"""
        if self.is_plain:
            return numbers.multiply_add(self.mantissa, x, y)
        return scale(numbers.multiply(self.mantissa, x), self.exponent, self.unit, y)


def unit_for(type: DType) -> float:
    """In float32, so large that an exponent becomes infinite rather than inexact."""
    return 2.0**104 if type is FLOAT32 else 1.0


def _is_constant(value: Value, number: float) -> bool:
    return value.op == "const" and bool(value.attr == number)


@overridable
def normalized(a: Number, b: Number, unit: float) -> tuple[list[Number], Value]:
    """Both numbers brought just below 1, and the sum of the exponents that were taken out."""
    type = a[0].type
    shift, highest = type.format.fraction_bits, 2 * bias(type) - 2
    fields = [_exponent_field(number, highest << shift) for number in (a, b)]
    scales = [(((highest + 1) << shift) - field).bitcast(type) for field in fields]
    # Through the bits: AVX2 cannot convert 64-bit integers, and GPUs convert slowly.
    offset = 2.0**shift * unit
    exponent = ((fields[0] + fields[1]) >> shift | bits_of(offset, type)).bitcast(type)
    near_one = [numbers.multiply((by,), number) for by, number in zip(scales, (a, b), strict=True)]
    return near_one, exponent - (offset + highest * unit)


def _exponent_field(number: Number, limit: int) -> Value:
    type = number[0].type
    fields = [part.bitcast(type.unsigned) & bits_of(float("inf"), type) for part in number]
    field = functools.reduce(lambda a, b: where(a < b, b, a), fields)
    return where(field < limit, field, limit)


@overridable
def scale(x: Number, exponent: Value, unit: float, addend: Number | None) -> Number:
    """x * 2^(exponent / unit) + addend. Without an addend, x must be a mantissa."""
    type, steps = exponent.type, 3 if addend else 2
    limit = steps * (bias(type) - 2) * unit
    # In this order a NaN counts as an overflow. No factor is 0 or inf, so 0 and inf stay.
    exponent = where(exponent < limit, exponent, limit)
    exponent = where(exponent > -limit, exponent, -limit)
    shifter = 1.5 * 2.0**type.format.fraction_bits
    rest, share = (
        fma(exponent, 1 / (n * unit), shifter).bitcast(type.unsigned) for n in (1, steps)
    )
    for _ in range(steps - 1):
        x, rest = numbers.multiply((power_of_two(share, type),), x), rest - share
    last = (power_of_two(rest, type),)
    return numbers.multiply_add(last, x, addend) if addend else numbers.multiply(last, x)
