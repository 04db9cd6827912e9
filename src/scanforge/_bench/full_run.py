"""The cases behind the benchmark page, as one run, so that processes and compilers start once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scanforge._bench.cases import Case
from scanforge._bench.suites import Selection, select
from scanforge._dtypes import BY_NAME

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_MAIN_TYPES = (*(name for name, dtype in BY_NAME.items() if dtype.is_ordinary), *_FLOAT8)
_WIDE_FLOATS = ("float32", "float64", "complex64", "complex128")
_COMMON_TYPES = (*_WIDE_FLOATS, "float16", "bfloat16", "int32", "int64")
_ELEMENTWISE = ("isnan", "isinf", "isfinite", "all_finite", "nextafter", "ulp_distance")
_PRODUCTS_AND_EXTREMES = ("cumprod", "cummax", "cummin")


class _Part(NamedTuple):
    suites: tuple[str, ...]
    functions: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    # Most of a run's time goes to compiling and running the peers.
    has_peers: bool = True


_GRID = ("grid",)
_ON_EVERY_DEVICE = _Part(
    ("programs", "masks", "operator", "libraries", "latency", "calls", "lists", "startup")
)
_STEPS = _Part(("steps", "filters", "first-steps"))

# Where two parts hold the same case, the first counts.
_PARTS = {
    "cuda": (
        _Part(_GRID, ("cumsum", "logcumsumexp", *_ELEMENTWISE), _MAIN_TYPES),
        _Part(_GRID, ("linear_recurrence", *_PRODUCTS_AND_EXTREMES)),
        _Part(_GRID, _PRODUCTS_AND_EXTREMES, _COMMON_TYPES, has_peers=False),
        _Part(("odd",), has_peers=False),
        _Part(("gradient", "training", "options", "layouts", "random")),
        _ON_EVERY_DEVICE,
        _STEPS,
    ),
    "cpu": (
        _Part(_GRID, ("cumsum", "linear_recurrence"), ("float32",)),
        _Part(_GRID, ("cumsum",), _COMMON_TYPES, has_peers=False),
        _Part(_GRID, ("logcumsumexp", *_ELEMENTWISE), _WIDE_FLOATS),
        _Part(_GRID, _ELEMENTWISE, ("float16", "bfloat16")),
        _Part(_GRID, _PRODUCTS_AND_EXTREMES, has_peers=False),
        _Part(("filter",)),
        _ON_EVERY_DEVICE,
        _STEPS,
    ),
}


def full_run(device: str, suites: Sequence[str], selection: Selection) -> list[Case]:
    """Those of the page's cases that are in `suites` and in `selection`."""
    cases: dict[Case, Case] = {}
    for part in _PARTS[device]:
        for case in select(part.suites, Selection(selection.size, part.functions, part.dtypes)):
            if case.suite in suites and selection.includes(case):
                cases.setdefault(case, replace(case, has_peers=part.has_peers))
    return sorted(cases.values(), key=lambda case: suites.index(case.suite))
