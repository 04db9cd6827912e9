"""Python numbers as kernel arguments.

The calling thread may be set to flush subnormals, so those never pass through a float conversion.
"""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
import numpy.typing as npt

from scanforge._dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, DType
from scanforge._engine.arrays import Scalar
from scanforge._first_use import once

# Of float32 and bfloat16. The subnormals of narrower floats are normal in float32.
_SMALLEST_NORMAL = 2.0**-126
_SINGLE_STEP = 2.0**-149


def numpy_dtype(dtype: DType) -> np.dtype[np.generic]:
    if hasattr(np, dtype.name):
        return np.dtype(dtype.name)
    narrow: np.dtype[np.generic] = np.dtype(getattr(_ml_dtypes(), dtype.name))
    return narrow


def numpy_has(dtype: DType) -> bool:
    """Older releases of ml_dtypes lack some of the types."""
    return hasattr(np, dtype.name) or hasattr(_ml_dtypes(), dtype.name)


@once
def _ml_dtypes() -> object:
    import ml_dtypes

    return ml_dtypes


def python_number(value: Any) -> Any:
    """One of NumPy's numbers as Python's. Anything else stays as it is, a time included."""
    if not isinstance(value, np.generic) or value.dtype.kind in "mM":
        return value
    if isinstance(value, np.complex64):
        return complex(python_number(value.real), python_number(value.imag))
    number = value.item()
    if number == 0 and (isinstance(value, np.float32) or value.dtype.type.__name__ == "bfloat16"):
        bits = int(value.view(f"u{value.itemsize}")) << 32 - 8 * value.itemsize
        return (bits & 0x7FFFFFFF) * (-_SINGLE_STEP if bits >> 31 else _SINGLE_STEP)
    return number


def converted(values: npt.NDArray[Any], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """`values.astype(dtype)`, which keeps subnormals and does not warn."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if values.dtype.char + dtype.char in ("df", "DF"):
        parts = [(values.real, result.real)]
        if dtype.kind == "c":
            parts.append((values.imag, result.imag))
        for wide, narrow in parts:
            is_tiny = abs(wide) < _SMALLEST_NORMAL
            tiny = wide[is_tiny]
            steps = np.rint(abs(tiny) / _SINGLE_STEP).astype(np.uint32)
            narrow.view(np.uint32)[is_tiny] = steps | np.signbit(tiny).astype(np.uint32) << 31
    return result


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
    if abs(number) < _SMALLEST_NORMAL and number and (dtype is FLOAT32 or dtype is BFLOAT16):
        steps = round(abs(number) / _SMALLEST_NORMAL * (1 << dtype.format.fraction_bits))
        return steps | (number < 0) << dtype.bits - 1
    if dtype is FLOAT64 or (dtype is FLOAT32 and abs(number) < 1e38):
        return int.from_bytes(struct.pack("<d" if dtype is FLOAT64 else "<f", number), "little")
    type, bits = numpy_dtype(dtype), numpy_dtype(dtype.unsigned)
    if not math.isnan(number):
        low, high = dtype.format.ends
        if number <= low and not dtype.format.is_signed:
            return 0
        number = min(max(number, low), high)
    elif dtype.format.nan is None:
        raise ValueError(f"a number is NaN, which {dtype} cannot hold; cast the array to float32")
    with np.errstate(all="ignore"):
        return int(np.array(number).astype(type).view(bits))
