"""Wide products that neither overflow nor underflow, because they keep an exponent of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from scanforge._dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType
from scanforge._expr import numbers
from scanforge._expr.composite import composite
from scanforge._expr.elementary import bits_of, power_of_two
from scanforge._expr.graph import Value, const, fma, is_constant, nodes_in, where
from scanforge._expr.numbers import Number
from scanforge._expr.wide import Wide

# A float32 exponent counts in such large units that it becomes infinite rather than inexact.
_UNIT = 2.0**104
_SHIFT = FLOAT64.format.fraction_bits


class Scaled(NamedTuple):
    """mantissa * 2^exponent, or for single precision, mantissa * 4^(exponent / _UNIT).

    Unless the exponent is 0, the mantissa is near 1. For single precision it always lies within
    2^-500 and 2^500, or is 0, inf or NaN, so that the product of two is in range.
    """

    mantissa: Wide
    exponent: Value

    @classmethod
    def of(cls, gate: Wide) -> Scaled:
        """For a number within the range of the state type."""
        return cls(gate, const(0, FLOAT64 if gate.low else FLOAT32))

    @classmethod
    def normalized(cls, number: Wide) -> Scaled:
        """For any number."""
        real, *imaginary = number.high
        size = abs(real) + abs(imaginary[0]) if imaginary else real
        # Without the field's last two bits, the scale is a normal number even for 0 and inf.
        field = size.bitcast(UINT64) & 0x7FC << _SHIFT
        mantissa = number.shifted(((2045 << _SHIFT) - field).bitcast(FLOAT64))
        if number.low:
            return cls(mantissa, _to_float(field >> _SHIFT, FLOAT64, 1, 1022))
        return cls(mantissa, _to_float((field >> _SHIFT + 1).cast(UINT32), FLOAT32, _UNIT, 511))

    @property
    def is_plain(self) -> bool:
        return is_constant(self.exponent, 0)

    @property
    def is_one(self) -> bool:
        first, *others = nodes_in(self)
        return is_constant(first, 1) and all(is_constant(part, 0) for part in others)

    def times(self, other: Scaled) -> Scaled:
        if self.is_one or other.is_one:
            return other if self.is_one else self
        return product(self, other)

    def value(self) -> Number:
        """In float64."""
        number = self.mantissa.rounded()
        for power in () if self.is_plain else self._powers():
            number = numbers.multiply((power,), number)
        return number

    def multiply_add(self, x: Wide, y: Wide) -> Wide:
        """self * x + y."""
        if self.is_plain:
            return self.mantissa.multiply_add(x, y)
        if not self.mantissa.low:
            first, last = self._powers()
            return Wide((last,)).multiply_add(self.mantissa.shifted(first).times(x), y)
        # Here x is scaled first, and must not overflow only to meet a 0.
        exponent = where(numbers.is_zero(self.mantissa.high), 0, self.exponent)
        *powers, last = self._replace(exponent=exponent)._powers()
        for power in powers:
            x = x.shifted(power)
        return self.mantissa.shifted(last).multiply_add(x, y)

    def _powers(self) -> list[Value]:
        """Factors that make up the exponent. None is 0 or inf, so that 0 and inf stay."""
        if not self.mantissa.low:
            return [_power(_clamped(self.exponent, 1000 * _UNIT), _UNIT)] * 2
        # The last takes all that it can, so that a subnormal x or result is rounded only once.
        half = _clamped(self.exponent - _clamped(self.exponent, 900), 2000) * 0.5
        half = (half + 1.5 * 2.0**_SHIFT) - 1.5 * 2.0**_SHIFT
        last = _clamped(fma(half, -2, self.exponent), 901)
        return [*[_power(half, 1)] * 2, _power(last, 1)]


@composite(lambda a, b: a if b.is_plain else b)
def product(a: Scaled, b: Scaled) -> Scaled:
    return product_by(_multiply, a, b)


def product_by(multiply: Callable[[Wide, Wide], Scaled], a: Scaled, b: Scaled) -> Scaled:
    """`multiply` takes the mantissas."""
    mantissa, exponent = multiply(a.mantissa, b.mantissa)
    for own in (factor.exponent for factor in (a, b) if not factor.is_plain):
        # Between blocks, exponents travel in float64.
        exponent = own if is_constant(exponent, 0) else exponent.cast(own.type) + own
    return Scaled(mantissa, exponent)


def _multiply(a: Wide, b: Wide) -> Scaled:
    if not a.low:
        return Scaled.normalized(a.times(b))
    (a, first), (b, second) = Scaled.normalized(a), Scaled.normalized(b)
    return Scaled(a.times(b), first + second)


def _to_float(whole: Value, type: DType, unit: float, zero: int) -> Value:
    """(whole - zero) * unit, through the bits: AVX2 cannot convert 64-bit integers."""
    offset = 2.0**type.format.fraction_bits * unit
    return (whole | bits_of(offset, type)).bitcast(type) - (offset + zero * unit)


def _clamped(x: Value, limit: float) -> Value:
    """In this order a NaN counts as an overflow."""
    x = where(x < limit, x, limit)
    return where(x > -limit, x, -limit)


def _power(exponent: Value, unit: float) -> Value:
    shifted = fma(exponent, 1 / unit, 1.5 * 2.0**exponent.type.format.fraction_bits)
    return power_of_two(shifted.bitcast(exponent.type.unsigned).cast(UINT64), FLOAT64)
