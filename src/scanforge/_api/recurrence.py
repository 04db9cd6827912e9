"""The public linear recurrence."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, SupportsIndex

import numpy as np

from scanforge._api import scan_options
from scanforge._api.arguments import PYTHON_NUMBERS, Home, common_shape, flag
from scanforge._api.scan_call import Job, call_scan, named, single_result
from scanforge._api.scan_options import INEXACT_KINDS, Restrictions
from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._dtypes import COMPLEX64, COMPLEX128, FLOAT64, DType, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Spec
from scanforge._engine.scalars import to_scalar
from scanforge._frameworks import NUMPY, framework_of, untraced
from scanforge._frameworks.base import Framework
from scanforge._operators.recurrence import Recurrence

_NAME = "linear_recurrence"


@untraced
def linear_recurrence(
    a: Any,
    b: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    log_a: bool = False,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """h[t] = a[t] * h[t-1] + b[t], real or complex; reversed, h[t+1] takes the place of h[t-1].

    Args:
        a: The gates. They broadcast against `b` without a copy, may be real while `b` is complex,
            and are converted straight to the state type, whatever `dtype` is.
        b: The terms.
        axis: The axis of the broadcast shape to run along. Needed above one dimension.
        log_a: Whether `a` holds the logarithms of the gates.

    The other arguments are those of `cumsum`; without `initial` the state starts at 0.
    """
    flags = scan_options.checked_flags((reverse, exclusive, include_initial, return_final))
    limits = Restrictions(where, segments, offsets)
    home = Home((("a", a), ("b", b), ("initial", initial), ("out", out), *limits.members))
    job = _job(
        home, {"a": a, "b": b}, scan_options.given_axis(axis, dim), dtype, flag(log_a, "log_a")
    )
    return single_result(
        *call_scan(home, job, flags, limits, named("initial", initial), named("out", out))
    )


def _job(home: Home, given: Mapping[str, Any], axis: int | None, dtype: Any, log_a: bool) -> Job:
    numbers = {name: x for name, x in given.items() if _is_number(home, x)}
    numbers = {name: x.item() if isinstance(x, np.generic) else x for name, x in numbers.items()}
    if len(numbers) == len(given):
        del numbers["b"]
    arrays = {name: home.array(x, name) for name, x in given.items() if name not in numbers}
    specs = {name: spec for name, (_, spec) in arrays.items()}
    types = {name: COMPLEX128 if isinstance(x, complex) else FLOAT64 for name, x in numbers.items()}
    result = _result_type(home.framework, specs, dtype, COMPLEX128 in types.values())
    types |= {name: spec.dtype for name, spec in specs.items()}
    for name, source in types.items():
        scan_options.check_types(_NAME, INEXACT_KINDS, name, source, result)
    shape = common_shape({name: spec.shape for name, spec in specs.items()})
    scan_options.require_axis(_NAME, axis, shape)
    axis = scan_options.axis_within(_NAME, axis, shape)

    state_type = at_least_float32(result)
    operator = Recurrence(
        result, state_type if types["a"].kind == "complex" else state_type.part, log_a
    )
    inputs = []
    for (name, x), input_type in zip(given.items(), operator.input_types, strict=True):
        if name in numbers:
            inputs.append(to_scalar(numbers[name], input_type))
        else:  # a list counts as the library's default type, but is not rounded to it
            inputs.append(x if framework_of(x) else home.array(x, name, exact=True)[0])
    return Job(operator, RecurrenceRule, inputs, shape, axis, (result,), (0,), hides_identity=True)


def _is_number(home: Home, value: object) -> bool:
    """Whether it has no type of its own. NumPy's scalars have one only among NumPy's arrays."""
    if isinstance(value, np.generic):
        return home.framework is not NUMPY and isinstance(value.item(), PYTHON_NUMBERS)
    return isinstance(value, PYTHON_NUMBERS)


def _result_type(
    framework: Framework, specs: Mapping[str, Spec], dtype: Any, has_complex_number: bool
) -> DType:
    if dtype is not None:
        return scan_options.named_type(_NAME, framework, dtype)
    common = _promoted(framework, *specs.values())
    if not common.is_inexact:
        common = framework.default_float()
    if has_complex_number:
        return COMPLEX128 if common.part is FLOAT64 else COMPLEX64
    return common


@functools.lru_cache(CACHE_SIZE)
def _promoted(framework: Framework, *specs: Spec) -> DType:
    a, b = specs[0], specs[-1]
    if a.dtype is b.dtype or a.dtype.is_float8 or b.dtype.is_float8:
        return a.dtype  # float8 is refused by name later
    common = framework.promote(a, b) if a.dtype.is_inexact or b.dtype.is_inexact else a.dtype
    if common is None:
        raise TypeError(
            f"a has dtype {a.dtype} and b has dtype {b.dtype}, which have no common type here; "
            "pass dtype"
        )
    return common
