"""What every public scan does: check the options, then run with or without a gradient."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from scanforge._api.arguments import PYTHON_NUMBERS, Home, flag, integer
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import BY_NAME, DType
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Argument, Array, Spec
from scanforge._engine.devices import plan_cache
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest, result_shape
from scanforge._frameworks import framework_of, untraced
from scanforge._frameworks.base import Framework
from scanforge._layout import Shape, without_item
from scanforge._operators.scan import ScanOperator


@dataclass(frozen=True, eq=False)
class ScanFunction:
    """What sets one public scan apart from the others."""

    name: str
    operator: Callable[[DType], ScanOperator]
    rule: type[ScanRule]
    identity: float
    # If not, integers become the library's default float.
    takes_integers: bool


@untraced
def call_scan(
    function: ScanFunction,
    x: Any,
    axis: Any,
    dim: Any,
    dtype: Any,
    flags: tuple[Any, Any, Any, Any],
    initial: Any,
    out: Any,
) -> Any:
    framework, home = framework_of(x), None
    if framework and initial is None and out is None:
        spec = framework.describe(x, "x")
    else:
        home = Home((("x", x), ("initial", initial), ("out", out)))
        framework, (x, spec) = home.framework, home.array(x, "x")
    if dim is not None:
        if axis is not None:
            raise TypeError(f"axis={axis!r} and dim={dim!r} are the same argument; give only one")
        axis = integer(dim, "dim")
    elif axis is not None and type(axis) is not int:
        axis = integer(axis, "axis")
    for value in flags:
        if type(value) is not bool:
            flags = _checked_flags(flags)
    call = _check(function, spec, axis, _result_type(function, framework, spec, dtype), flags)
    request, starts = call.request, call.starts
    if not (home or request.finals or framework.records_gradient(x)):
        return call.run_plain(x)

    if home and initial is not None:
        starts = (_initial(home, initial, request, spec),)
    if home and out is not None:
        shape = result_shape(spec, request.axis, request.include_initial)
        target = home.output(out, shape, request.outputs[0])
        if request.outputs[0].is_inexact:
            home.refuse_gradient_into_out(x, initial, out)
        results = engine.scan_into(target, request, ((x, spec),), starts)
        framework.mark_written(out)
    elif framework.records_gradient(x, initial) and request.outputs[0].is_inexact:
        start, kind = starts[0] if starts else (None, None)
        rule = function.rule(request, spec.shape, kind.shape if isinstance(kind, Spec) else None)
        results = list(framework.differentiate(rule, x, start))
    else:
        results = engine.scan(request, ((x, spec),), starts)
    return tuple(results) if request.finals else results[0]


def _checked_flags(flags: tuple[Any, Any, Any, Any]) -> Any:
    return tuple(map(flag, flags, ("reverse", "exclusive", "include_initial", "return_final")))


def _result_type(function: ScanFunction, framework: Framework, x: Spec, dtype: object) -> DType:
    if dtype is not None:
        chosen = framework.to_dtype(dtype)
        if chosen is None:
            raise TypeError(
                f"dtype must be a {framework.name} dtype or its name, such as 'float32', "
                f"that {function.name} supports, not {dtype!r}"
            )
        return chosen
    own = x.encoding.dtype
    if own.is_inexact:
        return own
    return framework.integer_sum_type(own) if function.takes_integers else framework.default_float()


@dataclass(frozen=True)
class _Call:
    request: ScanRequest
    x: Spec
    # The initial value, if the caller gives none.
    starts: tuple[Argument, ...]

    @functools.cached_property
    def run_plain(self) -> Callable[[Array], Array]:
        return engine.scanner(self.request, self.x, self.starts)


@plan_cache
def _check(
    function: ScanFunction, x: Spec, axis: int | None, dtype: DType, flags: tuple[bool, ...]
) -> _Call:
    reverse, exclusive, include_initial, return_final = flags
    if exclusive and include_initial:
        raise ValueError(
            "exclusive and include_initial cannot both be set; "
            "include_initial alone gives the exclusive scan and then the total"
        )
    _check_types(function, x.dtype, dtype)
    if axis is not None:
        rank = max(len(x.shape), 1)
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, len(x.shape), function.name)
        axis = axis % rank if x.shape else None
    operator = function.operator(dtype)
    finals = (operator.state_type,) if return_final else ()
    request = ScanRequest(operator, axis, reverse, exclusive, (dtype,), finals, include_initial)
    if not (exclusive or include_initial or x.size == 0):
        return _Call(request, x, ())
    # Here the identity shows, and an operator's own may be -0.
    identity = to_scalar(function.identity, operator.state_type)
    return _Call(request, x, ((identity, identity.dtype),))


def _check_types(function: ScanFunction, source: DType, result: DType) -> None:
    if source.is_float8:
        raise TypeError(
            f"x has dtype {source}, which {function.name} does not take; cast it to float32"
        )
    if result.is_float8 or not (result.is_inexact or function.takes_integers):
        allowed = [
            name
            for name, other in BY_NAME.items()
            if not other.is_float8 and (other.is_inexact or function.takes_integers)
        ]
        raise TypeError(f"dtype is {result}, but {function.name} gives one of {', '.join(allowed)}")
    if source.kind == "complex" and result.kind != "complex":
        raise TypeError(
            f"dtype is {result}, which would drop the imaginary part of {source} x; "
            "pass x.real, or a complex dtype"
        )


def _initial(home: Home, initial: Any, request: ScanRequest, x: Spec) -> Argument:
    state_type = request.operator.state_type
    if isinstance(initial, np.generic):
        initial = initial.item()
    if isinstance(initial, PYTHON_NUMBERS):
        _refuse_complex_initial(isinstance(initial, complex), state_type)
        if state_type.is_integer and isinstance(initial, float) and not cmath.isfinite(initial):
            raise ValueError(
                f"initial is {initial}, but the scan is in {state_type}; pass an integer"
            )
        return to_scalar(initial, state_type), state_type
    array, spec = home.array(initial, "initial", exact=True)
    _refuse_complex_initial(spec.dtype.kind == "complex", state_type)
    if spec.dtype.is_float8:
        raise TypeError(f"initial has dtype {spec.dtype}; cast it to {state_type}")
    lines = () if request.axis is None else without_item(x.shape, request.axis)
    if not _broadcasts_to(spec.shape, lines):
        raise ValueError(
            f"initial has shape {spec.shape}, which does not broadcast to {lines}, "
            "the shape of x without the axis"
        )
    return array, spec


def _refuse_complex_initial(is_complex: bool, state_type: DType) -> None:
    if is_complex and state_type.kind != "complex":
        raise TypeError(
            f"initial is complex, but the scan is in {state_type}; "
            "pass a real initial, or a complex dtype"
        )


def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
