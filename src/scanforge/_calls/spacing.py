"""The functions that step along the floats."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from scanforge._adapters import NUMPY, adapter_of
from scanforge._adapters.base import Adapter
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement, common_shape, integer
from scanforge._derivatives.ieee import Elementwise, NextAfterRule
from scanforge._dtypes import FLOAT64, INT64, DType
from scanforge._engine import elementwise
from scanforge._engine.arrays import CACHE_SIZE, Argument, Array, Scalar, Spec
from scanforge._engine.devices import plan_cache
from scanforge._engine.scalars import python_number, to_scalar
from scanforge._layout import Shape
from scanforge._operators.ieee import FloatPair, NextAfter, UlpDistance


def nextafter(x: Any, toward: Any, /, *, steps: int = 1, out: Any = None) -> Any:
    """The float next to `x` in the direction of `toward`, exact in every real float type.

    The arguments broadcast, and a Python number takes the other argument's type. `steps=n` gives
    what n calls would. The slope is 1 in `x` and 0 in `toward`.
    """
    if out is None and type(steps) is int and steps == 1:
        result = _plain(NextAfter, x, toward)
        if result is not None:
            return result
    steps = integer(steps, "steps")
    if steps < 0:
        raise ValueError(f"steps must be 0 or more, not {steps}; `toward` sets the direction")
    placement = Placement((("x", x), ("toward", toward), ("out", out)))
    arguments, dtype, shape = _float_pair(placement, {"x": x, "toward": toward})
    if steps != 1:
        count = Scalar(dtype.unsigned, (min(steps, (1 << dtype.bits) - 1),))
        arguments.append((count, count.dtype))
    if out is not None:
        target = placement.output(out, shape, dtype)
        placement.refuse_gradient_into_out(x, toward, out)
        elementwise.apply_into(*target, NextAfter(dtype), arguments)
        placement.adapter.mark_written(out)
        return out
    if placement.adapter.ops.follows(x, toward):
        rule = NextAfterRule(dtype, (_shape(arguments[0][1]), _shape(arguments[1][1]), shape))
        return placement.adapter.ops.apply(rule, *(value for value, _ in arguments))[0]
    return elementwise.apply(NextAfter(dtype), dtype, arguments)


def ulp_distance(x: Any, y: Any, /) -> Any:
    """How many `nextafter` steps lie between `x` and `y`, as a saturating int64 array.

    The two zeros are 0 apart. A NaN gives the largest int64.
    """
    result = _plain(UlpDistance, x, y)
    if result is not None:
        return result
    placement = Placement((("x", x), ("y", y)))
    arguments, dtype, _ = _float_pair(placement, {"x": x, "y": y})
    if placement.adapter.ops.traces(x, y):
        rule = Elementwise(UlpDistance(dtype), placement.adapter.available(INT64))
        return placement.adapter.ops.apply(rule, *(value for value, _ in arguments))[0]
    return elementwise.apply(UlpDistance(dtype), INT64, arguments)


def _plain(function: type[FloatPair], x: Any, y: Any) -> Array | None:
    """The result of the commonest calls, which a small one gets sooner here; else None."""
    adapter = adapter_of(x)
    is_number = type(y) in (float, int)
    if not adapter or not (is_number or type(y) is type(x)) or adapter.ops.follows(x, y):
        return None
    first = adapter.describe(x, "x")
    name = "toward" if function is NextAfter else "y"
    run = _plain_plan(function, first, None if is_number else adapter.describe(y, name))
    return run and run(x, to_scalar(y, first.dtype) if is_number else y)


@plan_cache
def _plain_plan(
    function: type[FloatPair], x: Spec, y: Spec | None
) -> Callable[[Array, Array], Array] | None:
    alike = y is None or (y.dtype, y.shape, y.device) == (x.dtype, x.shape, x.device)
    if x.dtype.kind != "float" or not alike:
        return None
    result = x.dtype if function is NextAfter else INT64
    return elementwise.mapper(function(x.dtype), result, x, y or x.dtype)


def _float_pair(
    placement: Placement, values: dict[str, Any]
) -> tuple[list[Argument], DType, Shape]:
    """The two arguments, their common type and their common shape."""
    arrays, numbers = {}, {}
    for name, value in values.items():
        if isinstance(value, np.generic) and placement.adapter is not NUMPY:
            value = python_number(value)
        if not isinstance(value, PYTHON_NUMBERS) or isinstance(value, np.generic):
            arrays[name] = placement.array(value, name)
        elif isinstance(value, complex):
            raise TypeError(f"{name} must be a real float, not the complex number {value}")
        else:
            numbers[name] = value
    if not arrays:
        bits = np.array(to_scalar(numbers.pop("x"), FLOAT64).words[0], np.uint64)
        arrays["x"] = placement.array(bits.view(np.float64)[()], "x")
    dtype, shape = _common(placement.adapter, *((name, spec) for name, (_, spec) in arrays.items()))
    for name, (_, spec) in arrays.items():
        # A list counts as the library's default type, but is not rounded to it.
        if spec.dtype is not dtype and isinstance(values[name], list | tuple):
            arrays[name] = placement.array(values[name], name, exact=True)
    arguments: list[Argument] = [
        arrays.get(name) or (to_scalar(numbers[name], dtype), dtype) for name in values
    ]
    return arguments, dtype, shape


@functools.lru_cache(CACHE_SIZE)
def _common(adapter: Adapter, *arrays: tuple[str, Spec]) -> tuple[DType, Shape]:
    first, last = arrays[0][1], arrays[-1][1]
    types = " and ".join(f"{name} has dtype {spec.dtype}" for name, spec in arrays)
    dtype: DType | None = first.dtype
    if first.dtype is not last.dtype:
        if first.dtype.is_minifloat or last.dtype.is_minifloat:
            raise TypeError(f"{types}; floats of 8 bits or fewer must match, so cast one of them")
        dtype = adapter.promote(first, last)
    if dtype is None or dtype.kind != "float":
        raise TypeError(f"{types}, but real floats are needed; cast to one such as float32")
    return dtype, common_shape({name: spec.shape for name, spec in arrays})


def _shape(kind: Spec | DType) -> Shape:
    return kind.shape if isinstance(kind, Spec) else ()
