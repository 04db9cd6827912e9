"""The types that an operation takes and gives. They are NumPy's, so NumPy is asked."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from scanforge._dtypes import BOOL, BY_NAME, INT64, UINT64, DType, at_least_float32

# A Python int, float or complex stands for a weak constant, which takes the other operand's type.
Kind = DType | type

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})

_SPELLINGS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "negative": "unary -",
    "less": "< or >",
    "less_equal": "<= or >=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "invert": "~",
    "left_shift": "<<",
    "right_shift": ">>",
    "arctan2": "sf.math.atan2",
}
_FOR_COMPLEX = frozenset(
    {"add", "subtract", "multiply", "divide", "power", "negative", "conjugate"}
    | {"absolute", "equal", "not_equal", "where", "exp", "log", "isnan"}
)


@functools.cache
def signature(op: str, *kinds: Kind) -> tuple[tuple[DType, ...], DType]:
    """The types that the operands are cast to, and the result's."""
    if op not in _FOR_COMPLEX and any(map(_is_complex, kinds)):
        advice = "apply it to .real, .imag or abs(...)"
        raise TypeError(f"combine: {_spelling(op)} is not offered for complex values; {advice}")
    if op == "where":
        common = _resolve("maximum", kinds[1:])[-1]
        return (BOOL, common, common), common
    if op in COMPARISONS:
        return _compared(kinds), BOOL
    *operands, result = _resolve(op, kinds)
    return tuple(operands), result


def _compared(kinds: tuple[Kind, ...]) -> tuple[DType, ...]:
    common = _resolve("maximum", kinds)[-1]
    integers = [kind for kind in kinds if isinstance(kind, DType) and kind.is_integer]
    if common.is_inexact and len(integers) == 2:  # float64 would round them
        return tuple(INT64 if type.kind == "int" else UINT64 for type in integers)
    return common, common


def _resolve(op: str, kinds: tuple[Kind, ...]) -> list[DType]:
    given = (np.dtype(kind.name) if isinstance(kind, DType) else kind for kind in kinds)
    ufunc: Any = getattr(np, op)
    try:
        resolved = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        raise TypeError(_undefined(op, kinds)) from None
    return [at_least_float32(BY_NAME[dtype.name]) for dtype in resolved]


def _undefined(op: str, kinds: tuple[Kind, ...]) -> str:
    names = " and ".join(kind.name if isinstance(kind, DType) else kind.__name__ for kind in kinds)
    if all(kind is BOOL for kind in kinds):
        advice = "use ^ or ~, or make a number with sf.math.where(flag, 1, 0)"
    else:
        advice = (
            "it takes bools, or integers that have a common type; "
            "put comparisons in parentheses, as in (a > 0) & (b > 0)"
        )
    return f"combine: {_spelling(op)} is not defined for {names}; {advice}"


def _spelling(op: str) -> str:
    return _SPELLINGS.get(op, f"sf.math.{op}")


def _is_complex(kind: Kind) -> bool:
    return kind.kind == "complex" if isinstance(kind, DType) else kind is complex


def loses_data(source: Kind, target: DType) -> bool:
    """Whether a cast goes down the ladder complex, float, integer, bool."""
    ranks = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}
    return ranks[source.kind if isinstance(source, DType) else source.__name__] > ranks[target.kind]


def holds(type: DType, number: int) -> bool:
    """Whether an integer type or bool has this value."""
    lowest = -(1 << type.bits - 1) if type.kind == "int" else 0
    return 0 <= number - lowest < (2 if type is BOOL else 1 << type.bits)
