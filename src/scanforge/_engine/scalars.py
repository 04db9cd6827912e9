"""Python numbers as kernel arguments."""

from __future__ import annotations

import math
import struct

import numpy as np

from scanforge._dtypes import BOOL, FLOAT64, DType
from scanforge._engine.arrays import Scalar
from scanforge._first_use import once


def numpy_dtype(dtype: DType) -> np.dtype[np.generic]:
    if hasattr(np, dtype.name):
        return np.dtype(dtype.name)
    narrow: np.dtype[np.generic] = np.dtype(getattr(_ml_dtypes(), dtype.name))
    return narrow


@once
def _ml_dtypes() -> object:
    import ml_dtypes

    return ml_dtypes


def to_scalar(number: complex, dtype: DType) -> Scalar:
    """`number` as a `dtype`. Integers wrap; floats without inf saturate."""
    if dtype is BOOL:
        return Scalar(dtype, (int(bool(number)),))
    if dtype.is_integer:
        return Scalar(dtype, (int(number.real) % (1 << dtype.bits),))
    parts = (number.real, number.imag) if dtype.kind == "complex" else (number.real,)
    return Scalar(dtype, tuple(_float_bits(part, dtype.part) for part in parts))


def _float_bits(number: float, dtype: DType) -> int:
    try:
        number = float(number)
    except OverflowError:
        number = math.inf if number > 0 else -math.inf
    if dtype is FLOAT64 or (dtype.name == "float32" and abs(number) < 1e38):
        return int.from_bytes(struct.pack("<d" if dtype is FLOAT64 else "<f", number), "little")
    type, bits = numpy_dtype(dtype), numpy_dtype(dtype.unsigned)
    if not dtype.format.has_inf:
        largest = float(np.array(dtype.format.largest_finite, bits).view(type))
        number = math.copysign(largest, number) if abs(number) > largest else number
    with np.errstate(all="ignore"):
        return int(np.array(number).astype(type).view(bits))
