"""The element types, independent of any array library."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal["bool", "int", "uint", "float", "complex"]


class FloatFormat(NamedTuple):
    """What the bits of a binary float mean. Magnitudes are the bits without the sign."""

    fraction_bits: int
    largest_finite: int
    nan: int
    has_inf: bool = True
    # The fnuz types spend the pattern of -0 on their only NaN.
    has_negative_zero: bool = True


class DType:
    """One element type. There is one instance of each, so compare with `is`."""

    __slots__ = ("_format", "bits", "itemsize", "kind", "name")

    def __init__(self, name: str, kind: Kind, bits: int, format: FloatFormat | None = None):
        self.name = name
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self._format = format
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
    def is_float8(self) -> bool:
        return self.kind == "float" and self.bits == 8

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and highest value of an integer type or bool."""
        low = -(1 << self.bits - 1) if self.kind == "int" else 0
        return low, 1 if self.kind == "bool" else low + (1 << self.bits) - 1

    @property
    def part(self) -> DType:
        """The type of the real part."""
        return BY_NAME[f"float{self.bits // 2}"] if self.kind == "complex" else self

    @property
    def unsigned(self) -> DType:
        """The unsigned integer type of the same width."""
        return BY_NAME[f"uint{self.bits}"]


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
FLOAT16 = DType("float16", "float", 16, FloatFormat(10, 0x7BFF, 0x7E00))
BFLOAT16 = DType("bfloat16", "float", 16, FloatFormat(7, 0x7F7F, 0x7FC0))
FLOAT32 = DType("float32", "float", 32, FloatFormat(23, 0x7F7FFFFF, 0x7FC00000))
FLOAT64 = DType("float64", "float", 64, FloatFormat(52, (0x7FF << 52) - 1, 0x7FF8 << 48))
COMPLEX64 = DType("complex64", "complex", 64)
COMPLEX128 = DType("complex128", "complex", 128)
FLOAT8_E4M3FN = DType("float8_e4m3fn", "float", 8, FloatFormat(3, 0x7E, 0x7F, False))
FLOAT8_E5M2 = DType("float8_e5m2", "float", 8, FloatFormat(2, 0x7B, 0x7E))
FLOAT8_E4M3FNUZ = DType("float8_e4m3fnuz", "float", 8, FloatFormat(3, 0x7F, 0x80, False, False))
FLOAT8_E5M2FNUZ = DType("float8_e5m2fnuz", "float", 8, FloatFormat(2, 0x7F, 0x80, False, False))


def narrowed(dtype: DType) -> DType:
    """The type of the same kind whose parts have at most 32 bits."""
    return BY_NAME[f"{dtype.kind}{dtype.bits // 2}"] if dtype.part.bits == 64 else dtype


def at_least_float32(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` happens in: 16-bit floats have none of their own."""
    return FLOAT32 if dtype.kind == "float" and dtype.bits < 32 else dtype
