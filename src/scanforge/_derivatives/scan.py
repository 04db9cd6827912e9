"""The part of a scan's derivatives that all operators share: broadcasting and the options."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from scanforge._derivatives.broadcast import broadcast_to, sum_to
from scanforge._derivatives.rule import ArrayOps, Arrays, Frame, Rule, Shapes
from scanforge._dtypes import FLOAT32, DType
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library
from scanforge._engine.scan_plan import ScanRequest, result_shape
from scanforge._layout import Shape, broadcast_shapes, resized, without_item

# The arguments of the engine's `scan`.
ScanArguments = tuple[ScanRequest, engine.Arguments, engine.Arguments]


class Point(NamedTuple):
    """Where a scan is differentiated. Masked values have been replaced by neutral ones."""

    values: Arrays
    initial: Array
    mask: Array
    marks: Array
    checkpoints: engine.Checkpoints | None = None


class Extended(NamedTuple):
    """Lines with one more value each: inputs and `initial`, or outputs and the final value."""

    values: Array
    extra: Array


@dataclass(frozen=True)
class ScanRule(Rule):
    """A scan along an axis, from (*values, initial, mask, marks) to its outputs and final value."""

    request: ScanRequest
    # Of the values and `initial`; None for those whose gradient nobody can ask for.
    shapes: tuple[Shape | None, ...]
    needed_inputs = slice(None)

    @classmethod
    def of(cls, ops: ArrayOps, request: ScanRequest, inputs: Arrays) -> ScanRule:
        return cls(request, tuple(tuple(x.shape) if ops.records(x) else None for x in inputs[:-2]))

    @classmethod
    def apply(cls, ops: ArrayOps, request: ScanRequest, *inputs: Array) -> Arrays:
        return ops.apply(cls.of(ops, request, inputs), *inputs)

    @abstractmethod
    def push(self, ops: ArrayOps, core: ScanRequest, at: Point, tangents: Arrays) -> Extended:
        """The Jacobian of `core` times the tangents of the values and `initial`."""

    @abstractmethod
    def pull(self, ops: ArrayOps, core: ScanRequest, at: Point, cotangent: Extended) -> Arrays:
        """Its transpose times `cotangent`: unsummed gradients of the values and `initial`."""

    @property
    def neutral(self) -> tuple[float, ...]:
        """Values that leave the state as it is, for those that the derivatives look at."""
        return ()

    @property
    def state_type(self) -> DType:
        return self.request.operator.state_type

    @property
    def saves(self) -> int:
        return int(self.request.interval > 0)

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return engine.scan(*self.scan_arguments(library, inputs))

    def scan_arguments(self, library: Library, inputs: Arrays) -> ScanArguments:
        request, count = self.request, len(self.request.operator.input_types)
        if request.finals:
            request = request._replace(finals=tuple(map(library.available, request.finals)))
        return scan_arguments(library, request, inputs[:count], inputs[count:-2], *inputs[-2:])

    def results(self, library: Library, inputs: Arrays) -> list[tuple[Shape, DType]]:
        """The shape and type of each array that `run` returns. Checkpoints have no shape here."""
        request = self.request
        whole, line = result_shape(request, library), line_shape(request, inputs[-1])
        finals = map(library.available, request.finals)
        saves: list[tuple[Shape, DType]] = [((), self.state_type)] * self.saves
        return [(whole, t) for t in request.outputs] + [(line, t) for t in finals] + saves

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        request, at = self.request, self._point(ops, inputs)
        if self.saves and outputs[-1].shape:  # they are blank if the scan was skipped
            at = at._replace(checkpoints=engine.Checkpoints(outputs[-1], request.interval))
        values, final = cotangents[0], cotangents[len(request.outputs)] if request.finals else None
        if values is None:
            values = ops.zeros(request.shape, request.operator.dtype, final)
        elif request.include_initial:
            before = (slice(None),) * self._axis
            end, rest = (0, slice(1, None)) if request.reverse else (-1, slice(None, -1))
            values, last = values[(*before, rest)], values[(*before, end)]
            if final is not None and self.state_type.is_minifloat:  # which has no arithmetic
                final, last = ops.cast(final, FLOAT32), ops.cast(last, FLOAT32)
            final = last if final is None else final + last
        gradients = self._masked(ops, at, self.pull(ops, self._core, at, Extended(values, final)))
        summed = (
            None if shape is None else sum_to(ops, gradient, shape, self.state_type)
            for gradient, shape in zip(gradients, self.shapes, strict=True)
        )
        return (*summed, None, None)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        request, at = self.request, self._point(ops, inputs)
        values, final = self.push(ops, self._core, at, self._masked(ops, at, tangents[:-2]))
        if request.include_initial:
            last = ops.reshape(final, resized(request.shape, self._axis, 1))
            pieces = [ops.cast(piece, request.outputs[0]) for piece in (values, last)]
            values = ops.concatenate(pieces[::-1] if request.reverse else pieces, self._axis)
        others = [None] * (len(request.outputs) - 1)
        return (values, *others, *[final] * len(request.finals), *[None] * self.saves)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        request, count = self.request, len(self.request.operator.input_types)
        rank, line_rank = len(request.shape), len(line_shape(request, inputs[-1]))
        values, limits = (ops.aligned(part, rank) for part in (inputs[:count], inputs[-2:]))
        initial = ops.aligned(inputs[count:-2], line_rank)
        return self.apply(ops, batched(request, size), *values, *initial, *limits)

    def for_gradients(self, shapes: Shapes) -> Rule:
        return replace(self, shapes=tuple(shapes[:-2]))

    def takes_array(self, place: int) -> bool:
        return place >= len(self.request.operator.input_types)

    def frame(self, shapes: Shapes) -> Frame:
        initial = range(len(self.request.operator.input_types), len(shapes) - 2)
        return scan_frame(self.request, initial, marks=shapes[-1])

    def within(self, shape: Shape) -> Rule:
        return replace(self, request=self.request._replace(shape=shape))

    @property
    def _axis(self) -> int:
        assert self.request.axis is not None
        return self.request.axis

    @property
    def _core(self) -> ScanRequest:
        """With `include_initial`, the last value is the final value of an exclusive scan."""
        request = self.request
        return request._replace(
            exclusive=request.exclusive or request.include_initial,
            outputs=request.outputs[:1],
            finals=(self.state_type,) if request.finals or request.include_initial else (),
            include_initial=False,
            interval=0,
        )

    def _point(self, ops: ArrayOps, inputs: Arrays) -> Point:
        *values, initial, mask, marks = inputs
        if mask is not None:
            typed = zip(values, self.request.operator.input_types, self.neutral, strict=False)
            values = [_kept(ops, mask, ops.cast(ops.array(x, mask), t), n) for x, t, n in typed]
        return Point(values, initial, mask, marks)

    def _masked(self, ops: ArrayOps, at: Point, derivatives: Arrays) -> Arrays:
        if at.mask is None:
            return derivatives
        *values, initial = derivatives
        return (*(None if d is None else _kept(ops, at.mask, d, 0) for d in values), initial)

    def finals_for_initial(self) -> tuple[DType, ...]:
        """The transposed scan's final value is the gradient of `initial`."""
        return () if self.shapes[-1] is None else (self.state_type,)


