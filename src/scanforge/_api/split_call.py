"""Checks a call of any scan whose lines are split, across Dask's chunks or across ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from scanforge._api import associative, recurrence, restrictions, scan_options, scans, unary_scan
from scanforge._api.arguments import Home, flag
from scanforge._api.restrictions import Offsets
from scanforge._api.scan_call import Job, _checked_starts, named, single_result
from scanforge._api.scan_options import Flags, Restrictions
from scanforge._derivatives.rule import Arrays
from scanforge._engine.arrays import Array
from scanforge._frameworks import framework_of
from scanforge._layout import resized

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
    name: str,
    given: Mapping[str, Any],
    whole_length: Callable[[Home, int], int] | None = None,
    stand_ins: Container[int] = (),
) -> SplitCall:
    """`given` holds every parameter of the public function.

    If the arrays are only part of each line, `whole_length` finds the length that offsets cover.
    `stand_ins` are the ids of arrays whose values mean nothing.
    """
    flags = scan_options.checked_flags(
        (given["reverse"], given["exclusive"], given["include_initial"], given["return_final"])
    )
    limits = Restrictions(given["where"], given["segments"], given["offsets"])
    axis = scan_options.given_axis(given["axis"], given["dim"])
    operands, initial, outs = _members(name, given)
    home = Home((*operands.items(), *initial.items(), *outs.items(), *limits.members), stand_ins)
    result: Callable[[Arrays, Arrays], Any] = single_result
    if name == "associative_scan":
        combine, xs = given["combine"], given["xs"]
        associative._check_operands(combine, xs)
        job, result = associative._job(
            home, combine, xs, given["identity"], given["dtype"], axis, given["assume_associative"]
        )
    elif name == "linear_recurrence":
        log_a = flag(given["log_a"], "log_a")
        job = recurrence._job_for(home, operands, axis, given["dtype"], log_a)
        if not (initial or limits.segments is limits.offsets is None):
            initial = {"initial": 0}  # a bare restart would drop the first gate, even a NaN
    else:
        x, dtype, indices = given["x"], given["dtype"], given.get("return_indices", False)
        job = unary_scan._job_for(_UNARY[name], home, x, axis, dtype, indices, reverse=flags[0])

    restrictions.check_combination(limits, flags)
    mask = ids = None
    if restrictions.checked_mask(home, limits.where, job.shape, job.axis) is not None:
        mask = restrictions.limit_array(home, limits.where, "where", job.shape, job.axis)[0]
    restrictions.check_missing(home, limits.where, job)
    if limits.segments is not None:
        ids, _ = restrictions.checked_ids(home, limits.segments, job.shape, job.axis)
    shape, axis = (job.shape, job.axis) if job.axis is not None else ((math.prod(job.shape),), 0)
    offsets = bounds = None
    if limits.offsets is not None:
        length = whole_length(home, shape[axis]) if whole_length else shape[axis]
        offsets = _on_host(limits.offsets)
        bounds = Offsets(Home(()), offsets, resized(shape, axis, length), axis)
        offsets = np.array(offsets, np.int64)
    starts = _checked_starts(home, job, initial, bounds, shape, axis)
    return SplitCall(home, job, flags, mask, ids, offsets, starts, outs, result)


def _on_host(offsets: Any) -> Any:
    framework = framework_of(offsets)
    if not framework:
        return offsets
    may_be_padded = not framework.is_on_host(offsets, "offsets")
    values = framework.as_numpy(offsets)
    return restrictions.unpadded(values) if may_be_padded else values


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
