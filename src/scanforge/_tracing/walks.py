"""From a step on whole arrays to walks: one for each set of lanes that its results have."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scanforge._dtypes import BOOL, UINT8, DType
from scanforge._engine.walk import Extent
from scanforge._expr import core
from scanforge._expr.compact import Compact
from scanforge._expr.graph import Value, const, ordered, rewritten, where
from scanforge._expr.walk import Output, Pass, Port, Walk, argument
from scanforge._layout import Shape, without_item
from scanforge._operators.marks import HIGHEST, LOWEST
from scanforge._tracing.batch import batch_lanes, with_batch
from scanforge._tracing.lanes import Labels, in_one_lane
from scanforge._tracing.views import with_views

MOST_NUMBERS = 1024


class Operand(NamedTuple):
    """An array or a number. A step sees it without its dimension `time`."""

    name: str
    shape: Shape
    time: int | None = None
    is_array: bool = True

    @property
    def seen(self) -> Shape:
        return self.shape if self.time is None else without_item(self.shape, self.time)


class Result(NamedTuple):
    name: str
    value: Value
    dtype: DType


class Loop(NamedTuple):
    """A step's graph with whole shapes, and what surrounds it.

    `argument` nodes read the operands, and `state` nodes the finals, both by their places. The
    first operands are those that the finals start from.
    """

    operands: Sequence[Operand]
    xs: range
    finals: Sequence[Result]
    nexts: Sequence[Value]
    ys: Sequence[Result]
    axis: int
    length: int
    reverse: bool
    # The operands that hold `where` and the marks, with the time last.
    mask: int | None = None
    marks: int | None = None
    # With offsets: how many segments there are, and the operands that hold a segment's number at
    # its first and at its last step.
    segments: int | None = None
    firsts: int | None = None
    lasts: int | None = None

    @property
    def anchor(self) -> int:
        """A further operand: a 0-d array, which tells a walk without any other where to run."""
        return len(self.operands) - 1


class Part(NamedTuple):
    walk: Walk
    extent: Extent
    # For each input its operand, and the index of the view to read, if any.
    inputs: tuple[tuple[int, tuple[slice, ...] | None], ...]
    # For each output, its place among the finals and then the ys.
    results: tuple[int, ...]


def split(loop: Loop) -> list[Part]:
    splitter = _Splitter(loop)
    groups: dict[frozenset[int], list[int]] = {}
    for place, end in enumerate(splitter.ends):
        groups.setdefault(frozenset(splitter.lanes_of(end.place)), []).append(place)
    return [splitter.part(places) for places in groups.values()]


class _Place(NamedTuple):
    """The classes of an array's dimensions, but for its time."""

    labels: Labels
    time: int | None = None
    # The operand that picks the entries along its time.
    entry: int | None = None


class _End(NamedTuple):
    place: _Place
    value: Value
    dtype: DType


