"""The walks of a traced step, and how a call runs them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from scanforge._adapters import adapter_of
from scanforge._calls import trees
from scanforge._calls.arguments import Placement
from scanforge._calls.initial import checked_number
from scanforge._calls.loop.arguments import Arguments, Given
from scanforge._calls.loop.repeats import Repeated, apply_to_one
from scanforge._calls.loop.state import TracedStep
from scanforge._calls.restrictions import Offsets
from scanforge._derivatives.discrete import IdMarks
from scanforge._derivatives.walk import WalkRule
from scanforge._dtypes import BOOL, DType, at_least_float32
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.devices import plan_cache
from scanforge._engine.scalars import python_number, to_scalar
from scanforge._expr import core
from scanforge._expr.graph import Value, rewritten
from scanforge._expr.walk import state
from scanforge._tracing.tracer import Leaf
from scanforge._tracing.type_rules import outranks
from scanforge._tracing.walks import Loop, Operand, Result, split


class Plan:
    """Serves all calls with like arguments whose steps give one graph."""

    def __init__(self, arguments: Arguments, step: TracedStep):
        self.loop = _loop(arguments, step)
        self.parts = split(self.loop)
        self._adapter = arguments.placement.adapter
        self._apply = functools.partial(apply_to_one, self._adapter)
        self._read = {number for part in self.parts for number, _ in part.inputs}
        self._numbers = [
            (place, operand.name, self.loop.finals[place].value.type)
            for place, operand in enumerate(arguments.operands)
            if not operand.is_array
        ]
        # The operands that may differ between calls with like arguments.
        outside = range(len(arguments.operands), len(step.graph.leaves))
        self._open = [*(place for place, _, _ in self._numbers), *outside]

    def operands(self, given: Given, placement: Placement, outside: Sequence[Any]) -> list[Any]:
        """With Scalars for numbers, and None for what follows from segments and offsets."""
        loop, values = self.loop, [*given.values, *outside]
        for place, name, carried in self._numbers:
            values[place] = checked_number(python_number(values[place]), name, carried)
        values += [None] * (len(loop.operands) - len(values))
        if loop.mask is not None:
            values[loop.mask] = given.where
        if loop.anchor in self._read:
            values[loop.anchor] = _anchor(placement, values)
        return values

    def run(self, given: Given, placement: Placement, outside: Sequence[Any]) -> list[Array]:
        """The leaves of `final`, and then of `ys`."""
        loop, values, offsets = self.loop, self.operands(given, placement, outside), None
        if given.offsets is not None:
            offsets = Offsets(placement, given.offsets, (loop.length,), 0, self._apply)
            for number, highest in ((loop.firsts, loop.reverse), (loop.lasts, not loop.reverse)):
                if number in self._read:
                    values[number] = offsets.numbers(highest)
        if loop.marks is not None:
            rule = IdMarks(len(loop.operands[loop.marks].seen))
            values[loop.marks] = (
                offsets.marks() if offsets else self._apply(rule, given.segments)[0]
            )
        results: list[Array] = [None] * (len(loop.finals) + len(loop.ys))
        for part, walk in zip(self.parts, self._walks_for(given, values), strict=True):
            inputs = [values[n] if index is None else values[n][index] for n, index in part.inputs]
            for place, array in zip(part.results, walk.apply(*inputs), strict=True):
                results[place] = array
        if not offsets:
            return results
        for place, final in enumerate(loop.finals):
            start = given.values[place]
            if not loop.operands[place].is_array:
                start = to_scalar(python_number(start), final.dtype)
            results[place] = offsets.or_initial(results[place], start, final.dtype, loop.axis)
        return results

    def _walks_for(self, given: Given, values: Sequence[Any]) -> list[Repeated]:
        key_of, own = self._adapter.key, map(values.__getitem__, self._open)
        key = [x if type(x) is Scalar else key_of(x) for x in own]
        can_repeat = given.has_keys and all(key) and not self._adapter.ops.compiles
        return _repeats(self, *key) if can_repeat else self.repeats()

    def repeats(self) -> list[Repeated]:
        return [Repeated(WalkRule(x.walk, x.extent), self._adapter) for x in self.parts]


@plan_cache
def _repeats(plan: Plan, *key: object) -> list[Repeated]:
    return plan.repeats()


def _anchor(placement: Placement, values: Sequence[Any]) -> Array:
    adapter = placement.adapter
    for value in values:
        if adapter_of(value):
            return adapter.ops.array(Scalar(BOOL, (0,)), value)
    return adapter.from_host(np.array(False), placement.device, exact=True)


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
        _check_final(name, dtype, leaf)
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


def _check_final(name: str, dtype: DType, leaf: Leaf) -> None:
    if outranks(leaf.dtype, dtype):
        raise TypeError(
            f"{name} has dtype {dtype}, which final keeps, but step makes it {leaf.dtype}; "
            f"cast {name} to {leaf.dtype}, or pass a Python number"
        )
