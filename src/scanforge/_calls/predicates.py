"""The tests for NaN and infinity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scanforge._adapters import adapter_of
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement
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
    adapter = adapter_of(arrays)
    if adapter and not adapter.ops.traces(arrays):
        spec = adapter.describe(arrays, "arrays")
        return elementwise.holds_everywhere(AllFinite, ((arrays, spec),), adapter, spec.device)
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
    placement = Placement(named)
    checked = [placement.array(array, name, exact=True, dims=()) for name, array in named]
    ops = placement.adapter.ops
    if ops.traces(*(array for array, _ in checked)):
        return ops.apply_fused(AllFiniteRule(), *(array for array, _ in checked))[0]
    return elementwise.holds_everywhere(AllFinite, checked, placement.adapter, placement.device)


def _of_plain_list(arrays: Sequence[Any]) -> Array | None:
    """None where the list needs a closer look, or an error that names one of its arrays."""
    adapter = adapter_of(arrays[0])
    if not adapter or adapter.ops.traces(arrays[0]) or not (found := adapter.spans(arrays)):
        return None
    spans, others = found
    device = adapter.describe(arrays[0], "arrays[0]").device
    described = [(array, adapter.describe(array, "arrays")) for array in others]
    return elementwise.holds_everywhere(AllFinite, described, adapter, device, spans)


def _test(predicate: type[Predicate], x: Any, out: Any) -> Any:
    adapter = adapter_of(x)
    if adapter and out is None:
        spec = adapter.describe(x, "x")
        if adapter.ops.traces(x):
            return adapter.ops.apply(Elementwise(predicate(spec.dtype), BOOL), x)[0]
        return _tester(predicate, spec)(x)
    placement = Placement((("x", x), ("out", out)))
    x, spec = placement.array(x, "x", exact=True)
    if out is None:
        return _tester(predicate, spec)(x)
    elementwise.apply_into(
        *placement.output(out, spec.shape, BOOL), predicate(spec.dtype), ((x, spec),)
    )
    placement.adapter.mark_written(out)
    return out


@plan_cache
def _tester(predicate: type[Predicate], x: Spec) -> Callable[[Array], Array]:
    return elementwise.mapper(predicate(x.dtype), BOOL, x)
