"""Finds the numbers that a step could count its calls in.

A counter that only decides a branch, as in `if t % 10 == 0`, may leave no sign in two traces.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

_MOST_MEMBERS = 256


def numbers_of(step: Any) -> dict[Hashable, Any]:
    """Those in its variables from outside and in its object, and those that they hold."""
    found: dict[Hashable, Any] = {}
    for place, root in enumerate(_roots(step)):
        for key, value in ((None, root), *itertools.islice(_members(root), _MOST_MEMBERS)):
            if isinstance(value, int | float) and value == value:
                found[place, key] = value
    return found


def have_moved(before: dict[Hashable, Any], after: dict[Hashable, Any]) -> bool:
    return any(after.get(key, value) != value for key, value in before.items())


def _roots(step: Any) -> Iterator[Any]:
    if isinstance(step, functools.partial):
        yield from (*step.args, *step.keywords.values(), *_roots(step.func))
        return
    yield getattr(step, "__self__", step)
    if code := getattr(step, "__code__", None):
        stores = (x for x in dis.get_instructions(code) if x.opname == "STORE_GLOBAL")
        yield from (step.__globals__.get(x.argval) for x in stores)
        yield from step.__defaults__ or ()
        yield from map(_contents, step.__closure__ or ())


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _members(root: Any) -> Iterator[tuple[Hashable, Any]]:
    if type(root) is list:
        return enumerate(root)
    members = root if type(root) is dict else getattr(root, "__dict__", {})
    return iter(() if inspect.ismodule(root) else members.items())
