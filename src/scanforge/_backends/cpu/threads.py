"""How many threads a call may use."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable

from scanforge import _platform

_chosen = 0
# Called after each change, for native code that cannot ask.
followers: list[Callable[[], None]] = []


def get_num_threads() -> int:
    return _chosen or _default()


def set_num_threads(n: int) -> None:
    global _chosen
    _chosen = n
    for follow in followers:
        follow()


@functools.cache
def _default() -> int:
    return default_count()


# A child is often given cores of its own.
_platform.at_fork(after_in_child=_default.cache_clear)
_platform.at_fork(after_in_child=followers.clear)


def default_count() -> int:
    """The cores that this process may use, and no more than OMP_NUM_THREADS."""
    limits = [_platform.usable_cores()]
    with contextlib.suppress(ValueError):  # OpenMP allows a list: one count per level of nesting
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    return min(limit for limit in limits if limit > 0)
