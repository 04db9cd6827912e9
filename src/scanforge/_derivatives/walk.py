"""A walk as a rule. Its derivatives of every order are walks too, so none stores all states."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from scanforge._derivatives.broadcast import sum_to
from scanforge._derivatives.marks import SAME_OFFSETS
from scanforge._derivatives.rule import ArrayOps, Arrays, Frame, Rule, Shapes
from scanforge._dtypes import DType, at_least_float32
from scanforge._engine import walk as engine
from scanforge._engine.arrays import CACHE_SIZE, CPU, Array, Device, Library, Scalar, Spec
from scanforge._engine.devices import is_first_time
from scanforge._engine.walk import Extent
from scanforge._expr import walk_derivatives
from scanforge._expr.walk import Port, Walk
from scanforge._expr.walk_derivatives import Derived, Target
from scanforge._layout import Shape

_Item = TypeVar("_Item")
Kinds = Sequence[Spec | DType]

_cached = functools.lru_cache(CACHE_SIZE)
_saving = _cached(walk_derivatives.saving)
_jvp_walk = _cached(walk_derivatives.jvp_walk)
_vjp_walk = _cached(walk_derivatives.vjp_walk)
_is_linear = _cached(walk_derivatives.is_linear)


@dataclass(frozen=True)
class _OfWalk(Rule):
    # Always a forward one.
    walk: Walk
    extent: Extent
    # For each input, whether its gradient may be asked for.
    wanted: tuple[bool, ...] = ()

    needed_inputs = slice(None)
    is_holomorphic = False

    def recorded(self, ops: ArrayOps, inputs: Arrays) -> Rule:
        return self.for_gradients([() if ops.pulls(x) else None for x in inputs])

    def takes_array(self, place: int) -> bool:
        return True

    @property
    def launched(self) -> Walk:
        return self.walk

    def frame(self, shapes: Shapes) -> Frame:
        walk = self.launched
        saves, outputs = [port for _, port in walk.saved], [x.port for x in walk.outputs]
        ports = (*walk.inputs, *((*saves, *outputs) if walk.back else (*outputs, *saves)))
        return Frame(self.extent.lanes, places=[port.lanes for port in ports])

    def within(self, shape: Shape) -> Rule:
        return replace(self, extent=self.extent._replace(lanes=shape))

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        arguments = list(map(library.argument, inputs))
        device = next((kind.device for _, kind in arguments if type(kind) is Spec), CPU)
        if self.wanted:
            self.anticipate(library, device, [kind for _, kind in arguments])
        return tuple(engine.run(self.launched, self.extent, library, device, arguments))

    def anticipate(self, library: Library, device: Device, kinds: Kinds) -> None:
        """May start to compile what follows a run on such inputs."""

    def _targets(self, ops: ArrayOps, inputs: Arrays) -> tuple[Target | None, ...]:
        return tuple(
            _target(self.extent, port, tuple(x.shape), ops.type_of(x)) if is_wanted else None
            for port, x, is_wanted in zip(self.walk.inputs, inputs, self.wanted, strict=False)
        )

    def _batched(self, size: int, inputs: Arrays) -> tuple[Walk, Extent]:
        """With a further, first lane."""
        own = inputs[: len(self.walk.inputs)]
        varying = tuple(None if type(x) is Scalar else x.shape[0] != 1 for x in own)
        extent = self.extent._replace(lanes=(size, *self.extent.lanes))
        return _with_lane(self.walk, varying), extent


@dataclass(frozen=True)
class WalkRule(_OfWalk):
    """From a walk's inputs, of which at least one is an array, to its outputs and any saves."""

    # Hears which outputs have cotangents, before the backward pass is planned.
    on_pull: Callable[[tuple[bool, ...]], None] | None = field(default=None, compare=False)

    @property
    def saves(self) -> int:
        return len(self.walk.saves)

    @property
    def likely_cotangents(self) -> tuple[bool, ...]:
        """The sequences get them, and a last state only if it is alone."""
        outputs = self.walk.outputs
        given = tuple(x.dtype.is_inexact for x in outputs)
        timed = (x.port.time is not None and x.port.entry is None for x in outputs)
        sequences = tuple(map(operator.and_, given, timed))
        return sequences if any(sequences) else given

    def for_gradients(self, shapes: Shapes) -> WalkRule:
        wanted = _given(shapes)
        return WalkRule(_recording(self.walk, wanted), self.extent, wanted, self.on_pull)

    def anticipate(self, library: Library, device: Device, kinds: Kinds) -> None:
        """The first time that it is recorded, both passes compile at once."""
        is_worth_it = any(self.wanted) and engine.compiles_ahead(device)
        if is_worth_it and is_first_time(self.walk, self.wanted, device):
            engine.prepare(self.walk, self.extent, library, device, kinds)
            self.prepare_backward(library, device, kinds, self.likely_cotangents)

    def prepare_backward(
        self, library: Library, device: Device, kinds: Kinds, given: tuple[bool, ...]
    ) -> Sequence[int]:
        """For dense cotangents of the `given` outputs. Returns which inputs get gradients."""
        walk, count = self.walk, len(self.walk.outputs)
        results = engine.specs_of(walk, self.extent, library, device)
        targets = tuple(
            _target(self.extent, port, x.shape, x.dtype) if wanted and type(x) is Spec else None
            for port, x, wanted in zip(walk.inputs, kinds, self.wanted, strict=False)
        )
        with contextlib.suppress(ValueError):  # a pass that is too large may never be asked for
            back, numbers, saved = _vjp_walk(_saving(walk), given, targets, conjugated=True)
            if numbers:
                read = *itertools.compress(results, given), *(results[count + n] for n in saved)
                engine.prepare(back, self.extent, library, device, (*kinds, *read))
            return numbers
        return ()

    def is_linear(self, inputs: Collection[int]) -> bool:
        return _is_linear(self.walk, frozenset(inputs))

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        count, targets = len(self.walk.outputs), self._targets(ops, inputs)
        saves, cotangents = outputs[count:], cotangents[:count]
        if self.on_pull:
            self.on_pull(_given(cotangents))
        gradients = _pulled(ops, self.walk, self.extent, inputs, saves, cotangents, targets)
        return _summed(ops, gradients, inputs)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        count = len(self.walk.outputs)
        pushed = _jvp_walk(
            self.walk, _chosen(self.walk.inputs, _given(tangents)), range(count, 2 * count)
        )
        rule, operands = WalkRule(pushed.walk, self.extent), (*inputs, *_present(tangents))
        results = ops.apply(rule, *operands) if pushed.numbers else ()
        return _placed(results, pushed.numbers, range(count, 2 * count + self.saves))

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(WalkRule(*self._batched(size, inputs)), *inputs)


