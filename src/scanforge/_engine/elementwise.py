"""Runs elementwise functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scanforge._dtypes import BOOL, DType
from scanforge._engine import devices
from scanforge._engine.arrays import (
    Argument,
    Array,
    Device,
    Library,
    Scalar,
    Spec,
    source_of,
    words_of,
)
from scanforge._engine.overlap import would_clobber
from scanforge._expr.program import MapProgram
from scanforge._layout import (
    Shape,
    Strides,
    broadcast_shapes,
    broadcast_strides,
    dense_strides,
    map_layout,
    memory_order,
)
from scanforge._operators.elementwise import Cast, Function, Map
from scanforge._operators.encoding import Encoding


def map_runner(
    program: MapProgram,
    like: Spec,
    shape: Shape,
    strides: Sequence[Strides],
    order: Sequence[int],
) -> devices.Runner:
    """Runs `program` over `shape`, in the library and on the device of `like`."""
    if 0 in shape:
        return devices.do_nothing
    launch = devices.backend_for(like.device).map(program, map_layout(shape, strides, order))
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
    guide = out if out and not function.vetoes else leader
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
    """A dense copy. `spec` is `framework_of(array).describe(array, name)`."""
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
    array = library.allocator(shape, range(len(shape)), value.dtype, device)()
    spec = library.describe(array, "array")
    apply_into(array, spec, Cast(value.dtype), [(value, value.dtype)])
    return array, spec


def holds_everywhere(
    predicate: Callable[[DType], Function],
    arrays: Sequence[tuple[Array, Spec]],
    library: Library,
    device: Device,
) -> Array:
    """A 0-d array: whether no element of any array is vetoed by `predicate`."""
    allocate, approve, _ = _verdict(library, device)
    verdict = allocate()
    place = library.address(verdict)
    approve((place, 1))
    for array, spec in arrays:
        _veto(predicate, spec)((library.address(array), place))
    return verdict


@devices.plan_cache
def _verdict(library: Library, device: Device) -> tuple[Callable[[], Array], devices.Runner, Spec]:
    """How to allocate a 0-d bool array and how to fill it, and its spec."""
    spec = Spec(library, device, Encoding(BOOL), (), ())
    return *_plan(Cast(BOOL), BOOL, spec, BOOL)[1:], spec


@devices.plan_cache
def _veto(predicate: Callable[[DType], Function], spec: Spec) -> devices.Runner:
    if not spec.dtype.is_inexact:
        return devices.do_nothing
    return _plan(predicate(spec.dtype), BOOL, _verdict(spec.library, spec.device)[2], spec)[2]
