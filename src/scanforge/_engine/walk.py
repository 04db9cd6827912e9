"""Runs a walk on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

from scanforge._dtypes import UINT32, DType
from scanforge._engine import cuts, devices, elementwise, replay
from scanforge._engine.arrays import Argument, Array, Device, Library, Spec, source_of, words_of
from scanforge._engine.scalars import to_scalar
from scanforge._expr.encoding import Encoding
from scanforge._expr.walk import INTERVAL, Port, Walk, WalkProgram
from scanforge._layout import Dim, Shape, Strides, WalkLayout, ceil_div, dense_strides


class Extent(NamedTuple):
    """The sizes that a walk leaves open."""

    length: int
    lanes: Shape
    # Along the time of the ports that have an `entry`.
    entries: int = 0

    def shape(self, port: Port, core: Shape, length: int | None = None) -> Shape:
        if length is None:
            length = self.length if port.entry is None else self.entries
        places = (port.time, *port.lanes, *port.core)
        sizes = dict(zip(places, (length, *self.lanes, *core), strict=True))
        return tuple(sizes.get(dim, 1) for dim in range(port.rank))


def results_of(walk: Walk, extent: Extent) -> list[tuple[Shape, DType]]:
    """The outputs, and then the saves if the walk writes them."""
    results = [(extent.shape(x.port, x.value.shape), x.dtype) for x in walk.outputs]
    for number, port in () if walk.back else walk.saved:
        start, saves = walk.starts[number], ceil_div(extent.length, INTERVAL)
        results.append((extent.shape(port, start.shape, saves), start.type))
    return results


def run(
    walk: Walk, extent: Extent, library: Library, device: Device, arguments: Sequence[Argument]
) -> list[Array]:
    """New arrays, as in `results_of`. The arguments are the inputs, then any saves to read."""
    plan = _plan(walk, extent, library, device, *[kind for _, kind in arguments])
    results = [allocate() for allocate in plan.allocators]
    count = len(walk.inputs)
    addresses, scalars = words_of(arguments[:count])
    addresses += map(library.address, (*results, *[saved for saved, _ in arguments[count:]]))
    # Those that were filled with zeros have been noted with that launch.
    allocators, made = (list(compress(x, plan.is_blank)) for x in (plan.allocators, results))
    replay.launch(plan.run, addresses, scalars, allocators, made)
    return results


def compiles_ahead(device: Device) -> bool:
    return devices.backend_for(device).compiles_ahead


def prepare(
    walk: Walk, extent: Extent, library: Library, device: Device, kinds: Sequence[Spec | DType]
) -> None:
    """Starts to compile what `run` needs for such arguments."""
    _plan(walk, extent, library, device, *kinds)


def specs_of(walk: Walk, extent: Extent, library: Library, device: Device) -> list[Spec]:
    """Of what `run` returns."""
    return [
        Spec(
            library, device, Encoding(x), shape, dense_strides(shape, range(len(shape)), x.itemsize)
        )
        for shape, x in results_of(walk, extent)
    ]


class _Plan(NamedTuple):
    allocators: list[Callable[[], Array]]
    is_blank: list[bool]
    run: devices.Runner


@devices.plan_cache
def _plan(
    walk: Walk, extent: Extent, library: Library, device: Device, *kinds: Spec | DType
) -> _Plan:
    def allocator(shape: Shape, dtype: DType, is_blank: bool) -> Callable[[], Array]:
        if not is_blank:
            return lambda: elementwise.full(shape, to_scalar(0, dtype), library, device)[0]
        return library.allocator(shape, range(len(shape)), dtype, device)

    count, results, is_empty = len(walk.inputs), results_of(walk, extent), 0 in extent.lanes
    indexed = {place for place, x in enumerate(walk.outputs) if x.port.entry is not None}
    stored = [
        *results[: len(walk.outputs)],
        *(_exact(library, *x) for x in results[len(walk.outputs) :]),
    ]
    is_blank = [not (is_empty or place in indexed) for place in range(len(stored))]
    allocators = [allocator(*x, blank) for x, blank in zip(stored, is_blank, strict=True)]
    if is_empty:
        return _Plan(allocators, is_blank, devices.do_nothing)
    program = WalkProgram(walk, tuple(map(source_of, kinds[:count])))
    given, saves = (
        [(kind.shape, kind.strides) for kind in part if isinstance(kind, Spec)]
        for part in (kinds[:count], kinds[count:])
    )
    made = [(x, dense_strides(x, range(len(x)), dtype.itemsize)) for x, dtype in results]
    layout = _layout(program, extent, [*given, *made, *saves])
    launch = cuts.launch(devices.backend_for(device), program, layout, extent.lanes)
    return _Plan(allocators, is_blank, devices.runner(launch, library, device))


def _exact(library: Library, shape: Shape, dtype: DType) -> tuple[Shape, DType]:
    """A save of a type that the library lacks is kept as its bits, along one more dimension."""
    is_available = library.available(dtype) is dtype
    return (shape, dtype) if is_available else ((*shape, dtype.bits // 32), UINT32)


def _layout(
    program: WalkProgram, extent: Extent, arrays: Sequence[tuple[Shape, Strides]]
) -> WalkLayout:
    ports = [port for port, _ in program.arrays]

    def strides(places: Sequence[int | None]) -> Strides:
        return tuple(
            0 if place is None or shape[place] == 1 else own[place]
            for place, (shape, own) in zip(places, arrays, strict=True)
        )

    lanes: list[Dim] = []
    for number, size in enumerate(extent.lanes):
        lane = Dim(size, strides([port.lanes[number] for port in ports]))
        if lanes and lanes[-1].strides == tuple(size * stride for stride in lane.strides):
            lanes[-1] = Dim(lanes[-1].size * size, lane.strides)
        elif size > 1:
            lanes.append(lane)
    return WalkLayout(
        Dim(extent.length, strides([port.time for port in ports])),
        tuple(lanes) or (Dim(1, (0,) * len(ports)),),
        tuple(
            tuple(own[place] for place in port.core)
            for port, (_, own) in zip(ports, arrays, strict=True)
        ),
    )
