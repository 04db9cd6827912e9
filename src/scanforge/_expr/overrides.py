"""Lets a back end swap a portable function for its hardware's own instruction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# An override takes the portable function's arguments, and returns None to decline them.
Overrides = Mapping[Callable[..., Any], Callable[..., Any]]

_active: ContextVar[Overrides | None] = ContextVar("scanforge_overrides", default=None)


def overridable(portable: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(portable)
    def choose(*args: P.args, **kwargs: P.kwargs) -> R:
        override = (_active.get() or {}).get(choose)
        result: R | None = override(*args, **kwargs) if override else None
        return portable(*args, **kwargs) if result is None else result

    return choose


@contextmanager
def overriding(overrides: Overrides) -> Iterator[None]:
    """Apply `overrides` to all that is traced inside the block."""
    token = _active.set({**(_active.get() or {}), **overrides})
    try:
        yield
    finally:
        _active.reset(token)
