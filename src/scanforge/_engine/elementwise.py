"""Runs elementwise functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from scanforge._backends.base import Backend, Launch
from scanforge._dtypes import BOOL, DType
from scanforge._engine import devices, replay
from scanforge._engine.arrays import (
    CACHE_SIZE,
    Argument,
    Array,
    Device,
    Library,
    Scalar,
    Spans,
    Spec,
    source_of,
    words_of,
)
from scanforge._engine.overlap import would_clobber
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.program import MapProgram
from scanforge._layout import (
    Dim,
    Shape,
    Strides,
    broadcast_shapes,
    broadcast_strides,
    dense_strides,
    map_layout,
    memory_order,
)
from scanforge._operators.elementwise import Cast, Function, Map


def map_launch(
    program: MapProgram,
    device: Device,
    shape: Shape,
    strides: Sequence[Strides],
    order: Sequence[int],
) -> Launch:
    if 0 in shape:
        return devices.IDLE
    return devices.backend_for(device).map(program, map_layout(shape, strides, order))


def map_runner(
    program: MapProgram,
    like: Spec,
    shape: Shape,
    strides: Sequence[Strides],
    order: Sequence[int],
) -> devices.Runner:
    """Runs `program` over `shape`, in the library and on the device of `like`."""
    launch = map_launch(program, like.device, shape, strides, order)
    return devices.runner(launch, like.library, like.device)


@devices.plan_cache
def _plan(
    function: Function, result: DType, out: Spec | None, *kinds: Spec | DType
) -> tuple[Library, Callable[[], Array], devices.Runner]:
    arrays = [kind for kind in kinds if isinstance(kind, Spec)]
    shape = broadcast_shapes(*(spec.shape for spec in [*arrays, out] if spec))
    strides = [broadcast_strides(spec.shape, spec.strides, shape) for spec in arrays]
    leader = max(arrays, key=lambda spec: spec.size) if arrays else out
    assert leader, "some operand must be an array"
    guide = out if out and not function.reduces else leader
    order = memory_order(shape, broadcast_strides(guide.shape, guide.strides, shape))
    if out:
        strides.append(broadcast_strides(out.shape, out.strides, shape))
    else:
        strides.append(dense_strides(shape, order, result.itemsize))
    program = Map(function, tuple(map(source_of, kinds)), out.encoding if out else Encoding(result))
    allocate = leader.library.allocator(shape, order, result, leader.device)
    return leader.library, allocate, map_runner(program, leader, shape, strides, order)


def apply(function: Function, result: DType, arguments: Sequence[Argument]) -> Array:
    """A new array of type `result`, in the memory order of the largest argument."""
    library, allocate, run = _plan(function, result, None, *[kind for _, kind in arguments])
    output = allocate()
    addresses, scalars = words_of(arguments)
    run([*addresses, library.address(output), *scalars])
    return output


def mapper(function: Function, result: DType, *kinds: Spec | DType) -> Callable[..., Array]:
    """The quickest way to repeat `apply` on one array, two, or an array and then a Scalar."""
    library, allocate, run = _plan(function, result, None, *kinds)
    address = library.address

    def map_one(array: Array) -> Array:
        output = allocate()
        run((address(array), address(output)))
        return output

    def map_two(first: Array, second: Array) -> Array:
        output = allocate()
        run((address(first), address(second), address(output)))
        return output

    def map_with_scalar(array: Array, scalar: Scalar) -> Array:
        output = allocate()
        run((address(array), address(output), *scalar.words))
        return output

    if len(kinds) == 1:
        return map_one
    return map_two if isinstance(kinds[1], Spec) else map_with_scalar


def copy(array: Array, spec: Spec) -> Array:
    """A dense copy. `spec` is `adapter_of(array).describe(array, name)`."""
    return apply(Cast(spec.dtype), spec.dtype, [(array, spec)])


def apply_into(out: Array, spec: Spec, function: Function, arguments: Sequence[Argument]) -> None:
    library = spec.library
    if would_clobber(out, spec, arguments, in_place=True):
        arguments = [library.argument(apply(function, spec.dtype, arguments))]
        function = Cast(spec.dtype)
    run = _plan(function, spec.dtype, spec, *[kind for _, kind in arguments])[2]
    addresses, scalars = words_of(arguments)
    run([*addresses, library.address(out), *scalars])


def full(shape: Shape, value: Scalar, library: Library, device: Device) -> tuple[Array, Spec]:
    allocate = library.allocator(shape, range(len(shape)), value.dtype, device)
    array = allocate()
    spec, address = library.describe(array, "array"), library.address(array)
    run = _plan(Cast(value.dtype), value.dtype, spec, value.dtype)[2]
    replay.launch(run, [address], value.words, [allocate], [array])
    return array, spec


def holds_everywhere(
    predicate: Callable[[DType], Function],
    arrays: Sequence[tuple[Array, Spec]],
    library: Library,
    device: Device,
    spans: Sequence[Spans] = (),
) -> Array:
    """A 0-d array: whether `predicate` holds for every element of the arrays and spans."""
    allocate, approve, _ = _verdict(library, device)
    verdict = allocate()
    place = library.address(verdict)
    approve((place, 1))
    if len(arrays) > 1 or (arrays and spans):
        spans, arrays = _gathered(spans, arrays, library)
    for encoding, addresses, counts in spans:
        if addresses and encoding.dtype.is_inexact:
            _span_reducer(predicate, library, device, encoding)([*addresses, *counts, place])
    for array, spec in arrays:
        _reducer(predicate, spec)((library.address(array), place))
    return verdict


def holds(predicate: Function, argument: Argument, library: Library, device: Device) -> bool:
    """For every element of one array, or for a number. This waits for the device."""
    allocate, approve, spec = _verdict(library, device)
    verdict = allocate()
    approve((library.address(verdict), 1))
    apply_into(verdict, spec, predicate, [argument])
    return bool(verdict)


def _gathered(
    spans: Sequence[Spans], arrays: Sequence[tuple[Array, Spec]], library: Library
) -> tuple[list[Spans], list[tuple[Array, Spec]]]:
    """The spans, joined by the arrays that have no gaps, and the arrays that are left."""
    by_encoding = {
        span.encoding: Spans(span.encoding, [*span.addresses], [*span.counts]) for span in spans
    }
    left = []
    for array, spec in arrays:
        if count := _span_count(spec):
            if spec.encoding not in by_encoding:
                by_encoding[spec.encoding] = Spans(spec.encoding, [], [])
            _, addresses, counts = by_encoding[spec.encoding]
            addresses.append(library.address(array))
            counts.append(count)
        else:
            left.append((array, spec))
    return list(by_encoding.values()), left


@functools.lru_cache(CACHE_SIZE)
def _span_count(spec: Spec) -> int:
    """The number of elements if they fill the memory from the first one on, and else 0."""
    (size, (stride,)), *inner = map_layout(
        spec.shape, [spec.strides], memory_order(spec.shape, spec.strides)
    )
    return size if not inner and (size == 1 or stride == spec.dtype.itemsize) else 0


@devices.plan_cache
def _span_reducer(
    predicate: Callable[[DType], Function], library: Library, device: Device, encoding: Encoding
) -> devices.Runner:
    """Its words are the addresses, then as many counts, and then the verdict's address."""
    program = Map(predicate(encoding.dtype), (Source(encoding),), Encoding(BOOL))
    backend = devices.backend_for(device)
    reduce_many = backend.reduce_many(program) or _one_by_one(
        backend, program, encoding.dtype.itemsize
    )

    def run(words: Sequence[int], stream: int) -> None:
        count = len(words) // 2
        reduce_many(words[:count], words[count:-1], words[-1], stream)

    return devices.runner(Launch(run), library, device)


def _one_by_one(
    backend: Backend, program: MapProgram, itemsize: int
) -> Callable[[Sequence[int], Sequence[int], int, int], None]:
    @functools.lru_cache(CACHE_SIZE)
    def launch(count: int) -> Launch:
        return backend.map(program, (Dim(count, (itemsize, 0)),))

    def reduce_many(
        addresses: Sequence[int], counts: Sequence[int], verdict: int, stream: int
    ) -> None:
        for address, count in zip(addresses, counts, strict=True):
            launch(count).run((address, verdict), stream)

    return reduce_many


@devices.plan_cache
def _verdict(library: Library, device: Device) -> tuple[Callable[[], Array], devices.Runner, Spec]:
    """How to allocate a 0-d bool array and how to fill it, and its spec."""
    spec = Spec(library, device, Encoding(BOOL), (), ())
    return *_plan(Cast(BOOL), BOOL, spec, BOOL)[1:], spec


@devices.plan_cache
def _reducer(predicate: Callable[[DType], Function], spec: Spec) -> devices.Runner:
    if not spec.dtype.is_inexact:
        return devices.do_nothing
    return _plan(predicate(spec.dtype), BOOL, _verdict(spec.library, spec.device)[2], spec)[2]
