"""Works out, once for each kind of call, which kernels a scan runs and on which memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from scanforge._dtypes import DType
from scanforge._engine import devices
from scanforge._engine.arrays import Array, Spec, source_of
from scanforge._engine.elementwise import map_runner
from scanforge._layout import (
    ScanLayout,
    Shape,
    Strides,
    broadcast_strides,
    dense_strides,
    map_layout,
    memory_order,
    scan_layout,
    with_item,
    without_item,
)
from scanforge._operators.elementwise import Cast, EmptyLines, Map
from scanforge._operators.encoding import Encoding, Source
from scanforge._operators.scan import Scan, ScanOperator


class ScanRequest(NamedTuple):
    """A checked call. `axis` counts from the front; None flattens the only input."""

    operator: ScanOperator
    axis: int | None
    reverse: bool
    exclusive: bool
    outputs: tuple[DType, ...]
    finals: tuple[DType, ...] = ()
    include_initial: bool = False


class ScanPlan(NamedTuple):
    """`run` takes the addresses of the inputs, outputs, initial arrays and finals, then scalars."""

    outputs: list[Callable[[], Array]]
    finals: list[Callable[[], Array]]
    run: devices.Runner


def result_shape(spec: Spec, axis: int | None, include_initial: bool) -> Shape:
    if axis is not None:
        return with_item(without_item(spec.shape, axis), axis, spec.shape[axis] + include_initial)
    if not spec.shape and not include_initial:
        return spec.library.scanned_scalar_shape
    return (spec.size + include_initial,)


@devices.plan_cache
def plan_scan(
    request: ScanRequest,
    inputs: tuple[Spec, ...],
    initial: tuple[Spec | DType, ...],
    out: Spec | None,
) -> ScanPlan:
    if request.axis is None:
        return _plan_flattened(request, inputs[0], initial, out)
    geometry = _Geometry(request, inputs, initial, out)
    program, like = geometry.program, inputs[0]
    if like.size:
        launch = devices.backend_for(like.device).scan(program, geometry.layout())
        run = devices.runner(launch, like.library, like.device)
    else:
        run = _empty_lines(geometry, like)
    if request.include_initial:
        run = _with_first_slot(run, geometry)
    return geometry.plan(run)


@devices.plan_cache
def plan_round_trip(
    outward: ScanRequest,
    back: ScanRequest,
    inputs: tuple[Spec, ...],
    initial: tuple[Spec | DType, ...],
) -> ScanPlan | None:
    """The plan of `back` reading the unstored outputs of `outward`, if the device can fuse them."""
    like = inputs[0]
    if not like.size:
        return None
    geometry = _Geometry(back, inputs, initial, None)
    second = geometry.program
    first = Scan(
        outward.operator,
        inputs=second.inputs[: len(outward.operator.input_types)],
        outputs=tuple(map(Encoding, outward.outputs)),
        initial=second.initial[: len(outward.operator.initial_types)],
        backwards=outward.reverse,
        exclusive=outward.exclusive,
    )
    second = replace(second, inputs=first.outputs + second.inputs)
    launch = devices.backend_for(like.device).round_trip(first, second, geometry.layout())
    return launch and geometry.plan(devices.runner(launch, like.library, like.device))


class _Geometry:
    """A scan along one axis: its program, and the strides of all its operands."""

    def __init__(
        self,
        request: ScanRequest,
        inputs: tuple[Spec, ...],
        initial: tuple[Spec | DType, ...],
        out: Spec | None,
    ):
        assert request.axis is not None
        self.request, self.like, self.axis = request, inputs[0], request.axis
        self.shape = self.like.shape
        self.order = memory_order(self.shape, self.like.strides)
        self.result_shape = result_shape(self.like, self.axis, request.include_initial)
        self.line_shape = without_item(self.shape, self.axis)
        self.line_order = [d - (d > self.axis) for d in self.order if d != self.axis]

        outputs = (out.encoding,) if out else tuple(map(Encoding, request.outputs))
        self.program = Scan(
            request.operator,
            inputs=tuple(spec.encoding for spec in inputs),
            outputs=outputs,
            initial=tuple(map(source_of, initial)),
            firsts=outputs if request.include_initial else (),
            finals=tuple(map(Encoding, request.finals)),
            backwards=request.reverse,
            exclusive=request.exclusive,
        )
        self.input_strides = [spec.strides for spec in inputs]
        self.output_strides = [
            out.strides if out else dense_strides(self.result_shape, self.order, dtype.itemsize)
            for dtype in request.outputs
        ]
        self.line_strides: list[Strides] = [
            broadcast_strides(kind.shape, kind.strides, self.line_shape)
            for kind in initial
            if isinstance(kind, Spec)
        ]
        if request.include_initial:
            self.line_strides += [without_item(s, self.axis) for s in self.output_strides]
        self.line_strides += [
            dense_strides(self.line_shape, self.line_order, dtype.itemsize)
            for dtype in request.finals
        ]

    def layout(self) -> ScanLayout:
        lines = [with_item(strides, self.axis, 0) for strides in self.line_strides]
        strides = self.input_strides + self.output_strides + lines
        return scan_layout(self.shape, strides, self.order, self.axis)

    def plan(self, run: devices.Runner) -> ScanPlan:
        allocator, device = self.like.library.allocator, self.like.device
        return ScanPlan(
            [allocator(self.result_shape, self.order, t, device) for t in self.request.outputs],
            [allocator(self.line_shape, self.line_order, t, device) for t in self.request.finals],
            run,
        )


def _empty_lines(geometry: _Geometry, like: Spec) -> devices.Runner:
    operands = geometry.program.operands
    if not operands.line_outputs:
        return devices.do_nothing
    program = EmptyLines(geometry.program)
    run = map_runner(program, like, geometry.line_shape, geometry.line_strides, geometry.line_order)
    skipped = len(operands.inputs + operands.outputs)
    return lambda words: run(words[skipped:])


def _with_first_slot(run: devices.Runner, geometry: _Geometry) -> devices.Runner:
    """Splits the one output of an `include_initial` scan into its first slot and the rest."""
    operands, reverse = geometry.program.operands, geometry.request.reverse
    output = len(operands.inputs)
    first = output + 1 + len(operands.line_inputs)
    step = geometry.output_strides[0][geometry.axis]
    to_first, to_rest = (step * geometry.shape[geometry.axis], 0) if reverse else (0, step)

    def run_split(words: Sequence[int]) -> None:
        split = list(words)
        split[output] += to_rest
        split.insert(first, words[output] + to_first)
        run(split)

    return run_split


def _plan_flattened(
    request: ScanRequest, x: Spec, initial: tuple[Spec | DType, ...], out: Spec | None
) -> ScanPlan:
    (dtype,) = request.outputs
    c_order = range(len(x.shape))
    step = out.strides[0] if out and out.shape else dtype.itemsize
    length = x.size + request.include_initial
    target = replace(
        x, encoding=out.encoding if out else Encoding(dtype), shape=(length,), strides=(step,)
    )
    shape = result_shape(x, None, request.include_initial)
    allocate = x.library.allocator(shape, range(len(shape)), dtype, x.device)

    def along(line: Spec) -> ScanPlan:
        plan = plan_scan(request._replace(axis=0), (line,), initial, target)
        return plan._replace(outputs=[allocate])

    dims = map_layout(x.shape, [x.strides], c_order)
    if len(dims) == 1 or not x.size:
        return along(replace(x, shape=(x.size,), strides=dims[0].strides))

    # No one stride walks the input in C order. Gather it into the output, and scan that in place.
    cast = Map(Cast(dtype), (Source(x.encoding),), target.encoding)
    gather = map_runner(
        cast, x, x.shape, [x.strides, dense_strides(x.shape, c_order, step)], c_order
    )
    plan = along(replace(target, shape=(x.size,)))
    offset = step if request.include_initial and not request.reverse else 0

    def run(words: Sequence[int]) -> None:
        gathered = words[1] + offset
        gather((words[0], gathered))
        plan.run([gathered, *words[1:]])

    return plan._replace(run=run)
