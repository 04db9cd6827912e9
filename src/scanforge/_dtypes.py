"""The element types, independent of any array library."""

from __future__ import annotations

import functools
import math
from typing import Literal

Kind = Literal["bool", "int", "uint", "float", "complex"]

# "Not a time", among the int64 ticks of NumPy's dates and durations.
NAT = -(1 << 63)


class FloatFormat:
    """What the bits of a binary float mean. Magnitudes are the bits without the sign.

    `nans` says which patterns are not numbers:

    "ieee"           the highest exponent holds the infinities and the NaNs
    "all ones"       the highest magnitude
    "negative zero"  the pattern of -0
    "none"           none

    A format without fraction bits holds only powers of two, and so has no zero.
    """

    def __init__(
        self,
        exponent_bits: int,
        fraction_bits: int,
        nans: Literal["ieee", "all ones", "negative zero", "none"] = "ieee",
        *,
        bias: int | None = None,
        is_signed: bool = True,
    ):
        self.fraction_bits, self.is_signed = fraction_bits, is_signed
        self.bias = (1 << exponent_bits - 1) - 1 if bias is None else bias
        self.bits = is_signed + exponent_bits + fraction_bits
        self.has_inf = nans == "ieee"
        self.has_negative_zero = is_signed and nans != "negative zero"
        magnitudes, binade = 1 << exponent_bits + fraction_bits, 1 << fraction_bits
        self.sign_bit = magnitudes * is_signed
        self.largest_finite = magnitudes - 1 - {"ieee": binade, "all ones": 1}.get(nans, 0)
        # The one that results get.
        self.nan = {
            "ieee": magnitudes - binade // 2,
            "all ones": magnitudes - 1,
            "negative zero": magnitudes,
        }.get(nans)

    @functools.cached_property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.has_inf:
            return -math.inf, math.inf
        exponent, fraction = divmod(self.largest_finite, 1 << self.fraction_bits)
        highest = math.ldexp(1 + fraction / 2**self.fraction_bits, exponent - self.bias)
        if self.is_signed:
            return -highest, highest
        return 0.0 if self.fraction_bits else 2.0**-self.bias, highest


class DType:
    """One element type. There is one instance of each, so compare with `is`."""

    __slots__ = ("_format", "bits", "itemsize", "kind", "name", "part")

    def __init__(
        self,
        name: str,
        kind: Kind,
        bits: int,
        format: FloatFormat | None = None,
        part: DType | None = None,
    ):
        """`bits` are those that an element takes in memory, and `part` is its real part's type."""
        self.name = name
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self._format = format
        self.part: DType = part or self
        BY_NAME[name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def format(self) -> FloatFormat:
        assert self._format is not None, f"{self} is not a real float"
        return self._format

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def is_minifloat(self) -> bool:
        """Whether it is a float of 8 bits or fewer. Each takes a byte."""
        return self.kind == "float" and self.bits == 8

    @property
    def is_ordinary(self) -> bool:
        """Whether every scan takes it, and a user's function may compute in it."""
        return not (self.is_minifloat or (self.kind == "complex" and self.bits == 32))

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest value of an integer type or bool."""
        low = -(1 << self.bits - 1) if self.kind == "int" else 0
        return low, 1 if self.kind == "bool" else low + (1 << self.bits) - 1

    @property
    def unsigned(self) -> DType:
        """The unsigned integer type of the same width."""
        return BY_NAME[f"uint{self.bits}"]


def _float(name: str, format: FloatFormat) -> DType:
    return DType(name, "float", max(format.bits, 8), format)


def _complex(name: str, part: DType) -> DType:
    return DType(name, "complex", 2 * part.bits, part=part)


BY_NAME: dict[str, DType] = {}

BOOL = DType("bool", "bool", 8)
INT8 = DType("int8", "int", 8)
INT16 = DType("int16", "int", 16)
INT32 = DType("int32", "int", 32)
INT64 = DType("int64", "int", 64)
UINT8 = DType("uint8", "uint", 8)
UINT16 = DType("uint16", "uint", 16)
UINT32 = DType("uint32", "uint", 32)
UINT64 = DType("uint64", "uint", 64)
FLOAT16 = _float("float16", FloatFormat(5, 10))
BFLOAT16 = _float("bfloat16", FloatFormat(8, 7))
FLOAT32 = _float("float32", FloatFormat(8, 23))
FLOAT64 = _float("float64", FloatFormat(11, 52))
COMPLEX64 = _complex("complex64", FLOAT32)
COMPLEX128 = _complex("complex128", FLOAT64)
_complex("complex32", FLOAT16)
_complex("bcomplex32", BFLOAT16)
_float("float8_e4m3fn", FloatFormat(4, 3, "all ones"))
_float("float8_e5m2", FloatFormat(5, 2))
_float("float8_e4m3fnuz", FloatFormat(4, 3, "negative zero", bias=8))
_float("float8_e5m2fnuz", FloatFormat(5, 2, "negative zero", bias=16))
_float("float8_e4m3b11fnuz", FloatFormat(4, 3, "negative zero", bias=11))
_float("float8_e4m3", FloatFormat(4, 3))
_float("float8_e3m4", FloatFormat(3, 4))
_float("float8_e8m0fnu", FloatFormat(8, 0, "all ones", is_signed=False))
_float("float8_e5m3fnu", FloatFormat(5, 3, "all ones", is_signed=False))
_float("float6_e2m3fn", FloatFormat(2, 3, "none"))
_float("float6_e3m2fn", FloatFormat(3, 2, "none"))
_float("float4_e2m1fn", FloatFormat(2, 1, "none"))


def narrowed(dtype: DType) -> DType:
    """The type of the same kind whose parts have at most 32 bits."""
    return BY_NAME[f"{dtype.kind}{dtype.bits // 2}"] if dtype.part.bits == 64 else dtype


def at_least_float32(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` happens in: narrow floats have none of their own."""
    if dtype.is_inexact and dtype.part.bits < 32:
        return FLOAT32 if dtype.kind == "float" else COMPLEX64
    return dtype
