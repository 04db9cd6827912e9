"""A scan with a user's `combine`, run as walks on the chunks of its arrays, and its derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from scanforge._derivatives.chain import Link, prepared
from scanforge._derivatives.rule import ArrayOps, Arrays
from scanforge._derivatives.scan import NoRule
from scanforge._derivatives.walk import WalkRule
from scanforge._dtypes import BOOL, FLOAT64, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Array, Scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._engine.walk import Extent
from scanforge._expr.graph import ordered
from scanforge._layout import Shape, ceil_div, padded, resized, with_item, without_item
from scanforge._operators import combine_walks
from scanforge._operators.combine import Combine, CombineOperator, Place, operations_of
from scanforge._operators.combine_walks import MARKS, MASK, Form, Key, Stage

# A cut doubles the work and triples the launches. It does not pay on a line with fewer steps or
# operations, or with more lanes after the axis.
_LEAST_STEPS, _LEAST_OPERATIONS, _MOST_LANES = 64, 2**14, 512
# Nor on a CPU, if `initial` makes a step in order so many times cheaper than a whole `combine`.
_LEAST_SAVING = 8

_stages = functools.lru_cache(CACHE_SIZE)(combine_walks.stages)

_Named = dict[Key, Array]


class CombineRule(NoRule):
    """Runs the operator's own scan, and takes the derivatives from the walks."""

    needed_inputs = slice(None)
    is_holomorphic = False

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        return Chunks(ops, self.request, inputs, self.shapes).pulled(cotangents, self.shapes)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return Chunks(ops, self.request, inputs, tangents).pushed(tangents)


class Operands:
    """A scan's inputs by their keys, with the places of their dimensions."""

    def __init__(self, request: ScanRequest, inputs: Arrays):
        operator, axis = request.operator, request.axis
        assert isinstance(operator, CombineOperator) and axis is not None
        self.request, self.operator, self.axis = request, operator, axis
        count, outside = len(operator.dtypes), len(operator.graph.outside)
        starts = len(inputs) - len(operator.input_types) - 2
        roles = ("x", count), ("outside", outside), ("identity", count), ("initial", starts)
        self.keys = [*((role, n) for role, many in roles for n in range(many)), MASK, MARKS]
        self.given = self.named(inputs)

    def named(self, arrays: Arrays) -> _Named:
        return {key: x for key, x in zip(self.keys, arrays, strict=True) if x is not None}

    def place(self, key: Key) -> Place:
        (role, number), rank, x = key, len(self.request.shape), self.given[key]
        line = without_item(tuple(range(rank)), self.axis)
        if type(x) is Scalar:
            return Place(0, (None,) * rank)
        if role == "outside":
            place = self.operator.graph.outside[number].place
            own = dict(zip(line[::-1], place.dims[::-1], strict=False))
            return place._replace(dims=tuple(map(own.get, range(rank))))
        dims = line if role == "initial" and MARKS not in self.given else range(rank)
        core = () if key in (MASK, MARKS) else self.operator.cores[number]
        return _place(tuple(x.shape), dims, rank, len(core))

    def form(self, *, is_cut: bool = False, has_wide: bool = True) -> Form:
        request, places = self.request, tuple((key, self.place(key)) for key in self.given)
        lasts = request.outputs if request.include_initial else ()
        roles = ("y", request.outputs), ("last", lasts), ("final", request.finals)
        results = tuple(((role, n), t) for role, types in roles for n, t in enumerate(types))
        exclusive = request.exclusive or request.include_initial
        options = self.axis, request.reverse, exclusive, is_cut, has_wide
        return Form(self.operator, places, results, *options)


def _place(shape: Shape, dims: Sequence[int], rank: int, core: int) -> Place:
    """Of an array that broadcasts to those of the scan's dimensions, and then to its core."""
    ends = range(len(shape) - len(dims) - core, len(shape))
    places = [dim if dim >= 0 and shape[dim] != 1 else None for dim in ends]
    own = dict(zip(dims, places, strict=False))
    return Place(len(shape), tuple(map(own.get, range(rank))), tuple(places[len(dims) :]))