class _Splitter:
    """Numbers inputs by their operands and the state as the loop does, until `part` drops some."""

    def __init__(self, loop: Loop):
        self._loop = loop
        states = [final.value for final in loop.finals]
        nexts, ys, classes, self._views = with_views(states, loop.nexts, [y.value for y in loop.ys])
        self._classes = classes
        arguments = {node.attr: node for node in classes.nodes if node.op == "argument"}
        xs = [x for number, x in arguments.items() if self._operand(number) in loop.xs]
        limits = {n: loop.operands[n] for n in (loop.mask, loop.marks) if n is not None}
        shapes = {limit.name: limit.seen for limit in limits.values()}
        self._batch = batch_lanes(classes, shapes, xs, [*states, *ys])

        self._places = {n: self._input(n, classes.of(node)) for n, node in arguments.items()}
        for number, limit in limits.items():
            self._places[number] = self._input(number, _where_sized(self._batch, limit.seen))
        self._places |= {n: _Place((), 0) for n in (loop.firsts, loop.lasts) if n is not None}
        self._places[loop.anchor] = _Place(())

        for number in range(len(states)):  # the usual way past the limit, before the slow part
            self._check_size([number])
        self._in_lane = in_one_lane(classes)
        self._states = [self._whole(state, state) for state in states]
        self._starts = [self._start(*x) for x in enumerate(states)]
        self._nexts, values = self._limited(
            [self._whole(*x) for x in zip(nexts, states, strict=True)],
            [self._whole(y, y) for y in ys],
        )
        self.ends = [self._final(number) for number in range(len(states))]
        for y, node, value in zip(loop.ys, ys, values, strict=True):
            labels = self._result_labels(node)
            self.ends.append(_End(_Place(labels, self._time_in(y.name, labels)), value, y.dtype))

    def lanes_of(self, place: _Place) -> list[int]:
        return [x for x in place.labels if x is not None and not self._classes.is_core(x)]

    def part(self, places: Sequence[int]) -> Part:
        loop, ends = self._loop, [self.ends[place] for place in places]
        lanes = self.lanes_of(ends[-1].place)  # a y's, if there is one
        states, read = self._needs([end.value for end in ends])
        self._check_size(states)
        used = [*(self._places[number] for number in read), *(end.place for end in ends)]
        inputs = sorted(read.union(place.entry for place in used if place.entry is not None))
        if not any(loop.operands[self._operand(number)].is_array for number in inputs):
            inputs.append(loop.anchor)
        numbers = {"argument": _numbered(inputs), "state": _numbered(states)}

        def renumbered(node: Value) -> Value | None:
            if node.op not in numbers:
                return None
            return Value(node.op, node.type, (), numbers[node.op][node.attr], node.shape)

        def port(place: _Place) -> Port:
            time = place.time
            dims = [dim + (time is not None and dim >= time) for dim in range(len(place.labels))]
            own = dict(zip(place.labels, dims, strict=True))
            cores = (d for d, x in zip(dims, place.labels, strict=True) if self._classes.is_core(x))
            entry = None if place.entry is None else numbers["argument"][place.entry]
            rank = len(dims) + (time is not None)
            return Port(rank, time, tuple(map(own.get, lanes)), tuple(cores), entry)

        starts = [self._first_state(number) for number in states]
        nexts = [self._nexts[number] for number in states]
        values = rewritten([*starts, *nexts, *(end.value for end in ends)], renumbered)
        count = len(states)
        outputs = zip(ends, values[2 * count :], strict=True)
        forward = Pass(
            tuple(values[:count]),
            tuple(values[count : 2 * count]),
            tuple(Output(port(end.place), value, end.dtype) for end, value in outputs),
        )
        ports = tuple(port(self._places[number]) for number in inputs)
        return Part(
            Walk(len(lanes), ports, forward, loop.reverse),
            Extent(loop.length, tuple(map(self._classes.size, lanes)), loop.segments or 0),
            tuple((self._operand(number), self._index(number)) for number in inputs),
            tuple(places),
        )

    def _operand(self, number: int) -> int:
        return self._views[number].number if number in self._views else number

    def _index(self, number: int) -> tuple[slice, ...] | None:
        if number not in self._views:
            return None
        number, entries = self._views[number]
        index = [slice(own.start, own.stop, own.step) for own in entries]
        if (time := self._loop.operands[number].time) is not None:
            index.insert(time, slice(None))
        return tuple(index)

    def _input(self, number: int, labels: Labels) -> _Place:
        _, shape, time, _ = self._loop.operands[self._operand(number)]
        if time is None or shape[time] == self._loop.length:
            return _Place(labels, time)
        return _Place(_with_unit(labels, time))

    def _whole(self, node: Value, like: Value) -> Value:
        """In one lane, with all the core dimensions of `like`."""
        return self._in_lane[node].spread(self._classes.core_dims(like), like.shape)

    def _start(self, number: int, state: Value) -> Value:
        loop, operand = self._loop, self._loop.operands[number]
        first = len(state.shape) - len(operand.seen)
        labels = _where_sized(self._classes.of(state)[first:], operand.seen)
        if operand.time is None:
            self._places[number] = _Place(labels)
        elif operand.shape[operand.time] == 1:
            self._places[number] = _Place(_with_unit(labels, operand.time))
        else:
            self._places[number] = _Place(labels, operand.time, loop.firsts)
        dims = tuple(d for d, label in enumerate(labels, first) if self._classes.is_core(label))
        start = argument(number, state.type, tuple(state.shape[dim] for dim in dims))
        return Compact(start, dims).spread(self._classes.core_dims(state), state.shape)

    def _first_state(self, number: int) -> Value:
        """A segment's own start is read at its first step."""
        start = self._starts[number]
        is_known = self._places[number].entry is None
        return start if is_known else core.full(0, start.type, start.shape)

    def _limited(self, nexts: list[Value], ys: list[Value]) -> tuple[list[Value], list[Value]]:
        """With segments restarted, and masked steps skipped."""
        loop, before = self._loop, self._states
        if loop.marks is not None:
            first = HIGHEST if loop.reverse else LOWEST
            begins = (argument(loop.marks, UINT8) & first).differs(0)
            before = [where(begins, *pair) for pair in zip(self._starts, before, strict=True)]
            values = rewritten([*nexts, *ys], lambda x: before[x.attr] if x.op == "state" else None)
            nexts, ys = values[: len(nexts)], values[len(nexts) :]
        if loop.mask is not None:
            counts = argument(loop.mask, BOOL)
            nexts = [where(counts, *pair) for pair in zip(nexts, before, strict=True)]
            ys = [where(counts, y, const(0, y.type)) for y in ys]
        return nexts, ys

    def _final(self, number: int) -> _End:
        loop, (name, state, dtype) = self._loop, self._loop.finals[number]
        labels = self._result_labels(state)
        if loop.segments is None:
            return _End(_Place(labels), self._states[number], dtype)
        initial = loop.operands[number]
        if initial.shape and not len(initial.seen) == len(state.shape) == len(labels):
            raise ValueError(
                f"{initial.name} has shape {initial.shape}, but with offsets it must be a number, "
                f"or have the state's {len(labels)} dimensions and one for the segments at the axis"
            )
        place = _Place(labels, self._time_in(name, labels), loop.lasts)
        return _End(place, self._nexts[number], dtype)

    def _result_labels(self, node: Value) -> Labels:
        labels: list[int | None] = []
        own = self._classes.of(node)
        batch = {dim: x for dim, x in enumerate(self._batch) if x is not None and x not in own}
        for dim, (label, size) in enumerate(zip(own, node.shape, strict=True)):
            # What only repeats along the batch, such as `ones_like(x)`, has it all the same.
            if label is None and dim in batch and self._classes.size(batch[dim]) == size:
                label = batch[dim]
            is_open = size != 1 if label is None else label in labels and not size
            labels.append(self._classes.new(size) if is_open else label)
        return with_batch(tuple(labels), node.shape, self._batch)

    def _time_in(self, name: str, labels: Labels) -> int:
        axis, rank = self._loop.axis, len(labels) + 1
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, rank, f"{name}, stacked over the steps")
        return axis % rank

    def _needs(self, values: Sequence[Value]) -> tuple[list[int], set[int]]:
        """The parts of the state and the inputs that these values depend on."""
        seen: set[Value] = set()
        states: set[int] = set()
        while values:
            nodes = ordered(values, seen)
            seen.update(nodes)
            new = {node.attr for node in nodes if node.op == "state"} - states
            values = [x for number in new for x in (self._first_state(number), self._nexts[number])]
            states |= new
        return sorted(states), {node.attr for node in seen if node.op == "argument"}

    def _check_size(self, states: Sequence[int]) -> None:
        wholes = {number: self._loop.finals[number].value for number in states}
        sizes = {
            number: math.prod(whole.shape[dim] for dim in self._classes.core_dims(whole))
            for number, whole in wholes.items()
        }
        if (total := sum(sizes.values())) <= MOST_NUMBERS:
            return
        name, state, _ = self._loop.finals[max(sizes, key=sizes.__getitem__)]
        message = f"one lane's state has {total:,} numbers, but the limit is {MOST_NUMBERS:,}"
        if dims := self._classes.core_dims(state):
            message += (
                f"; {name} has shape {state.shape}, and step indexes, reduces or multiplies over "
                f"its dimensions {dims}. Do that outside step, unless the next state needs it"
            )
        raise ValueError(message)


def _where_sized(labels: Labels, shape: Shape) -> Labels:
    return tuple(None if size == 1 else x for x, size in zip(labels, shape, strict=False))


def _with_unit(labels: Labels, dim: int) -> Labels:
    return (*labels[:dim], None, *labels[dim:])


def _numbered(items: Iterable[int]) -> Mapping[int, int]:
    return {item: place for place, item in enumerate(items)}
