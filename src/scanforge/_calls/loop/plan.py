"""The walks of a traced step, and the types of its results."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._calls import trees
from scanforge._calls.loop.arguments import Arguments
from scanforge._calls.loop.settling import has_type_from
from scanforge._calls.loop.state import TracedStep
from scanforge._dtypes import DType, at_least_float32
from scanforge._expr import core
from scanforge._expr.graph import Value, rewritten
from scanforge._expr.walk import state
from scanforge._tracing.terms import Term
from scanforge._tracing.tracer import Leaf
from scanforge._tracing.type_rules import outranks
from scanforge._tracing.walks import Loop, Operand, Result, split


class LoopPlan:
    """Serves all calls with like arguments whose steps give one graph."""

    def __init__(self, arguments: Arguments, step: TracedStep):
        self.loop = _loop(arguments, step)
        self.parts = split(self.loop)
        self.read = {number for part in self.parts for number, _ in part.inputs}
        places = [place for part in self.parts for place in part.results]
        # Of the results, among all walks' outputs.
        self.order = sorted(range(len(places)), key=places.__getitem__)


def _loop(arguments: Arguments, step: TracedStep) -> Loop:
    graph, count, length = step.graph, arguments.states, arguments.length
    leaves, adapter = graph.leaves[:count], arguments.placement.adapter
    promotion = adapter.dialect().promotion

    def stored(dtype: DType, is_weak: bool) -> DType:
        return adapter.available(promotion.settled(dtype) if is_weak else dtype)

    def as_state(node: Value) -> Value | None:
        is_state = node.op == "argument" and node.attr < count
        return state(node.attr, node.type, node.shape) if is_state else None

    finals, values = [], []
    for place, (leaf, result) in enumerate(zip(leaves, graph.results, strict=False)):
        name, own = arguments.operands[place].name, arguments.leaves[place]
        dtype = at_least_float32(stored(leaf.dtype, leaf.weak)) if own.weak else own.dtype
        _check_final(name, dtype, adapter.available(leaf.dtype))
        _check_digits(name, at_least_float32(leaf.dtype), result, arguments.leaves)
        finals.append(Result(name, state(place, at_least_float32(leaf.dtype), leaf.shape), dtype))
        values.append(core.broadcast(result.cast(leaf.dtype), leaf.shape))
    values = rewritten([*values, *(y.value for y in graph.results[count:])], as_state)
    named = zip(trees.names(step.y_tree, "y"), values[count:], graph.results[count:], strict=True)
    ys = [Result(name, value, stored(y.dtype, y.weak)) for name, value, y in named]

    operands = list(arguments.operands)
    operands += [
        Operand("outside", leaf.shape, is_array=bool(leaf.shape))
        for leaf in graph.leaves[len(operands) :]
    ]

    def added(operand: Operand | None) -> int | None:
        if operand:
            operands.append(operand)
        return operand and len(operands) - 1

    line = None if arguments.segments is None else Operand("offsets", (length,), 0)
    mask, marks, firsts, lasts = map(added, (arguments.mask, arguments.ids or line, line, line))
    return Loop(
        [*operands, Operand("anchor", ())],
        range(count, len(arguments.operands)),
        finals,
        values[:count],
        ys,
        arguments.axis,
        length,
        arguments.reverse,
        mask,
        marks,
        arguments.segments,
        firsts,
        lasts,
    )


def _check_digits(name: str, of_state: DType, result: Term, given: Sequence[Leaf]) -> None:
    """The loop would hold these integers, such as times in nanoseconds, exactly."""
    dtype = result.dtype
    is_rounded = dtype.is_integer and of_state.is_inexact and dtype.bits >= of_state.part.bits
    if is_rounded and has_type_from(result.value, dtype, given):
        raise TypeError(
            f"step returns {dtype} for {name}, which is {of_state} and would round it; "
            f"make {name} an integer, or cast in step"
        )


def _check_final(name: str, dtype: DType, of_state: DType) -> None:
    """Floats may be rounded to it, but integers would wrap."""
    if outranks(of_state, dtype) or (dtype.is_integer and of_state is not dtype):
        raise TypeError(
            f"{name} has dtype {dtype}, which final keeps, but step makes it {of_state}; "
            f"cast {name} to {of_state}, or pass a Python number"
        )