@functools.lru_cache(CACHE_SIZE)
def _chunk_length(length: int) -> int:
    """Near the square root, which keeps all three walks short. A divisor needs no padding."""
    root = math.isqrt(length - 1) + 1
    divisors = (size for size in range(root // 2, 2 * root) if length % size == 0)
    return min(divisors, key=lambda size: abs(size - root), default=root)


@functools.lru_cache(CACHE_SIZE)
def _is_cheap_in_order(form: Form) -> bool:
    (stage,) = _stages(form)
    own = operations_of(ordered(stage.walk.forward.nexts))
    return _LEAST_SAVING * own <= form.operator.graph.operations


@functools.lru_cache(CACHE_SIZE)
def _weights(combine: Combine) -> frozenset[int]:
    """The arrays in the divisor of a quotient that a select guards against 0 / 0.

    Two elements of weight 0 lose their values when joined, but the weights' derivatives need them.
    """
    branches = (x for node in combine.nodes if node.op == "select" for x in node.args[1:])
    nodes = ordered([x.args[1] for x in branches if x.op == "div"])
    count = len(combine.results)
    return frozenset(x.attr % count for x in nodes if x.op == "argument" and x.attr < 2 * count)


class Chunks(Operands):
    """Cuts the arrays into chunks, runs the walks or their derivatives, and joins the results."""

    def __init__(
        self, ops: ArrayOps, request: ScanRequest, inputs: Arrays, moving: Sequence[object] = ()
    ):
        """`moving` has None for each input that is not differentiated, where that is known."""
        super().__init__(request, inputs)
        moving = moving or [x if ops.records(x) else None for x in inputs]
        shape, axis = request.shape, self.axis
        self._ops, self._like, self._length = ops, inputs[0], shape[axis]
        self._is_cut = (
            not self.operator.in_order
            and self._length >= _LEAST_STEPS
            and self._length * self.operator.graph.operations >= _LEAST_OPERATIONS
            and math.prod(shape[axis + 1 :]) < _MOST_LANES
            and all(moving[number] is None for number in _weights(self.operator.graph))
            and not (
                ("initial", 0) in self.given
                and ops.is_on_cpu(self._like)
                and _is_cheap_in_order(self.form())
            )
        )
        self._steps = _chunk_length(self._length) if self._is_cut else max(self._length, 1)
        self._count = ceil_div(self._length, self._steps)
        self._padding = self._count * self._steps - self._length
        if self._padding:  # which is skipped
            mask = ops.array(self.given.get(MASK, Scalar(BOOL, (1,))), self._like)
            own = padded(tuple(mask.shape), len(shape))
            self.given[MASK] = ops.broadcast(mask, resized(own, axis, self._length))
        form = self.form(is_cut=self._is_cut, has_wide=ops.library.available(FLOAT64) is FLOAT64)
        self._stages = _stages(form)
        self._times = {key: place.dims[axis] for key, place in form.places}

    def scanned(self) -> Arrays:
        arrays = self._operands(key for key, x in self.given.items() if self._ops.pulls(x))
        links = [Link(self._rule(stage), stage.reads, stage.writes) for stage in self._stages]
        for rule, reads, writes in prepared(self._ops, links, arrays) if self._is_cut else links:
            arrays.update(zip(writes, self._ops.apply(rule, *map(arrays.get, reads)), strict=True))
        return self._results(arrays)

    def pushed(self, tangents: Arrays) -> Arrays:
        ops, arrays = self._ops, self._operands(())
        moving = {key: self._cut(key, x) for key, x in self.named(tangents).items()}
        for stage in self._stages:
            rule, inputs = self._rule(stage), list(map(arrays.get, stage.reads))
            pushed = rule.jvp(ops, inputs, (), list(map(moving.get, stage.reads)))
            moving.update(zip(stage.writes, pushed, strict=True))
            if stage is not self._stages[-1]:
                arrays.update(zip(stage.writes, ops.apply(rule, *inputs), strict=True))
        return self._results(moving)

    def pulled(self, cotangents: Arrays, shapes: Sequence[Shape | None]) -> Arrays:
        """The gradients of the inputs that have a shape."""
        ops, wanted = self._ops, self.named([*shapes, None, None])
        arrays, moving, tape = self._operands(wanted), dict(wanted), []
        for stage in self._stages:
            rule = self._rule(stage).for_gradients(list(map(moving.get, stage.reads)))
            inputs = list(map(arrays.get, stage.reads))
            tape.append((stage, rule, inputs, results := ops.apply(rule, *inputs)))
            arrays.update(zip(stage.writes, results, strict=False))
            moving.update(dict.fromkeys(stage.writes, ()))
        found = self._of_results(cotangents)
        for stage, rule, inputs, results in reversed(tape):
            gradients = rule.vjp(ops, inputs, results, list(map(found.get, stage.writes)))
            for key, gradient in zip(stage.reads, gradients, strict=True):
                if gradient is not None:
                    found[key] = found[key] + gradient if key in found else gradient
        return [self._joined(found.get(key), self._times.get(key)) for key in self.keys]

    def _rule(self, stage: Stage) -> WalkRule:
        shape, axis = self.request.shape, self.axis
        if stage.walk.lanes == len(shape):
            return WalkRule(stage.walk, Extent(self._steps, resized(shape, axis, self._count)))
        length = self._count if self._is_cut else self._length
        return WalkRule(stage.walk, Extent(length, without_item(shape, axis)))

    def _operands(self, differentiated: Iterable[Key]) -> _Named:
        ops, arrays = self._ops, dict(self.given)
        for number, dtype in enumerate(self.operator.dtypes):
            x = arrays["x", number]
            if at_least_float32(dtype) is not dtype and ops.type_of(x) is not dtype:
                arrays["x", number] = ops.cast(x, dtype)
        # Two walks each give a part of a gradient, and their sum is to be rounded once.
        for key in differentiated if self._is_cut else ():
            arrays[key] = ops.cast(arrays[key], at_least_float32(ops.type_of(arrays[key])))
        return {key: self._cut(key, x) for key, x in arrays.items()}

    def _results(self, arrays: _Named) -> Arrays:
        """Any that `arrays` lacks is None."""
        request, ops, axis = self.request, self._ops, self.axis
        values = [self._joined(arrays.get(("y", n)), axis) for n in range(len(request.outputs))]
        for number, y in enumerate(values if request.include_initial else ()):
            if y is not None:
                pieces = [y, self._end(arrays["last", number])]
                values[number] = ops.concatenate(pieces[::-1] if request.reverse else pieces, axis)
        finals = [arrays.get(("final", number)) for number in range(len(request.finals))]
        if MARKS in self.given:
            return [*values, *(self._joined(final, axis) for final in finals)]
        for number, final in enumerate(finals if self._is_cut else ()):
            if final is not None:
                copy = ops.concatenate([self._end(final)], axis)
                finals[number] = ops.reshape(copy, without_item(tuple(copy.shape), axis))
        return [*values, *finals]

    def _of_results(self, cotangents: Arrays) -> _Named:
        """The transpose of `_results`."""
        request, ops, axis = self.request, self._ops, self.axis
        count, found = len(request.outputs), {}
        end, rest = (slice(1), slice(1, None)) if request.reverse else (slice(-1, None), slice(-1))
        for place, g in enumerate(cotangents):
            if g is None:
                continue
            key = ("y", place) if place < count else ("final", place - count)
            if place >= count and MARKS not in self.given:
                found[key] = self._at_end(ops.reshape(g, with_item(tuple(g.shape), axis, 1)))
                continue
            if place < count and request.include_initial:
                found["last", place] = self._at_end(ops.part(g, axis, end))
                g = ops.part(g, axis, rest)
            found[key] = self._split(g, axis)
        return found

    def _cut(self, key: Key, x: Array) -> Array:
        return x if (time := self._times[key]) is None else self._split(x, time)

    def _split(self, x: Array, dim: int) -> Array:
        """With two dimensions for that one: chunks, and steps."""
        if not self._is_cut:
            return x
        x, shape = self._ops.gathered(x, dim), tuple(x.shape)
        if self._padding:
            x = self._ops.concatenate([x, self._zeros(x, dim, self._padding)], dim)
        return self._ops.reshape(x, (*shape[:dim], self._count, self._steps, *shape[dim + 1 :]))

    def _joined(self, x: Array, dim: int | None) -> Array:
        if x is None or dim is None or not self._is_cut:
            return x
        ops, shape = self._ops, without_item(tuple(x.shape), dim)
        x = ops.reshape(x, resized(shape, dim, self._count * self._steps))
        if not self._padding:
            return x
        x = ops.part(x, dim, slice(self._length))
        return x if math.prod(shape[:dim]) == 1 else ops.concatenate([x], dim)  # without gaps

    def _end(self, finals: Array) -> Array:
        """The line's final value, with the axis."""
        if not self._is_cut:
            return self._ops.reshape(finals, with_item(tuple(finals.shape), self.axis, 1))
        return self._ops.part(
            finals, self.axis, slice(1) if self.request.reverse else slice(-1, None)
        )

    def _at_end(self, g: Array) -> Array:
        """The transpose of `_end`."""
        if not self._is_cut:
            return self._ops.reshape(g, without_item(tuple(g.shape), self.axis))
        pieces = [self._zeros(g, self.axis, self._count - 1), g]
        return self._ops.concatenate(pieces[::-1] if self.request.reverse else pieces, self.axis)

    def _zeros(self, like: Array, dim: int, size: int) -> Array:
        return self._ops.zeros(resized(tuple(like.shape), dim, size), self._ops.type_of(like), like)
