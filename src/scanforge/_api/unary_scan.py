"""Calls of the scans that take one array."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from scanforge._api import scan_options
from scanforge._api.arguments import Home, flag
from scanforge._api.scan_call import Job, call_scan, named, repeater, single_result
from scanforge._api.scan_options import Flags, Restrictions
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import INT32, INT64, DType, Kind
from scanforge._engine.arrays import Array, Spec
from scanforge._engine.devices import plan_cache
from scanforge._engine.scalars import to_scalar
from scanforge._frameworks import framework_of
from scanforge._frameworks.base import Framework
from scanforge._operators.extremes import Extreme, IndexedExtreme
from scanforge._operators.scan import ScanOperator


@dataclass(frozen=True, eq=False)
class ScanFunction:
    """What sets one of them apart from the others."""

    name: str
    operator: Callable[[DType], ScanOperator]
    rule: type[ScanRule]
    # Of its results.
    kinds: Collection[Kind]
    # The result's type for a bool or integer input.
    for_integers: Callable[[Framework, DType], DType]
    # None if it depends on the type.
    identity: float | None


def call_unary(
    function: ScanFunction,
    x: Any,
    axis: Any,
    dim: Any,
    dtype: Any,
    flags: Flags,
    initial: Any,
    where: Any,
    segments: Any,
    offsets: Any,
    out: Any,
    return_indices: Any = False,
) -> Any:
    if dim is not None or type(axis) is not int:
        axis = scan_options.given_axis(axis, dim)
    for value in flags:
        if type(value) is not bool:
            flags = scan_options.checked_flags(flags)
    framework = framework_of(x)
    if (
        framework
        and None is initial is where is segments is offsets is out
        and False is return_indices is flags[-1]
        and (framework.ops.compiles or not framework.ops.follows(x))
    ):
        spec = framework.describe(x, "x")
        return _plain(function, spec, axis, _type(function, framework, spec, dtype), flags)(x)

    limits, flags = Restrictions(where, segments, offsets), scan_options.checked_flags(flags)
    home = Home((("x", x), ("initial", initial), ("out", out), *limits.members))
    job = _job_for(function, home, x, axis, dtype, return_indices, reverse=flags[0])
    return single_result(
        *call_scan(home, job, flags, limits, named("initial", initial), named("out", out))
    )


def _job_for(
    function: ScanFunction,
    home: Home,
    x: Any,
    axis: int | None,
    dtype: object,
    return_indices: object,
    *,
    reverse: bool,
) -> Job:
    x, spec = home.array(x, "x", exact=dtype is not None, maskable=True)
    job = _job(function, x, spec, axis, _type(function, home.framework, spec, dtype))
    if flag(return_indices, "return_indices"):
        return _with_indices(job, spec, reverse=reverse)
    return job


def _type(function: ScanFunction, framework: Framework, x: Spec, dtype: object) -> DType:
    if dtype is not None:
        return scan_options.named_type(function.name, framework, dtype)
    own = x.encoding.dtype
    return own if own.is_inexact else function.for_integers(framework, own)


@plan_cache
def _plain(
    function: ScanFunction, x: Spec, axis: int | None, dtype: DType, flags: Flags
) -> Callable[[Array], Array]:
    """Most calls have no other array and no gradient, and a small one feels every check."""
    job = _job(function, None, x, axis, dtype)
    return repeater(job, scan_options.checked_flags(flags), (x,))


def _job(function: ScanFunction, x: Array, spec: Spec, axis: int | None, dtype: DType) -> Job:
    scan_options.check_types(function.name, function.kinds, "x", spec.dtype, dtype)
    axis = scan_options.axis_within(function.name, axis, spec.shape)
    operator = function.operator(dtype)
    identity = operator.weakest if isinstance(operator, Extreme) else function.identity
    assert identity is not None
    hides = function.identity == 0
    return Job(operator, function.rule, (x,), spec.shape, axis, (dtype,), (identity,), hides)


def _with_indices(job: Job, x: Spec, *, reverse: bool) -> Job:
    assert isinstance(job.operator, Extreme)
    length = x.size if job.axis is None else x.shape[job.axis]
    index_type = INT32 if length < 2**31 else INT64
    return job._replace(
        operator=IndexedExtreme(job.operator.dtype, job.operator.highest, index_type, reverse),
        inputs=(*job.inputs, *[to_scalar(length - 1, index_type)] * reverse),
        outputs=(*job.outputs, x.library.available(INT64)),
    )
