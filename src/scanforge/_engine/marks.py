"""Turns segment ids and offsets into marks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from scanforge._backends.base import Launch
from scanforge._dtypes import INT32, INT64, UINT8
from scanforge._engine import devices, elementwise, replay, scan
from scanforge._engine.arrays import Array, Scalar, Spec, source_of
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._expr.encoding import Encoding, Source
from scanforge._layout import dense_strides, memory_order, resized
from scanforge._operators.cumsum import Sum
from scanforge._operators.elementwise import Map
from scanforge._operators.extremes import Extreme
from scanforge._operators.marks import (
    HIGHEST,
    LOWEST,
    IdChanges,
    OffsetMarks,
    SegmentEnd,
    SegmentNumbers,
)


def from_ids(ids: Array, spec: Spec, axis: int) -> Array:
    """An array of the shape of `ids`, whose axis must have at least two elements."""
    allocate, run = _id_marker(spec, axis)
    marks = allocate()
    replay.launch(run, [*map(spec.library.address, (ids, marks))], (), [allocate], [marks])
    return marks


@devices.plan_cache
def _id_marker(ids: Spec, axis: int) -> tuple[Callable[[], Array], devices.Runner]:
    library, length, step = ids.library, ids.shape[axis], ids.strides[axis]
    order = memory_order(ids.shape, ids.strides)
    allocate = library.allocator(ids.shape, order, UINT8, ids.device)
    strides = [ids.strides] * 3 + [dense_strides(ids.shape, order, 1)]
    mark_step, itemsize = strides[-1][axis], ids.dtype.itemsize
    sized = zip(ids.shape, ids.strides, strides[-1], strict=True)
    is_dense = all(size == 1 or own == dense * itemsize for size, own, dense in sized)

    def changes(ends: Source) -> Map:
        return Map(IdChanges(ids.dtype), (*[source_of(ids)] * 3, ends), Encoding(UINT8))

    if is_dense and ids.size:
        lines, backend = ids.size // (length * mark_step), devices.backend_for(ids.device)
        if launch := backend.stencil(changes(Source(Encoding(UINT8))), lines, length, mark_step):
            return allocate, devices.runner(launch, library, ids.device)

    launch_over = functools.partial(elementwise.map_launch, changes(source_of(UINT8)), ids.device)
    edge = launch_over(resized(ids.shape, axis, 1), strides, order).run
    if is_dense:
        # One long loop is faster than a short one for each line. The edges are then put right.
        inner = launch_over((ids.size - 2 * mark_step,), [(itemsize,)] * 3 + [(1,)], (0,)).run
    else:
        inner = launch_over(resized(ids.shape, axis, length - 2), strides, order).run

    def mark(addresses: Sequence[int], stream: int) -> None:
        first, target = addresses
        last = first + (length - 1) * step
        inner((first, first + step, first + 2 * step, target + mark_step, 0), stream)
        edge((first, first, first + step, target, LOWEST), stream)
        edge((last - step, last, last, target + (length - 1) * mark_step, HIGHEST), stream)

    return allocate, devices.runner(Launch(mark), library, ids.device)


def never_falling(offsets: Array, spec: Spec, length: int) -> Array:
    """Each unchecked offset as the largest so far, so that padding makes empty segments."""
    request = ScanRequest(Extreme(spec.dtype, True), spec.shape, 0, False, False, (spec.dtype,))
    return scan.scan(request, [(offsets, spec)])[0]


def from_offsets(offsets: Array, spec: Spec, length: int, *, checked: bool) -> Array:
    """A 1-D array. Whatever the offsets are, nothing outside it is touched."""
    marks, _ = elementwise.full((length,), Scalar(UINT8, (0,)), spec.library, spec.device)
    addresses = [*map(spec.library.address, (offsets, marks))]
    replay.launch(_offset_marker(spec, checked), addresses, [length], (), ())
    return marks


@devices.plan_cache
def _offset_marker(offsets: Spec, checked: bool) -> devices.Runner:
    (count,), (step,) = offsets.shape, offsets.strides

    def launch(stray: bool, size: int) -> Launch:
        program, strides = OffsetMarks(offsets.encoding, stray), [(step,), (step,), (0,)]
        return elementwise.map_launch(program, offsets.device, (size,), strides, (0,))

    ends, strays = launch(False, count - 1), launch(True, int(not checked))

    def mark(words: Sequence[int], stream: int) -> None:
        first, *others = words
        ends.run((first, first + step, *others), stream)
        strays.run((first, first + (count - 1) * step, *others), stream)

    return devices.runner(Launch(mark), offsets.library, offsets.device)


def segment_numbers(offsets: Array, spec: Spec, length: int, *, highest: bool) -> Array:
    """A line with each segment's number at one of its ends, and -1 elsewhere."""
    library, shape = spec.library, (spec.size - 1,)
    ones = elementwise.full(shape, to_scalar(1, INT32), library, spec.device)
    (counts,) = scan.scan(ScanRequest(Sum(INT32), shape, 0, False, False, (INT32,)), [ones])
    numbers, _ = elementwise.full((length,), to_scalar(-1, INT32), library, spec.device)
    addresses = [*map(library.address, (offsets, counts, numbers))]
    replay.launch(_numberer(spec, highest), addresses, [length], (), ())
    return numbers


@devices.plan_cache
def _numberer(offsets: Spec, highest: bool) -> devices.Runner:
    program, shape = SegmentNumbers(offsets.encoding, highest), (offsets.size - 1,)
    strides = [offsets.strides, offsets.strides, (INT32.itemsize,), (0,)]
    launch = elementwise.map_launch(program, offsets.device, shape, strides, (0,))

    def number(words: Sequence[int], stream: int) -> None:
        launch.run((words[0], words[0] + offsets.strides[0], *words[1:]), stream)

    return devices.runner(Launch(number), offsets.library, offsets.device)


def segment_ends(offsets: Array, spec: Spec, length: int, *, highest: bool, other: int) -> Array:
    """The index of one end of each segment, or `other` if it is empty."""
    bounds = [spec.library.argument(view) for view in (offsets[:-1], offsets[1:])]
    numbers = [(to_scalar(number, INT64), INT64) for number in (length, other)]
    return elementwise.apply(SegmentEnd(INT64, highest), INT64, [*bounds, *numbers])
