"""Works out, once for each kind of call, which kernels a scan runs and on which memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from scanforge._dtypes import DType
from scanforge._engine import devices
from scanforge._engine.arrays import Array, Library, Spec, source_of
from scanforge._engine.elementwise import map_runner
from scanforge._expr.encoding import Encoding, Source
from scanforge._layout import (
    ScanLayout,
    Shape,
    Strides,
    broadcast_strides,
    ceil_div,
    dense_strides,
    map_layout,
    memory_order,
    resized,
    scan_layout,
    with_item,
    without_item,
)
from scanforge._operators.elementwise import Cast, EmptyLines, Map
from scanforge._operators.scan import ScanOperator
from scanforge._operators.scan_program import Scan
from scanforge._operators.segmented import SegmentedScan

Kinds = tuple[Spec | DType, ...]


class ScanRequest(NamedTuple):
    """A checked call, whose inputs broadcast to `shape`.

    `axis` counts from the front; None flattens the only input. If `segmented`, the last input holds
    marks, and the initial and final values have the whole shape. With an `interval` that
    `checkpoint_interval` gave, the last result is an array of checkpoints.
    """

    operator: ScanOperator
    shape: Shape
    axis: int | None
    reverse: bool
    exclusive: bool
    outputs: tuple[DType, ...]
    finals: tuple[DType, ...] = ()
    include_initial: bool = False
    segmented: bool = False
    interval: int = 0
    # Whether the result is 0-d if the input is, in any library.
    keeps_scalar: bool = False


class ScanPlan(NamedTuple):
    """`run` takes the addresses of the inputs, outputs, initial arrays and finals, then scalars.

    If `segmented`, the initial arrays come before the outputs. Checkpoints follow the finals.
    """

    library: Library
    outputs: list[Callable[[], Array]]
    finals: list[Callable[[], Array]]
    segmented: bool
    run: devices.Runner


def result_shape(request: ScanRequest, library: Library) -> Shape:
    shape, axis, extra = request.shape, request.axis, request.include_initial
    if axis is not None:
        return resized(shape, axis, shape[axis] + extra)
    if shape or extra:
        return (math.prod(shape) + extra,)
    return () if request.keeps_scalar else library.scanned_scalar_shape


@devices.plan_cache
def plan_scan(
    request: ScanRequest, inputs: Kinds, initial: Kinds, outs: tuple[Spec, ...]
) -> ScanPlan:
    if request.axis is None:
        (x,) = inputs
        assert isinstance(x, Spec)
        return _plan_flattened(request, x, initial, outs[0] if outs else None)
    geometry = _Geometry(request, inputs, initial, outs)
    program, like = geometry.program, geometry.like
    if 0 in request.shape:
        run = _empty_lines(geometry)
    else:
        launch = devices.backend_for(like.device).scan(program, geometry.layout())
        run = devices.runner(launch, like.library, like.device)
    if request.include_initial:
        run = _with_first_slots(run, geometry)
    return geometry.plan(run)


@devices.plan_cache
def plan_round_trip(
    outward: ScanRequest, back: ScanRequest, inputs: Kinds, initial: Kinds, checkpoints: Spec | None
) -> ScanPlan | None:
    """The plan of `back` reading the unstored outputs of `outward`, if the device can fuse them."""
    if 0 in back.shape:
        return None
    geometry = _Geometry(back, inputs, initial, (), checkpoints)
    like, programs = geometry.like, _round_trip(outward, geometry.program)
    launch = devices.backend_for(like.device).round_trip(*programs, geometry.layout())
    return launch and geometry.plan(devices.runner(launch, like.library, like.device))


@devices.plan_cache
def checkpoint_interval(
    outward: ScanRequest, back: ScanRequest, inputs: Kinds, initial: Kinds
) -> int:
    """At which that round trip needs checkpoints of `outward`; 0 if it takes none."""
    if 0 in back.shape:
        return 0
    geometry = _Geometry(back, inputs, initial, ())
    backend = devices.backend_for(geometry.like.device)
    return backend.checkpoint_interval(*_round_trip(outward, geometry.program), geometry.layout())


def _round_trip(outward: ScanRequest, back: Scan) -> tuple[Scan, Scan]:
    first = replace(
        back,
        inner=outward.operator,
        outputs=tuple(map(Encoding, outward.outputs)),
        finals=(),
        backwards=outward.reverse,
        exclusive=outward.exclusive,
    )
    return first, replace(back, inputs=(*map(Source, first.outputs), *back.inputs))


class _Geometry:
    """A scan along one axis: its program, and the strides of all its operands."""

    def __init__(
        self,
        request: ScanRequest,
        inputs: Kinds,
        initial: Kinds,
        outs: tuple[Spec, ...],
        checkpoints: Spec | None = None,
    ):
        assert request.axis is not None
        self.request, self.shape, self.axis = request, request.shape, request.axis
        self.like = max((kind for kind in inputs if isinstance(kind, Spec)), key=_distinct_elements)
        self.order = memory_order(self.shape, _strides([self.like], self.shape)[0])
        self.result_shape = result_shape(request, self.like.library)
        self.line_shape, self.line_order = self.shape, self.order
        if not request.segmented:
            self.line_shape = without_item(self.shape, self.axis)
            self.line_order = tuple(d - (d > self.axis) for d in self.order if d != self.axis)

        # The shapes, orders and types of the new arrays that follow the outputs.
        self.ends = [(self.line_shape, self.line_order, dtype) for dtype in request.finals]
        self.checkpoints = [(checkpoints.encoding, checkpoints.strides)] if checkpoints else []
        if request.interval and not checkpoints:
            count = ceil_div(self.shape[self.axis], request.interval)
            dtype = request.operator.state_type
            shape = resized(self.shape, self.axis, count)
            self.ends.append((shape, self.order, dtype))
            self.checkpoints = [(Encoding(dtype), dense_strides(shape, self.order, dtype.itemsize))]

        fresh = request.outputs[len(outs) :]
        outputs = (*(out.encoding for out in outs), *map(Encoding, fresh))
        self.program = (SegmentedScan if request.segmented else Scan)(
            request.operator,
            inputs=tuple(map(source_of, inputs)),
            outputs=outputs,
            initial=tuple(map(source_of, initial)),
            firsts=outputs if request.include_initial else (),
            finals=tuple(map(Encoding, request.finals)),
            backwards=request.reverse,
            exclusive=request.exclusive,
            checkpoints=tuple(encoding for encoding, _ in self.checkpoints),
        )
        self.input_strides = _strides(inputs, self.shape)
        self.output_strides = [out.strides for out in outs]
        self.output_strides += [
            dense_strides(self.result_shape, self.order, dtype.itemsize) for dtype in fresh
        ]
        starts = _strides(initial, self.line_shape)
        finals = [
            dense_strides(self.line_shape, self.line_order, dtype.itemsize)
            for dtype in request.finals
        ]
        self.line_strides: list[Strides] = []
        if request.segmented:
            self.input_strides += starts
            self.output_strides += finals
        else:
            firsts = [without_item(s, self.axis) for s in self.output_strides]
            self.line_strides = starts + firsts * request.include_initial + finals

    def layout(self) -> ScanLayout:
        lines = [with_item(strides, self.axis, 0) for strides in self.line_strides]
        strides = self.input_strides + self.output_strides + lines
        strides += [own for _, own in self.checkpoints]
        layout = scan_layout(self.shape, strides, self.order, self.axis)
        return layout._replace(interval=self.request.interval)

    def plan(self, run: devices.Runner) -> ScanPlan:
        request, library, device = self.request, self.like.library, self.like.device
        return ScanPlan(
            library,
            [library.allocator(self.result_shape, self.order, t, device) for t in request.outputs],
            [library.allocator(*end, device) for end in self.ends],
            request.segmented,
            run,
        )


def _distinct_elements(spec: Spec) -> int:
    return math.prod(size for size, stride in zip(spec.shape, spec.strides, strict=True) if stride)


def _strides(kinds: Sequence[Spec | DType], shape: Shape) -> list[Strides]:
    return [broadcast_strides(k.shape, k.strides, shape) for k in kinds if isinstance(k, Spec)]


def _empty_lines(geometry: _Geometry) -> devices.Runner:
    operands = geometry.program.operands
    if not operands.line_outputs:
        return devices.do_nothing
    lines = geometry.line_shape, geometry.line_strides, geometry.line_order
    run = map_runner(EmptyLines(geometry.program), geometry.like, *lines)
    skipped = len(operands.inputs + operands.outputs)
    return lambda words: run(words[skipped:])


def _with_first_slots(run: devices.Runner, geometry: _Geometry) -> devices.Runner:
    """Splits each output of an `include_initial` scan into its first slot and the rest."""
    operands, reverse = geometry.program.operands, geometry.request.reverse
    firsts = len(operands.inputs + operands.outputs + operands.line_inputs)
    length = geometry.shape[geometry.axis]
    steps = [strides[geometry.axis] for strides in geometry.output_strides]

    def run_split(words: Sequence[int]) -> None:
        split = list(words)
        for index, step in enumerate(steps):
            output = len(operands.inputs) + index
            split[output] += 0 if reverse else step
            split.insert(firsts + index, words[output] + (step * length if reverse else 0))
        run(split)

    return run_split


def _plan_flattened(request: ScanRequest, x: Spec, initial: Kinds, out: Spec | None) -> ScanPlan:
    (dtype,) = request.outputs
    c_order = range(len(x.shape))
    step = out.strides[0] if out and out.shape else dtype.itemsize
    length = x.size + request.include_initial
    target = replace(
        x, encoding=out.encoding if out else Encoding(dtype), shape=(length,), strides=(step,)
    )
    shape = result_shape(request, x.library)
    allocate = x.library.allocator(shape, range(len(shape)), dtype, x.device)

    def along(line: Spec) -> ScanPlan:
        plan = plan_scan(request._replace(shape=line.shape, axis=0), (line,), initial, (target,))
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
