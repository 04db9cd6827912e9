"""Functions that stay in the graph until a back end writes them, perhaps as its own instructions.

A call makes one node for each of its results. `attr` is the `Application` and the result's index.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from scanforge._expr.graph import State, Value, nodes_in, rewritten, where, with_nodes

P = ParamSpec("P")
R = TypeVar("R")

# A back end's own forms of composite functions. One that returns None leaves the portable form.
Instructions = Mapping[Callable[..., Any], Callable[..., Any]]


@dataclass(eq=False)
class Application:
    function: Callable[..., Any]
    portable: Callable[..., Any]
    # Nested tuples, in which the nodes only keep the places of a composite node's `args`.
    arguments: tuple[Any, ...]


def composite(
    like: Callable[..., Any] = lambda first, *_: first,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`like` takes the same arguments, and returns something with the result's form and types."""

    def decorate(portable: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(portable)
        def function(*arguments: Any) -> R:
            application, args = Application(function, portable, arguments), nodes_in(arguments)
            model: R = like(*arguments)
            results = enumerate(nodes_in(model))
            return with_nodes(
                model, [Value("composite", x.type, args, (application, i)) for i, x in results]
            )

        return function

    return decorate


def applies(node: Value, functions: Collection[Callable[..., Any]]) -> bool:
    return node.op == "composite" and node.attr[0].function in functions


class Expander:
    """Gives what a composite node stands for, which may hold further composite nodes."""

    def __init__(self, instructions: Instructions):
        self._instructions = instructions
        self._results: dict[tuple[Application, State], State] = {}

    def __call__(self, node: Value) -> Value:
        application, index = node.attr
        if (key := (application, node.args)) not in self._results:
            arguments = with_nodes(application.arguments, node.args)
            instruction = self._instructions.get(application.function)
            own = instruction(*arguments) if instruction else None
            self._results[key] = nodes_in(application.portable(*arguments) if own is None else own)
        result: Value = self._results[key][index]
        assert result.type is node.type, f"{application.portable} gives {result.type}"
        return result


def expanded(results: Sequence[Value], inputs: Collection[Value], forms: Instructions) -> State:
    """With the functions that `forms` lists expanded, as far back as `inputs`."""
    expand = Expander(forms)

    def rule(node: Value) -> Value | None:
        if applies(node, forms):
            return rewritten([expand(node)], rule, node.args)[0]
        # A result may have turned out to be a constant.
        return where(*node.args) if node.op == "select" and node.attr is None else None

    return tuple(rewritten(results, rule, inputs))
