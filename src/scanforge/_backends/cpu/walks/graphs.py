"""A walk's graph, sorted by when each node is computed."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scanforge._backends.cpu import tuning
from scanforge._dtypes import INT64
from scanforge._expr import core
from scanforge._expr.core import MOVES, REDUCTIONS
from scanforge._expr.graph import Value, ordered, rewritten, where
from scanforge._expr.simplify import shared
from scanforge._expr.unroll import is_dot
from scanforge._expr.walk import WalkProgram, argument
from scanforge._layout import without_item

# These take an instruction or two, and any other function about _SLOW.
_QUICK = MOVES | {
    *("add", "sub", "mul", "fma", "neg", "abs", "maximum", "minimum", "floor", "sign", "select"),
    *("lt", "le", "eq", "ne", "isnan", "and", "or", "xor", "invert", "left_shift", "right_shift"),
    *("cast", "stop_gradient", "complex", "real", "imag", "conjugate"),
}
_SLOW = 12


class Bulk(NamedTuple):
    """How much there is to compute, and so how its code is written."""

    operations: int
    # Whether core dimensions are spelled out, and whether the code is split into functions.
    is_unrolled: bool
    is_long: bool


class Graph(NamedTuple):
    """Equal nodes are one node here. The parts of the state go by their numbers."""

    starts: dict[int, Value]
    nexts: dict[int, Value]
    outputs: list[Value]
    # What the steps need and time does not change: computed once for a lane.
    hoisted: list[Value]
    nodes: list[Value]
    # What the backward pass takes from redoing a step, since it is slow to compute again.
    kept: list[Value]
    step: Bulk
    whole: Bulk
    # The size of its widest floats.
    itemsize: int


def graph_of(program: WalkProgram, along_core: bool = False) -> Graph:
    """`along_core` if vectors run along core dimensions."""
    return _graph(program, along_core)


@functools.cache
def _graph(program: WalkProgram, along_core: bool) -> Graph:
    walk = program.walk
    parts = list(range(len(walk.starts)))
    if walk.back:
        parts = walk.restored + parts[len(walk.forward.starts) :]
    started = [number for number in parts if not walk.back or number >= len(walk.forward.starts)]
    nexts = walk.forward.nexts + (walk.back.nexts if walk.back else ())
    roots = [walk.starts[number] for number in started] + [nexts[number] for number in parts]
    roots = _prepared(program, roots + [output.value for output in walk.outputs], along_core)
    later = roots[len(started) :]
    steps, outputs = dict(zip(parts, later, strict=False)), later[len(parts) :]
    hoisted, nodes = _hoisted(program, later), ordered(roots)
    redone = [steps[number] for number in walk.restored]
    timed = [x for x, own in zip(outputs, walk.outputs, strict=True) if own.port.time is not None]
    return Graph(
        dict(zip(started, roots, strict=False)),
        steps,
        outputs,
        hoisted,
        nodes,
        _kept(redone, later[len(redone) :], hoisted),
        _bulk(ordered([*steps.values(), *timed], {*hoisted}), program),
        _bulk(nodes, program),
        max((x.type.part.itemsize for x in nodes if x.type.is_inexact), default=4),
    )


def is_slow(node: Value) -> bool:
    """Whether it is an elementwise function of many instructions."""
    return bool(node.args) and node.op not in _QUICK and node.op not in REDUCTIONS


def _bulk(nodes: Sequence[Value], program: WalkProgram) -> Bulk:
    """Each array counts, and each entry of the state, since they are copied."""
    counts, arrays = [count for count in map(_operations, nodes) if count], len(program.arrays)
    entries = sum(math.prod(start.shape) for start in program.walk.starts)
    is_unrolled = sum(counts) + arrays + entries <= tuning.MOST_UNROLLED_OPERATIONS
    return Bulk(
        sum(counts), is_unrolled, not is_unrolled and len(counts) + arrays > tuning.LONG_WALK
    )


def _operations(node: Value) -> int:
    if not node.args or node.op in ("expand", "slice"):
        return 0
    shape = node.args[0].shape if node.op in REDUCTIONS else node.shape
    return math.prod(shape) * (_SLOW if is_slow(node) else 1)


def _kept(redone: list[Value], back: list[Value], hoisted: list[Value]) -> list[Value]:
    slow = {x for x in ordered(redone, {*hoisted}) if x.args and x.op not in _QUICK} - {*redone}
    used = [*back, *(arg for x in ordered(back, {*slow, *redone, *hoisted}) for arg in x.args)]
    kept = sorted((x for x in dict.fromkeys(used) if x in slow), key=lambda x: math.prod(x.shape))
    sizes = itertools.accumulate(math.prod(node.shape) for node in kept)
    return kept[: sum(size <= tuning.MOST_KEPT_ENTRIES for size in sizes)]


def _prepared(program: WalkProgram, roots: list[Value], along_core: bool) -> list[Value]:
    def read(node: Value) -> Value | None:
        if node.op != "argument":
            return None
        if program.sources[node.attr].by_value:
            return core.broadcast(argument(node.attr, node.type), node.shape)
        entry = program.walk.inputs[node.attr].entry
        return None if entry is None else where(argument(entry, INT64) < 0, 0, node)

    roots = rewritten(roots, read)
    return shared(rewritten(roots, _turned) if along_core else roots)


def _turned(node: Value) -> Value | None:
    """A product of matrices, from copies in which the vectors of its results lie side by side."""
    if not is_dot(node) or not node.shape:
        return None
    (product,), dims = node.args, tuple(range(len(node.shape) + 1))
    along = without_item(dims, node.attr)[-1]

    def copied(factor: Value) -> Value:
        x, places = (factor.args[0], factor.attr) if factor.op == "expand" else (factor, dims)
        order = [place for place in places[: len(x.shape)] if place is not None]
        if along not in order[:-1]:
            return factor
        order.sort(key=lambda place: place == along)
        shape = tuple(product.shape[place] for place in order)
        x = core.expand(x, shape, [None if p is None else order.index(p) for p in places])
        return core.expand(Value("stop_gradient", x.type, (x,)), product.shape, order)

    return core.reduce("sum", Value("mul", node.type, tuple(map(copied, product.args))), node.attr)


def _hoisted(program: WalkProgram, roots: Iterable[Value]) -> list[Value]:
    ports = program.walk.inputs
    changing: set[Value] = set()
    needed = list(roots)
    for node in ordered(needed):
        has_time = node.op == "argument" and ports[node.attr].time is not None
        if has_time or node.op == "state" or not changing.isdisjoint(node.args):
            changing.add(node)
            needed += node.args
    hoisted: dict[Value, None] = {}
    for node in needed:
        if node not in changing:
            while node.op in ("expand", "slice"):
                node = node.args[0]
            if node.op not in ("const", "iota"):
                hoisted[node] = None
    return list(hoisted)
