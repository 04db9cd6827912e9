"""Functions that stay one node until a back end writes them, perhaps as its own instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from scanforge._dtypes import DType
from scanforge._expr.graph import Value

P = ParamSpec("P")

# A back end's own forms of composite functions. One that returns None leaves the portable form.
Instructions = Mapping[Callable[..., Any], Callable[..., Any]]


def composite(type: DType | None = None) -> Callable[[Callable[P, Value]], Callable[P, Value]]:
    """The result has `type`, or that of the first argument. Nodes come before other arguments."""

    def decorate(portable: Callable[..., Value]) -> Callable[..., Value]:
        @functools.wraps(portable)
        def function(*args: Any) -> Value:
            nodes = tuple(arg for arg in args if isinstance(arg, Value))
            return Value("composite", type or nodes[0].type, nodes, (function, args[len(nodes) :]))

        return function

    return decorate


def expansion(node: Value, instructions: Instructions) -> Value:
    """It may hold further composite nodes."""
    function, others = node.attr
    own = instructions[function](*node.args, *others) if function in instructions else None
    result: Value = function.__wrapped__(*node.args, *others) if own is None else own
    return result
