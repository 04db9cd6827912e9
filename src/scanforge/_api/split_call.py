"""Checks a call of any scan whose lines are split, across Dask's chunks or across ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from scanforge._api import associative, recurrence, restrictions, scan_options, scans, unary_scan
from scanforge._api.arguments import Home, common_shape, flag, type_name
from scanforge._api.restrictions import Offsets
from scanforge._api.scan_call import Job, _checked_starts, named, single_result
from scanforge._api.scan_options import Flags, Restrictions
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import NoRule
from scanforge._engine.arrays import Array
from scanforge._frameworks import framework_of
from scanforge._layout import resized, without_item

_UNARY = {
    function.name: function
    for function in (
        scans._CUMSUM,
        scans._CUMPROD,
        scans._LOGCUMSUMEXP,
        scans._CUMMAX,
        scans._CUMMIN,
    )
}
SCANS = frozenset({*_UNARY, "linear_recurrence", "associative_scan"})


class SplitCall(NamedTuple):
    home: Home
    job: Job
    flags: Flags
    # Arrays as they were given, or None.
    mask: Array
    ids: Array
    # On the host, and checked.
    offsets: npt.NDArray[np.int64] | None
    # Empty without `initial`.
    starts: Arrays
    # By name, and not yet checked.
    outs: Mapping[str, Any]
    # What the function returns, from the outputs and the finals.
    result: Callable[[Arrays, Arrays], Any]


def checked_call(
    name: str, given: Mapping[str, Any], whole_length: Callable[[Home, int], int] | None = None
) -> SplitCall:
    """`given` holds every parameter of the public function.

    If the arrays are only part of each line, `whole_length` finds the length that offsets cover.
    """
    flags = scan_options.checked_flags(
        (given["reverse"], given["exclusive"], given["include_initial"], given["return_final"])
    )
    limits = Restrictions(given["where"], given["segments"], given["offsets"])
    axis = scan_options.given_axis(given["axis"], given["dim"])
    operands, initial, outs = _members(name, given)
    home = Home((*operands.items(), *initial.items(), *outs.items(), *limits.members))
    result: Callable[[Arrays, Arrays], Any] = single_result
    if name == "associative_scan":
        job, result = _custom_job(home, given, operands, axis)
    elif name == "linear_recurrence":
        log_a = flag(given["log_a"], "log_a")
        job = recurrence._job_for(home, operands, axis, given["dtype"], log_a)
        if not (initial or limits.segments is limits.offsets is None):
            initial = {"initial": 0}  # a bare restart would drop the first gate, even a NaN
    else:
        job = _unary_job(home, name, given, axis, reverse=flags[0])

    restrictions.check_combination(limits, flags)
    mask = None
    if restrictions.checked_mask(home, limits.where, job.shape, job.axis) is not None:
        mask = home.array(limits.where, "where")[0]
    ids = None if limits.segments is None else _checked_ids(home, limits.segments, job)
    shape, axis = (job.shape, job.axis) if job.axis is not None else ((math.prod(job.shape),), 0)
    offsets = bounds = None
    if limits.offsets is not None:
        length = whole_length(home, shape[axis]) if whole_length else shape[axis]
        framework = framework_of(limits.offsets)
        offsets = framework.as_numpy(limits.offsets) if framework else limits.offsets
        bounds = Offsets(Home(()), offsets, resized(shape, axis, length), axis)
        offsets = np.array(offsets, np.int64)
    starts = _checked_starts(home, job, initial, bounds, without_item(shape, axis))
    return SplitCall(home, job, flags, mask, ids, offsets, starts, outs, result)


def _members(name: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """The operands, the initial values and the outputs, each by name."""
    if name != "associative_scan":
        operands = {key: given[key] for key in (("x",) if name in _UNARY else ("a", "b"))}
        return operands, named("initial", given["initial"]), named("out", given["out"])
    return tuple(
        {}
        if given[key] is None and key != "xs"
        else associative._members(given[key], key, given["xs"])
        for key in ("xs", "initial", "out")
    )


def _unary_job(
    home: Home, name: str, given: Mapping[str, Any], axis: int | None, reverse: bool
) -> Job:
    function, (x, spec) = _UNARY[name], home.array(given["x"], "x")
    dtype = unary_scan._type(function, home.framework, spec, given["dtype"])
    job = unary_scan._job(function, x, spec, axis, dtype)
    if flag(given.get("return_indices", False), "return_indices"):
        return unary_scan._with_indices(job, spec, reverse=reverse)
    return job


def _custom_job(
    home: Home, given: Mapping[str, Any], operands: Mapping[str, Any], axis: int | None
) -> tuple[Job, Callable[[Arrays, Arrays], Any]]:
    from scanforge._tracing import custom_operator

    combine, xs, dtype = given["combine"], given["xs"], given["dtype"]
    if not callable(combine):
        raise TypeError(f"combine must be a function of two arguments, not {type_name(combine)}")
    if not operands:
        raise ValueError("xs is an empty tuple; pass at least one array")
    arrays = {name: home.array(x, name) for name, x in operands.items()}
    wanted = (
        [None] * len(arrays) if dtype is None else associative._members(dtype, "dtype", xs).values()
    )
    types = tuple(
        associative._result_type(home, name, spec.dtype, one)
        for (name, (_, spec)), one in zip(arrays.items(), wanted, strict=True)
    )
    shape = common_shape({name: spec.shape for name, (_, spec) in arrays.items()})
    scan_options.require_axis("associative_scan", axis, shape)
    axis = scan_options.axis_within("associative_scan", axis, shape)
    identity = zip(
        associative._members(given["identity"], "identity", xs).items(), types, strict=True
    )
    numbers = tuple(associative._identity(value, name, type) for (name, value), type in identity)
    pack = getattr(xs, "_make", tuple) if isinstance(xs, tuple) else None
    operator, constants = custom_operator(combine, types, numbers, pack)

    def result(*groups: Arrays) -> Any:
        packed = [pack(group) if pack else group[0] for group in groups if group]
        return tuple(packed) if len(packed) > 1 else packed[0]

    inputs = (*(array for array, _ in arrays.values()), *constants)
    return Job(operator, NoRule, inputs, shape, axis, types, numbers), result


def _checked_ids(home: Home, segments: Any, job: Job) -> Array:
    ids, spec = home.array(segments, "segments")
    if not spec.dtype.is_integer and spec.size:
        raise TypeError(
            f"segments has dtype {spec.dtype}, but must hold integer ids; "
            "the cumsum of flags that mark each start gives such ids"
        )
    restrictions._aligned(home, ids, spec, "segments", job.shape, job.axis)
    return ids
