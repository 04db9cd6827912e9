"""Where in a step's graph the shapes and types of its state come from."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._calls.loop.arguments import Arguments
from scanforge._dtypes import DType
from scanforge._expr import core
from scanforge._expr.graph import Value, ordered
from scanforge._tracing.tracer import Graph, Leaf


def is_explained(graph: Graph, arguments: Arguments) -> bool:
    """Whether all that the state has beyond `initial` comes to it from other arrays.

    JAX drops a cast or a broadcast that changes nothing. So a step without one could pass for an
    earlier step with one, if it is traced only on the state which that step widened.
    """
    given, available = arguments.leaves, arguments.placement.adapter.available
    results = [result.value for result in graph.results[: arguments.states]]
    dims = _dimensions(results, [*given, *graph.leaves[len(given) :]])
    for start, leaf, result in zip(given, graph.leaves, results, strict=False):
        if leaf.shape != start.shape and len(dims[result]) < len(leaf.shape):
            return False
        if available(leaf.dtype) is not available(start.dtype):
            return False
        if leaf.weak != start.weak and not has_type_from(result, leaf.dtype, given):
            return False
    return True


def _dimensions(results: Sequence[Value], leaves: Sequence[Leaf]) -> dict[Value, set[int]]:
    """Those that each node would have on these leaves, without any broadcast of its own."""
    dims: dict[Value, set[int]] = {}
    for node in ordered(results):
        own = set[int]().union(*(dims[arg] for arg in node.args))
        if node.op == "argument":
            pairs = zip(node.shape[::-1], leaves[node.attr].shape[::-1], strict=False)
            own = {len(node.shape) - place for place, (a, b) in enumerate(pairs, 1) if a == b}
        elif node.op == "expand":
            own = {node.attr[dim] for dim in own} - {None}
        elif node.op in core.REDUCTIONS:
            own = {dim - (dim > node.attr) for dim in own if dim != node.attr}
        dims[node] = own
    return dims


def has_type_from(result: Value, dtype: DType, given: Sequence[Leaf]) -> bool:
    """Whether one of the given arrays has that type, and passes it on to `result`."""
    sources = {n for n, x in enumerate(given) if x.dtype is dtype and not x.weak}
    typed: set[Value] = set()
    for node in ordered([result]):
        is_source = node.op == "argument" and node.attr in sources
        if node.type is result.type and (is_source or not typed.isdisjoint(node.args)):
            typed.add(node)
    return result in typed
