"""The functions that a `combine` of `associative_scan` may call.

They also take plain numbers and NumPy arrays, so the same `combine` runs in a plain loop. Types
promote as in NumPy, and special values follow IEEE 754 without a warning.
"""

import typing as _typing

import numpy as _np

from scanforge._tracing import trace as _trace

__all__ = [
    "abs",
    "atan2",
    "cos",
    "exp",
    "isnan",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sin",
    "sqrt",
    "where",
]

# A traced element, a number or a NumPy array.
_Value: _typing.TypeAlias = _typing.Any


def _call(op: str, *operands: _Value) -> _Value:
    for operand in operands:
        if isinstance(operand, _trace.Traced):
            return _trace.apply(op, *operands)
    with _np.errstate(all="ignore"):
        result = getattr(_np, op)(*operands)
    return result[()] if op == "where" else result  # alone, it gives a 0-d array for numbers


def where(condition: _Value, if_true: _Value, if_false: _Value, /) -> _Value:
    """`if_true` where `condition` is nonzero, else `if_false`. A NaN in the other does no harm."""
    return _call("where", condition, if_true, if_false)


def maximum(a: _Value, b: _Value, /) -> _Value:
    """The larger of two real values, or NaN if either is NaN."""
    return _call("maximum", a, b)


def minimum(a: _Value, b: _Value, /) -> _Value:
    """The smaller of two real values, or NaN if either is NaN."""
    return _call("minimum", a, b)


def abs(x: _Value, /) -> _Value:
    """The magnitude of a real or complex value. The lowest signed integer stays as it is."""
    return _call("absolute", x)


def sqrt(x: _Value, /) -> _Value:
    """The square root of a real value: NaN below 0."""
    return _call("sqrt", x)


def exp(x: _Value, /) -> _Value:
    """e to the power of a real or complex value."""
    return _call("exp", x)


def log(x: _Value, /) -> _Value:
    """The natural logarithm: -inf at 0, NaN for a negative real, the principal value if complex."""
    return _call("log", x)


def log1p(x: _Value, /) -> _Value:
    """log(1 + x) of a real value, accurate also where x is tiny."""
    return _call("log1p", x)


def sin(x: _Value, /) -> _Value:
    """The sine of a real angle in radians. In a scan, NaN beyond 2^50 in magnitude."""
    return _call("sin", x)


def cos(x: _Value, /) -> _Value:
    """The cosine of a real angle in radians. In a scan, NaN beyond 2^50 in magnitude."""
    return _call("cos", x)


def atan2(y: _Value, x: _Value, /) -> _Value:
    """The angle of the point (x, y), from -pi to pi."""
    return _call("arctan2", y, x)


def isnan(x: _Value, /) -> _Value:
    """Whether a value, or either part of a complex one, is NaN."""
    return _call("isnan", x)
