"""Keeps `paddle.jit.to_static` out of our code, without importing Paddle.

It would rewrite the source or the bytecode of all that a call reaches, down to the kernels'
compiler, and does not get all of it right.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Paddle's native module, which is loaded if Paddle is.
CORE = "paddle.base.libpaddle"


def untraced(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """A call whose bytecode runs as it is."""
    set_tracer = sys.modules[CORE].set_eval_frame
    tracer = set_tracer(None)
    try:
        if (out := kwargs.get("out")) is not None and _may_be_a_copy(out):
            raise ValueError(
                "out cannot be used under paddle.jit.to_static, whose graphs return a copy in "
                "place of a view, so that the write could be lost; use the result instead"
            )
        return function(*args, **kwargs)
    finally:
        set_tracer(tracer)


def _may_be_a_copy(out: Any) -> bool:
    """The tracer would not tell: Paddle turns it off in code where it has often found no graph."""
    sot = sys.modules.get("paddle.jit.sot.utils")
    if sot is None or sot.StepInfoManager().current_code is None:
        return False
    outs = out if isinstance(out, tuple | list) else (out,)
    return any(isinstance(x, sys.modules["paddle"].Tensor) for x in outs)


def in_any_mode(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """A public call, which becomes an operator if a static program is being built."""
    if sys.modules["paddle"].in_dynamic_mode():
        return function(*args, **kwargs)
    from scanforge._libraries.paddle.programs import record

    result: R = record(function, args, kwargs)
    return result


class _KeepSource:
    """What `paddle.jit.not_to_static` attaches, but only for the mode that rewrites source."""

    def need_transform(self, mode: Any) -> bool:
        return bool(mode.name != "AST")

    def need_capture_control_flow(self) -> bool:
        return False


def with_source_kept(function: Callable[P, R]) -> Callable[P, R]:
    vars(function)["___jit_transform_options___"] = _KeepSource()
    return function


def left_alone(function: Callable[P, R]) -> Callable[P, R]:
    """Both, for a function that `torch.compile` must still trace."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        torch = sys.modules.get("torch")
        if (torch is not None and torch.compiler.is_compiling()) or not sys.modules.get(CORE):
            return function(*args, **kwargs)
        return untraced(function, *args, **kwargs)

    return with_source_kept(call)
