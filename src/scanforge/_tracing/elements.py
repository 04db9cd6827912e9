"""From a traced `combine` to its graph for one line.

An array from outside may give a result dimensions before those of its element. These are lanes.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from scanforge._engine.arrays import CACHE_SIZE
from scanforge._expr import core
from scanforge._expr.graph import Value, ordered, rewritten
from scanforge._expr.walk import argument
from scanforge._layout import Shape
from scanforge._operators.combine import Combine, Outside, Place
from scanforge._tracing.lanes import Classes, in_one_lane
from scanforge._tracing.tracer import Graph


class InLine(NamedTuple):
    combine: Combine
    # Which of the things that the trace took from outside it uses.
    used: tuple[int, ...]
    # The shape that the arrays among these have along the lanes.
    lanes: tuple[Shape, ...]


@functools.lru_cache(CACHE_SIZE)
def in_one_line(graph: Graph) -> InLine:
    results, slots = [result.value for result in graph.results], 2 * len(graph.results)
    cores = [leaf.shape for leaf in graph.leaves[: len(results)]]
    leads = [len(x.shape) - len(shape) for x, shape in zip(results, cores, strict=True)]
    leaves = {node.attr: node for node in ordered(results) if node.op == "argument"}
    # A reduction marks a dimension as core.
    elements = [(x, 0) for number, x in leaves.items() if number < slots]
    elements += zip(results, leads, strict=True)
    marked = [core.reduce("sum", x, d) for x, lead in elements for d in range(lead, len(x.shape))]
    classes = Classes((), (), [*results, *marked])
    lanes, in_lane = _lanes(classes, results, leads), in_one_lane(classes)
    values = [
        in_lane[x].spread(range(lead, len(x.shape)), x.shape)
        for x, lead in zip(results, leads, strict=True)
    ]
    used = sorted({x.attr for x in ordered(values) if x.op == "argument" and x.attr >= slots})
    numbers = {number: place for place, number in enumerate(used, slots)}

    def renumbered(node: Value) -> Value | None:
        if node.op != "argument":
            return None
        if node.attr >= slots:
            return argument(numbers[node.attr], node.type, node.shape)
        shape = graph.leaves[node.attr].shape
        sized = iter(range(len(shape)))
        places = [None if size == 1 else next(sized) for size in shape]
        return core.expand(argument(node.attr, node.type, shape), node.shape, places)

    outside = []
    for x in map(leaves.__getitem__, used):
        own = {lanes.get(label): dim for dim, label in enumerate(classes.of(x))}
        dims = tuple(map(own.get, range(-max(leads), 0)))
        place = Place(len(x.shape), dims, classes.core_dims(x))
        outside.append(Outside(x.type, in_lane[x].value.shape, place))
    combine = Combine(rewritten(values, renumbered), outside)
    shapes = tuple(x.shape[:lead] for x, lead in zip(results, leads, strict=True) if lead)
    return InLine(combine, tuple(number - slots for number in used), shapes)


def _lanes(classes: Classes, results: list[Value], leads: list[int]) -> dict[int | None, int]:
    """Each lane's place among the dimensions before an element, counted from their end."""
    lanes: dict[int | None, int] = {}
    for x, lead in zip(results, leads, strict=True):
        for place, label in enumerate(classes.of(x)[:lead], -lead):
            if label is None:
                continue
            if classes.is_core(label) or lanes.setdefault(label, place) != place:
                raise TypeError(
                    f"combine returned the shape {x.shape} for an element of shape "
                    f"{x.shape[lead:]}. Only an array from outside may add dimensions before "
                    "those, and combine must leave them in place"
                )
    return lanes
