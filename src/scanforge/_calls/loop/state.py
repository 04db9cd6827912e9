"""Traces a step until its state keeps its shapes and types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scanforge._calls import trees
from scanforge._calls.arguments import Placement, type_name
from scanforge._calls.loop.arguments import Arguments, Given
from scanforge._expr.walk import argument
from scanforge._layout import broadcast_shapes
from scanforge._tracing.terms import Term
from scanforge._tracing.tracer import Graph, Leaf, trace
from scanforge._tracing.type_rules import Promotion

_MOST_DIMENSIONS = 64


class TracedStep(NamedTuple):
    graph: Graph
    # The numbers and arrays that it took from outside.
    outside: list[Any]
    y_tree: trees.Tree


class Portable(NamedTuple):
    """A step that calls no library's function. It is traced alike in all, and has every type."""

    step: Callable[[Any, Any], tuple[Any, Any]]

    def __call__(self, state: Any, x: Any) -> tuple[Any, Any]:
        return self.step(state, x)


def traced(given: Given, leaves: Sequence[Leaf], placement: Placement) -> TracedStep:
    dialect, y_tree = placement.adapter.dialect(), None
    if isinstance(given.step, Portable):
        dialect = dialect.of_combines
    if given.lazy_types:
        dialect = dialect.with_arrays(given.lazy_types)

    def flat_step(inputs: list[Any]) -> list[Any]:
        nonlocal y_tree
        rest = iter(inputs)
        pair = given.step(trees.build(given.state_tree, rest), trees.build(given.xs_tree, rest))
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(
                f"step must return a pair (state, y), but returned {_described(pair)}; "
                "y may be None"
            )
        results = trees.leaves_like(given.state_tree, pair[0], "initial")
        y_tree = trees.flatten(pair[1], results)
        return results

    return TracedStep(*trace(flat_step, leaves, dialect, "step", placement.device), y_tree)


def _described(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return "None" if value is None else "one value" if hasattr(value, "shape") else type_name(value)


def settled(given: Given, arguments: Arguments) -> tuple[TracedStep, list[Leaf]]:
    """The trace on the narrowest state that holds both `initial` and what the step returns."""
    adapter, leaves = arguments.placement.adapter, list(arguments.leaves)
    promotion = adapter.dialect().promotion
    names = [operand.name for operand in arguments.operands]
    while True:
        step, before = traced(given, leaves, arguments.placement), list(leaves)
        results = step.graph.results[: arguments.states]
        # A leaf that is only handed on, as in a delay line, needs no further trace to follow.
        heirs: dict[int, list[int]] = {}
        for place, result in enumerate(results):
            if result.value.op == "argument":
                heirs.setdefault(result.value.attr, []).append(place)
        pending = list(enumerate(results))
        while pending:
            place, result = pending.pop()
            old, leaves[place] = (
                leaves[place],
                _joined(leaves[place], result, names[place], promotion),
            )
            for heir in heirs.get(place, ()) if leaves[place] != old else ():
                # Only a weak one is sure not to have been cast.
                typed = leaves[place] if results[heir].weak else results[heir]
                pending.append((heir, _term(Leaf(leaves[place].shape, typed.dtype, typed.weak))))
        if leaves == before:
            return step, leaves
        for name, leaf in zip(names, leaves, strict=True):
            if len(leaf.shape) > _MOST_DIMENSIONS:
                raise ValueError(f"step gives {name} a further dimension each time that it runs")


def _joined(leaf: Leaf, result: Term, name: str, promotion: Promotion) -> Leaf:
    if (result.shape, result.dtype, result.weak) == leaf:
        return leaf
    try:
        shape = broadcast_shapes(leaf.shape, result.shape)
    except ValueError:
        raise ValueError(
            f"the state must keep its shape, but step takes {name} with shape {leaf.shape} and "
            f"returns it with shape {result.shape}"
        ) from None
    return Leaf(shape, promotion.common([_term(leaf), result]), leaf.weak and result.weak)


def _term(leaf: Leaf) -> Term:
    return Term(argument(0, leaf.dtype, leaf.shape), leaf.dtype, leaf.weak)