@dataclass(frozen=True, kw_only=True)
class GradientRule(_OfWalk):
    """From a walk's inputs, its outputs' cotangents and the saves that it needs, to gradients.

    Second derivatives are symmetric, so its own derivatives are those of the walk's jvp.
    """

    # For each output, whether it has a cotangent.
    given: tuple[bool, ...]
    targets: tuple[Target | None, ...]
    conjugated: bool

    @functools.cached_property
    def derived(self) -> Derived:
        return _vjp_walk(self.walk, self.given, self.targets, conjugated=self.conjugated)

    @property
    def launched(self) -> Walk:
        return self.derived.walk

    def for_gradients(self, shapes: Shapes) -> Rule:
        return replace(self, wanted=_given(shapes))

    def is_linear(self, inputs: Collection[int]) -> bool:
        return all(place in self._places.values() for place in inputs)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        count, point = len(self.given), inputs[: len(self.walk.inputs)]
        directions = _placed(cotangents, self.derived.numbers, range(len(point)))
        ports = _chosen([target and target.port for target in self.targets], _given(directions))
        weights = {count + number: inputs[place] for number, place in self._places.items()}
        targets = self._targets(ops, point)
        pushed, gradients = self._second(ops, point, ports, directions, weights, targets)
        gradients += [pushed.get(number) for number in weights]
        gradients += [None] * len(self.derived.saved)
        return _summed(ops, _chosen(gradients, self.wanted), inputs)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        count, point = len(self.given), inputs[: len(self.walk.inputs)]
        directions, places = tangents[: len(point)], self._places.items()
        weights = {n: tangents[place] for n, place in places if tangents[place] is not None}
        weights |= {count + number: inputs[place] for number, place in places}
        ports = _chosen(self.walk.inputs, _given(directions))
        _, gradients = self._second(ops, point, ports, directions, weights, self.targets)
        return [gradients[number] for number in self.derived.numbers]

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        walk, extent = self._batched(size, inputs)
        targets = tuple(x and x._replace(port=_shifted(x.port)) for x in self.targets)
        return ops.apply(replace(self, walk=walk, extent=extent, targets=targets), *inputs)

    @property
    def _places(self) -> dict[int, int]:
        """Of the outputs' cotangents, among the inputs."""
        numbers = itertools.compress(itertools.count(), self.given)
        return {number: place for place, number in enumerate(numbers, len(self.walk.inputs))}

    def _second(
        self,
        ops: ArrayOps,
        point: Arrays,
        ports: tuple[Port | None, ...],
        directions: Arrays,
        weights: dict[int, Array],
        targets: tuple[Target | None, ...],
    ) -> tuple[dict[int, Array], list[Array]]:
        """The outputs of the jvp that have `weights`, and the gradient of their weighted sum."""
        walk, numbers, _ = _jvp_walk(self.walk, ports, tuple(weights))
        if not numbers:
            return {}, [None] * len(point)
        operands = (*point, *_present(directions))
        walk = _recording(walk, _given(targets))
        results = ops.apply(WalkRule(walk, self.extent), *operands)
        saves, cotangents = results[len(numbers) :], [weights[number] for number in numbers]
        gradients = _pulled(ops, walk, self.extent, operands, saves, cotangents, targets)
        return dict(zip(numbers, results, strict=False)), gradients[: len(point)]


