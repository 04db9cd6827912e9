"""What every public scan does: apply the options, then run with or without a gradient."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from scanforge._api import restrictions
from scanforge._api.arguments import Home
from scanforge._api.initial import checked_initial
from scanforge._api.restrictions import Offsets
from scanforge._api.scan_options import Flags, Restrictions
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import DType
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Scalar, Spec
from scanforge._engine.overlap import share_elements
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest, result_shape
from scanforge._frameworks.base import Framework
from scanforge._layout import Shape, padded, with_item, without_item
from scanforge._operators.extremes import Extreme
from scanforge._operators.scan import ScanOperator


class Job(NamedTuple):
    """What sets one call apart from those of other scans, checked."""

    operator: ScanOperator
    rule: type[ScanRule]
    # Arrays that broadcast to `shape`, and Scalars.
    inputs: Arrays
    shape: Shape
    axis: int | None
    outputs: tuple[DType, ...]
    # The value of each result where no element has been seen.
    identity: Sequence[complex]
    # Whether the operator's own identity is -0, which must not show.
    hides_identity: bool = False

    def request(self, flags: Flags) -> ScanRequest:
        reverse, exclusive, include_initial, return_final = flags
        finals = self.operator.initial_types if return_final else ()
        return ScanRequest(
            self.operator,
            self.shape,
            self.axis,
            reverse,
            exclusive,
            self.outputs,
            finals,
            include_initial,
        )

    def identities(self) -> list[Scalar]:
        return list(map(to_scalar, self.identity, self.operator.initial_types))

    def default_initial(self, request: ScanRequest, *, masked: bool = False) -> list[Scalar]:
        shows = masked or request.exclusive or request.include_initial or 0 in self.shape
        return self.identities() if self.hides_identity and shows else []


def call_scan(
    home: Home,
    job: Job,
    flags: Flags,
    limits: Restrictions,
    initial: Mapping[str, Any],
    out: Mapping[str, Any],
) -> tuple[Arrays, Arrays]:
    """The outputs and the final values. `initial` and `out` are by name, and may be empty."""
    request, ops = job.request(flags), home.framework.ops
    restrictions.check_combination(limits, flags)
    shape, axis = (job.shape, job.axis) if job.axis is not None else ((math.prod(job.shape),), 0)
    mask = restrictions.checked_mask(home, limits.where, job.shape, job.axis)
    if home.maskable:
        restrictions.check_missing(home, limits.where, job)
    offsets = None if limits.offsets is None else Offsets(home, limits.offsets, shape, axis)
    starts = _checked_starts(home, job, initial, offsets, shape, axis)
    outs = _checked_outs(home, job, request, out, starts)

    marks, collectors = None, []
    if offsets:
        marks = offsets.marks()
        ends = zip(starts or job.identities(), request.finals, strict=False)
        collectors = [offsets.collector(*end, request.reverse) for end in ends]
        starts = [offsets.spread(start, request.reverse) for start in starts]
    elif limits.segments is not None:
        marks = restrictions.id_marks(home, limits.segments, job.shape, job.axis)
        if marks is not None:
            starts = [_with_axis(home, start, len(shape), axis) for start in starts]
    restricted = mask is not None or marks is not None
    starts = starts or job.default_initial(request, masked=mask is not None)

    inputs = job.inputs
    records = _records(home, job, *starts) or ops.traces(*inputs, *starts, mask, marks)
    # The engine flattens a lone array without a temporary one.
    flattens = job.axis is None and (restricted or records or len(inputs) + len(job.outputs) > 2)
    if flattens:
        request = request._replace(shape=shape, axis=axis)
        inputs = [x if isinstance(x, Scalar) else ops.reshape(x, shape) for x in inputs]
        outs = [
            out if out[1].shape else home.array(ops.reshape(out[0], shape), "out") for out in outs
        ]
    if records:
        results = list(job.rule.apply(ops, request, *inputs, *(starts or [None]), mask, marks))
    else:
        results = _run(home, request, inputs, starts, (mask, marks), outs)

    values, finals = results[: len(job.outputs)], results[len(job.outputs) :]
    if flattens and not job.shape:
        final_shape = result_shape(job.request(flags), home.framework)
        values = [ops.reshape(array, final_shape) for array in values]
    if collectors:
        finals = [collect(final) for collect, final in zip(collectors, finals, strict=True)]
    for array in out.values():
        home.framework.mark_written(array)
    return [*out.values(), *values[len(out) :]], finals


def repeater(job: Job, flags: Flags, inputs: tuple[Spec, ...]) -> Callable[..., Array]:
    """The quickest way to repeat a scan with one result and no arrays but its inputs."""
    library = inputs[0].library
    assert isinstance(library, Framework)
    if library.ops.compiles:

        def scan(*arrays: Array) -> Array:
            home, limits = Home((("x", arrays[0]),)), Restrictions(None, None, None)
            return call_scan(home, job._replace(inputs=arrays), flags, limits, {}, {})[0][0]

        return library.ops.compiled(scan)
    request = job.request(flags)
    initial = list(map(library.argument, job.default_initial(request)))
    return engine.scanner(request, inputs, initial)


def _checked_starts(
    home: Home,
    job: Job,
    initial: Mapping[str, Any],
    offsets: Offsets | None,
    shape: Shape,
    axis: int,
) -> list[Array | Scalar]:
    if not initial:
        return []
    highest = job.operator.highest if isinstance(job.operator, Extreme) else None
    dims: list[int | None] = list(range(-len(shape), 0))
    dims[axis : axis + 1] = [None] if offsets else []
    shape, meaning = without_item(shape, axis), "the shape of the input without the axis"
    if offsets:
        shape, meaning = offsets.shape, "the input's shape with one entry for each segment"
    named = zip(initial.items(), job.operator.initial_types, strict=False)
    return [
        checked_initial(home, x, name, dtype, highest, shape, meaning, dims)
        for (name, x), dtype in named
    ]


def _checked_outs(
    home: Home, job: Job, request: ScanRequest, out: Mapping[str, Any], starts: Arrays
) -> list[tuple[Array, Spec]]:
    if not out:
        return []
    shape = result_shape(request, home.framework)
    named = zip(out.items(), job.outputs, strict=False)
    outs = {name: home.output(array, shape, dtype, name) for (name, array), dtype in named}
    for first, second in itertools.combinations(outs, 2):
        if share_elements(outs[first], outs[second]):
            raise ValueError(f"{first} and {second} overlap; pass separate arrays")
    if any(dtype.is_inexact for dtype in job.outputs):
        home.refuse_gradient_into_out(*job.inputs, *starts, *out.values())
    return list(outs.values())


def _records(home: Home, job: Job, *starts: Array) -> bool:
    records = home.framework.ops.records(*job.inputs, *starts)
    return records and any(dtype.is_inexact for dtype in job.outputs)


def _with_axis(home: Home, start: Array | Scalar, rank: int, axis: int) -> Array | Scalar:
    if isinstance(start, Scalar):
        return start
    return home.framework.ops.reshape(
        start, with_item(padded(tuple(start.shape), rank - 1), axis, 1)
    )


def _run(
    home: Home,
    request: ScanRequest,
    inputs: Arrays,
    starts: Arrays,
    limits: Arrays,
    outs: Sequence[tuple[Array, Spec]],
) -> list[Array]:
    argument = home.framework.argument
    mask, marks = (None if array is None else argument(array) for array in limits)
    call = engine.restricted(request, list(map(argument, inputs)), mask, marks)
    initial = list(map(argument, starts))
    return engine.scan_into(outs, *call, initial) if outs else engine.scan(*call, initial)


def named(name: str, value: Any) -> dict[str, Any]:
    """An optional argument, as `call_scan` takes it."""
    return {} if value is None else {name: value}


def single_result(values: Arrays, finals: Arrays) -> Any:
    return (*values, *finals) if finals or len(values) > 1 else values[0]
