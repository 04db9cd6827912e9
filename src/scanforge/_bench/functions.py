"""The functions that the benchmark knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from scanforge._bench import references
from scanforge._bench.cases import Case
from scanforge._bench.expectation import Expectation
from scanforge._dtypes import BY_NAME

_FLOAT8 = tuple(name for name, dtype in BY_NAME.items() if dtype.is_float8)
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_INEXACT = (*_FLOATS, "complex64", "complex128")
_EXACT = tuple(name for name, dtype in BY_NAME.items() if not dtype.is_inexact)


def _like_input(case: Case) -> int:
    dtype = BY_NAME[case.keywords.get("dtype", case.dtype)]
    return case.elements * dtype.itemsize


def _like_input_or_int64(case: Case) -> int:
    return _like_input(case) if BY_NAME[case.dtype].is_inexact else 8 * case.elements


@dataclass(frozen=True)
class Function:
    # Called with the device, the case and the input arrays.
    reference: Callable[..., Expectation]
    dtypes: tuple[str, ...]
    usual_dtypes: tuple[str, ...] = ("float32",)
    result_bytes: Callable[[Case], int] = _like_input
    is_scan: bool = False
    arity: int = 1
    # Without some NaN and inf in its input, a constant would pass for a predicate.
    needs_special_values: bool = False
    # Called like `reference`, with the cotangent as a last array.
    gradient_reference: Callable[..., Expectation] | None = None


_PREDICATE = Function(
    references.predicate,
    _INEXACT + _FLOAT8,
    result_bytes=lambda case: case.elements,
    needs_special_values=True,
)

FUNCTIONS = {
    "cumsum": Function(
        references.cumsum,
        _INEXACT + _EXACT,
        result_bytes=_like_input_or_int64,
        is_scan=True,
    ),
    "logcumsumexp": Function(
        references.logcumsumexp,
        _INEXACT,
        usual_dtypes=("float32", "complex64"),
        is_scan=True,
        gradient_reference=references.logcumsumexp_gradient,
    ),
    "isnan": _PREDICATE,
    "isinf": _PREDICATE,
    "isfinite": _PREDICATE,
    "all_finite": Function(references.all_finite, _INEXACT + _FLOAT8, result_bytes=lambda _: 1),
    "nextafter": Function(references.nextafter, _FLOATS + _FLOAT8, arity=2),
    "ulp_distance": Function(
        references.ulp_distance,
        _FLOATS + _FLOAT8,
        result_bytes=lambda case: 8 * case.elements,
        arity=2,
    ),
}