def _kept(ops: ArrayOps, mask: Array, array: Array, other: float) -> Array:
    shape = broadcast_shapes(mask.shape, array.shape)
    return ops.where(mask, broadcast_to(ops, array, shape), other)


def scan_arguments(
    library: Library, request: ScanRequest, values: Arrays, starts: Arrays, *limits: Array
) -> ScanArguments:
    """`limits` are the mask and the marks. They and any of the `starts` may be None."""
    argument = library.argument
    mask, marks = [None if x is None else argument(x) for x in limits]
    scan = engine.restricted(request, list(map(argument, values)), mask, marks)
    return *scan, [argument(x) for x in starts if x is not None]


def batched(request: ScanRequest, size: int) -> ScanRequest:
    assert request.axis is not None
    return request._replace(shape=(size, *request.shape), axis=request.axis + 1)


def scan_frame(request: ScanRequest, lines: Collection[int], marks: Shape | None) -> Frame:
    return Frame(request.shape, request.axis, lines if marks is None else ())


def extended(results: Arrays) -> Extended:
    return Extended(*(*results, None)[:2])


def line_shape(request: ScanRequest, marks: Array) -> Shape:
    """Of the initial and final values."""
    return without_item(request.shape, request.axis or 0) if marks is None else request.shape


def or_zeros(ops: ArrayOps, core: ScanRequest, derivative: Array, like: Array) -> Array:
    return ops.zeros(core.shape, core.operator.dtype, like) if derivative is None else derivative


class SumRule(ScanRule):
    """A running sum is linear, and its transpose is the running sum from the other end."""

    needed_inputs = slice(-2, None)

    def is_linear(self, inputs: Collection[int]) -> bool:
        return True

    def push(self, ops: ArrayOps, core: ScanRequest, at: Point, tangents: Arrays) -> Extended:
        x, initial = tangents
        x = or_zeros(ops, core, x, initial)
        return extended(SumRule.apply(ops, core, x, initial, None, at.marks))

    def pull(self, ops: ArrayOps, core: ScanRequest, at: Point, cotangent: Extended) -> Arrays:
        back = core._replace(reverse=not core.reverse, finals=self.finals_for_initial())
        return extended(SumRule.apply(ops, back, *cotangent, None, at.marks))


class NoRule(ScanRule):
    """For scans without a floating result, and for those with a `vjp` and `jvp` of their own."""

    needed_inputs = slice(0)

    def push(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("nothing pushes or pulls through this scan")

    pull = push
