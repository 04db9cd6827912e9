"""The tests for NaN and infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scanforge._adapters import framework_of
from scanforge._calls.arguments import PYTHON_NUMBERS, Home
from scanforge._derivatives.discrete import AllFiniteRule, Elementwise
from scanforge._dtypes import BOOL
from scanforge._engine import elementwise
from scanforge._engine.arrays import Array, Spec
from scanforge._engine.devices import plan_cache
from scanforge._operators.ieee import AllFinite, IsFinite, IsInf, IsNan, Predicate


def isnan(x: Any, /, *, out: Any = None) -> Any:
    """Which elements are NaN, as a bool array. A complex number is if either part is."""
    return _test(IsNan, x, out)


def isinf(x: Any, /, *, out: Any = None) -> Any:
    """Which elements are infinite, as a bool array. A complex number is if either part is."""
    return _test(IsInf, x, out)


def isfinite(x: Any, /, *, out: Any = None) -> Any:
    """Which elements are neither NaN nor infinite, as a bool array."""
    return _test(IsFinite, x, out)


def all_finite(arrays: Any, /) -> Any:
    """Whether every element of an array, or of a list or tuple of arrays, is finite.

    The answer is a 0-d bool array on the arrays' device, so the call never waits for a GPU.
    """
    framework = framework_of(arrays)
    if framework and not framework.ops.traces(arrays):
        spec = framework.describe(arrays, "arrays")
        return elementwise.holds_everywhere(AllFinite, ((arrays, spec),), framework, spec.device)
    if (
        isinstance(arrays, list | tuple)
        and arrays
        and (verdict := _of_plain_list(arrays)) is not None
    ):
        return verdict
    if isinstance(arrays, list | tuple) and not all(isinstance(a, PYTHON_NUMBERS) for a in arrays):
        named = [(f"arrays[{index}]", array) for index, array in enumerate(arrays)]
    else:
        named = [("arrays", arrays)]
    home = Home(named)
    checked = [home.array(array, name, exact=True, dims=()) for name, array in named]
    ops = home.framework.ops
    if ops.traces(*(array for array, _ in checked)):
        return ops.apply_fused(AllFiniteRule(), *(array for array, _ in checked))[0]
    return elementwise.holds_everywhere(AllFinite, checked, home.framework, home.device)


def _of_plain_list(arrays: Sequence[Any]) -> Array | None:
    """None where the list needs a closer look, or an error that names one of its arrays."""
    framework = framework_of(arrays[0])
    if not framework or framework.ops.traces(arrays[0]) or not (found := framework.spans(arrays)):
        return None
    spans, others = found
    device = framework.describe(arrays[0], "arrays[0]").device
    described = [(array, framework.describe(array, "arrays")) for array in others]
    return elementwise.holds_everywhere(AllFinite, described, framework, device, spans)


def _test(predicate: type[Predicate], x: Any, out: Any) -> Any:
    framework = framework_of(x)
    if framework and out is None:
        spec = framework.describe(x, "x")
        if framework.ops.traces(x):
            return framework.ops.apply(Elementwise(predicate(spec.dtype), BOOL), x)[0]
        return _tester(predicate, spec)(x)
    home = Home((("x", x), ("out", out)))
    x, spec = home.array(x, "x", exact=True)
    if out is None:
        return _tester(predicate, spec)(x)
    elementwise.apply_into(*home.output(out, spec.shape, BOOL), predicate(spec.dtype), ((x, spec),))
    home.framework.mark_written(out)
    return out


@plan_cache
def _tester(predicate: type[Predicate], x: Spec) -> Callable[[Array], Array]:
    return elementwise.mapper(predicate(x.dtype), BOOL, x)
