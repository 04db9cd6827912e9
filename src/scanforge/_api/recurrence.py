"""The public linear recurrence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex

import numpy as np

from scanforge._api import scan_options
from scanforge._api.arguments import PYTHON_NUMBERS, Home, common_shape, flag
from scanforge._api.capture import capturable
from scanforge._api.scan_call import Job, call_scan, named, repeater, single_result
from scanforge._api.scan_options import INEXACT_KINDS, Flags, Restrictions
from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._dtypes import COMPLEX64, COMPLEX128, FLOAT64, DType, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Array, Spec
from scanforge._engine.devices import plan_cache
from scanforge._engine.scalars import python_number, to_scalar
from scanforge._frameworks import NUMPY, framework_of
from scanforge._frameworks.base import Framework
from scanforge._operators.recurrence import Recurrence

_NAME = "linear_recurrence"


@capturable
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
    axis, log_a = scan_options.given_axis(axis, dim), flag(log_a, "log_a")
    framework = framework_of(b)
    if (
        framework
        and framework is framework_of(a)
        and None is dtype is initial is where is segments is offsets is out
        and not flags[-1]
        and (framework.ops.compiles or not framework.ops.follows(a, b))
    ):
        specs = framework.describe(a, "a"), framework.describe(b, "b")
        # Integers take the library's default float, which may change between calls.
        is_typed = specs[1].dtype.is_inexact or specs[0].dtype.is_inexact
        if is_typed and specs[0].device == specs[1].device and specs[0].shape and specs[1].shape:
            return _plain(framework, *specs, axis, log_a, flags)(a, b)

    limits = Restrictions(where, segments, offsets)
    home = Home((("a", a), ("b", b), ("initial", initial), ("out", out), *limits.members))
    job = _job_for(home, {"a": a, "b": b}, axis, dtype, log_a)
    if initial is None and not (segments is None and offsets is None):
        initial = 0  # a bare restart would drop the first gate, even a NaN
    return single_result(
        *call_scan(home, job, flags, limits, named("initial", initial), named("out", out))
    )


@plan_cache
def _plain(
    framework: Framework, a: Spec, b: Spec, axis: int | None, log_a: bool, flags: Flags
) -> Callable[..., Array]:
    """Most calls have no other array and no gradient, and a small one feels every check."""
    return repeater(_job(framework, {"a": a, "b": b}, {}, axis, None, log_a), flags, (a, b))


def _job_for(
    home: Home, given: Mapping[str, Any], axis: int | None, dtype: Any, log_a: bool
) -> Job:
    numbers = {name: x for name, x in given.items() if _is_number(home, x)}
    numbers = {name: python_number(x) for name, x in numbers.items()}
    if len(numbers) == len(given):
        del numbers["b"]
    specs = {
        name: home.array(x, name, maskable=True)[1]
        for name, x in given.items()
        if name not in numbers
    }
    job = _job(home.framework, specs, numbers, axis, dtype, log_a)
    inputs = []
    for (name, x), input_type in zip(given.items(), job.operator.input_types, strict=True):
        if name in numbers:
            inputs.append(to_scalar(numbers[name], input_type))
        else:  # a list counts as the library's default type, but is not rounded to it
            inputs.append(
                x if framework_of(x) else home.array(x, name, exact=True, maskable=True)[0]
            )
    return job._replace(inputs=inputs)


def _job(
    framework: Framework,
    specs: Mapping[str, Spec],
    numbers: Mapping[str, complex],
    axis: int | None,
    dtype: Any,
    log_a: bool,
) -> Job:
    """Without its inputs."""
    types = {name: COMPLEX128 if isinstance(x, complex) else FLOAT64 for name, x in numbers.items()}
    result = _result_type(framework, specs, dtype, COMPLEX128 in types.values())
    types |= {name: spec.dtype for name, spec in specs.items()}
    for name, source in types.items():
        scan_options.check_types(_NAME, INEXACT_KINDS, name, source, result)
    shape = common_shape({name: spec.shape for name, spec in specs.items()})
    scan_options.require_axis(_NAME, axis, shape)
    axis = scan_options.axis_within(_NAME, axis, shape)
    state_type = at_least_float32(result)
    gate_type = state_type if types["a"].kind == "complex" else state_type.part
    operator = Recurrence(result, gate_type, log_a)
    return Job(operator, RecurrenceRule, (), shape, axis, (result,), (0,), hides_identity=True)


def _is_number(home: Home, value: object) -> bool:
    """Whether it has no type of its own. NumPy's scalars have one only among NumPy's arrays."""
    if isinstance(value, np.generic):
        return home.framework is not NUMPY and isinstance(python_number(value), PYTHON_NUMBERS)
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