def _pulled(
    ops: ArrayOps,
    walk: Walk,
    extent: Extent,
    inputs: Arrays,
    saves: Arrays,
    cotangents: Arrays,
    targets: tuple[Target | None, ...],
) -> list[Array]:
    given, conjugated = _given(cotangents), ops.conjugates
    rule = GradientRule(_saving(walk), extent, given=given, targets=targets, conjugated=conjugated)
    _, numbers, saved = rule.derived
    operands = (*inputs, *_present(cotangents), *(saves[number] for number in saved))
    return _placed(ops.apply(rule, *operands) if numbers else (), numbers, range(len(inputs)))


@_cached
def _recording(walk: Walk, wanted: tuple[bool, ...]) -> Walk:
    """With saves, if a gradient of these inputs can need them."""
    targets = _chosen(map(Target, walk.inputs), wanted)
    is_needed = any(wanted) and _vjp_walk(walk, (True,) * len(walk.outputs), targets).saved
    return _saving(walk) if is_needed else walk


def _target(extent: Extent, port: Port, shape: Shape, dtype: DType) -> Target:
    """The kernel sums over the lanes that an input lacks, unless it is read by entry."""
    if port.entry is None:
        sized = zip(port.lanes, extent.lanes, strict=True)
        port = port._replace(
            lanes=tuple(d if d is None or shape[d] == n else None for d, n in sized)
        )
    else:
        extra = iter(range(count := port.lanes.count(None)))
        port = _moved(port, count)
        port = port._replace(lanes=tuple(next(extra) if d is None else d for d in port.lanes))
    core = tuple(shape[dim - port.rank] for dim in port.core)
    return Target(port, dtype if extent.shape(port, core) == shape else at_least_float32(dtype))


def _summed(ops: ArrayOps, gradients: Arrays, inputs: Arrays) -> Arrays:
    """Each in the shape of its input."""
    return [
        g if g is None or g.shape == x.shape else sum_to(ops, g, tuple(x.shape), ops.type_of(g))
        for g, x in zip(gradients, inputs, strict=True)
    ]


@_cached
def _with_lane(walk: Walk, varying: tuple[bool | None, ...]) -> Walk:
    """Each array gets a first dimension, for a new first lane. None stands for a Scalar."""
    ports = (*walk.inputs, *(output.port for output in walk.outputs))
    if any(port.entry is not None and varying[port.entry] for port in ports):
        raise ValueError(SAME_OFFSETS)
    inputs = tuple(
        _shifted(port) if varies else _lacking(port if varies is None else _moved(port, 1))
        for port, varies in zip(walk.inputs, varying, strict=True)
    )
    outputs = tuple(output._replace(port=_shifted(output.port)) for output in walk.outputs)
    return replace(
        walk,
        lanes=walk.lanes + 1,
        inputs=inputs,
        forward=walk.forward._replace(outputs=outputs),
        saves=tuple(port and _shifted(port) for port in walk.saves),
    )


def _moved(port: Port, count: int) -> Port:
    """After so many further dimensions."""
    time, *lanes = (None if dim is None else dim + count for dim in (port.time, *port.lanes))
    core = tuple(dim + count for dim in port.core)
    return Port(port.rank + count, time, tuple(lanes), core, port.entry)


def _lacking(port: Port) -> Port:
    return port._replace(lanes=(None, *port.lanes))


def _shifted(port: Port) -> Port:
    port = _moved(port, 1)
    return port._replace(lanes=(0, *port.lanes))


def _given(items: Iterable[object]) -> tuple[bool, ...]:
    return tuple([item is not None for item in items])


def _chosen(items: Iterable[_Item], flags: Iterable[bool]) -> tuple[_Item | None, ...]:
    return tuple(item if flag else None for item, flag in zip(items, flags, strict=False))


def _present(arrays: Arrays) -> Arrays:
    return [array for array in arrays if array is not None]


def _placed(arrays: Arrays, numbers: Sequence[int], places: range) -> list[Array]:
    return list(map(dict(zip(numbers, arrays, strict=True)).get, places))
