"""What is imported or built on first use, safely among threads and across a fork."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import TypeVar

from scanforge import _platform

T = TypeVar("T")

# A fork waits for this. A child that inherited another thread's half-done import would wait for
# that thread for ever, and one that inherited LLVM in the middle of compiling could crash.
lock = threading.RLock()
_platform.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def once(make: Callable[[], T]) -> functools._lru_cache_wrapper[T]:
    """Like `functools.cache`, but threads that come together do not each call `make`."""
    make = functools.cache(make)

    @functools.cache
    def get() -> T:
        with lock:
            return make()

    return get
