"""The functions that the benchmark knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from scanforge._bench import references
from scanforge._bench.cases import Case, Contents
from scanforge._bench.expectation import Check
from scanforge._dtypes import BY_NAME

_MINIFLOATS = tuple(name for name, dtype in BY_NAME.items() if dtype.is_minifloat)
_NARROW = tuple(name for name, dtype in BY_NAME.items() if not dtype.is_ordinary)
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_INEXACT = (*_FLOATS, "complex64", "complex128")
_EXACT = tuple(name for name, dtype in BY_NAME.items() if not dtype.is_inexact)


def _like_input(case: Case) -> int:
    dtype = BY_NAME[case.keywords.get("dtype", case.dtype)]
    return case.elements * dtype.itemsize


def _like_input_or_int64(case: Case) -> int:
    return _like_input(case) if BY_NAME[case.dtype].is_inexact else 8 * case.elements


def _with_indices(case: Case) -> int:
    return _like_input(case) + (8 * case.elements if case.keywords.get("return_indices") else 0)


@dataclass(frozen=True)
class Function:
    # Called with the device, the case and the input arrays.
    reference: Callable[..., Check]
    dtypes: tuple[str, ...]
    usual_dtypes: tuple[str, ...] = ("float32",)
    result_bytes: Callable[[Case], int] = _like_input
    is_scan: bool = False
    operands: tuple[Contents, ...] = ("normal",)
    # Called like `reference`, with the cotangent as a last array.
    gradient_reference: Callable[..., Check] | None = None
    # The unit of forward and backward together: so many array passes, and its name.
    gradient_unit: tuple[int, str] = (2, "copies of the input")
    # The suites that run it without being asked for it by name; None is all.
    usual_suites: tuple[str, ...] | None = None
    has_indices: bool = False


_PREDICATE = Function(
    references.predicate,
    _INEXACT + _NARROW,
    result_bytes=lambda case: case.elements,
    # Without some NaN and inf in its input, a constant would pass for a predicate.
    operands=("special",),
)
_EXTREME = Function(
    references.extreme,
    _FLOATS + _MINIFLOATS + _EXACT,
    result_bytes=_with_indices,
    is_scan=True,
    usual_suites=("startup",),
    has_indices=True,
)
_TWO_ARRAYS: tuple[Contents, ...] = ("normal", "normal")

FUNCTIONS = {
    "cumsum": Function(
        references.cumsum,
        (*_INEXACT, "complex32", *_EXACT),
        result_bytes=_like_input_or_int64,
        is_scan=True,
        gradient_reference=references.cumsum_gradient,
    ),
    "logcumsumexp": Function(
        references.logcumsumexp,
        (*_INEXACT, "complex32"),
        usual_dtypes=("float32", "complex64"),
        is_scan=True,
        gradient_reference=references.logcumsumexp_gradient,
    ),
    "linear_recurrence": Function(
        references.linear_recurrence,
        _INEXACT,
        usual_dtypes=("float32", "complex64"),
        is_scan=True,
        # Positive, so that the recipe in log space can do without complex numbers.
        operands=("gates", "positive"),
        gradient_reference=references.linear_recurrence_gradient,
        # Forward reads a and b and writes h; backward reads a, h and the cotangent and writes two.
        gradient_unit=(8, "units of their least traffic, 8 array passes"),
        usual_suites=(
            "grid",
            "odd",
            "calls",
            "gradient",
            "training",
            "masks",
            "filter",
            "libraries",
            "startup",
        ),
    ),
    "cumprod": Function(
        references.cumprod,
        (*_INEXACT, "complex32", *_EXACT),
        result_bytes=_like_input_or_int64,
        is_scan=True,
        operands=("factors",),
        usual_suites=("startup",),
    ),
    "cummax": _EXTREME,
    "cummin": _EXTREME,
    "isnan": _PREDICATE,
    "isinf": _PREDICATE,
    "isfinite": _PREDICATE,
    "all_finite": Function(references.all_finite, _INEXACT + _NARROW, result_bytes=lambda _: 1),
    "nextafter": Function(references.nextafter, _FLOATS + _MINIFLOATS, operands=_TWO_ARRAYS),
    "ulp_distance": Function(
        references.ulp_distance,
        _FLOATS + _MINIFLOATS,
        result_bytes=lambda case: 8 * case.elements,
        operands=_TWO_ARRAYS,
    ),
}
