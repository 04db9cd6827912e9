"""The C functions that the back end uses. Generated code gets their addresses as data."""

from __future__ import annotations

import ctypes
from typing import Any

libc = ctypes.CDLL(None)
libc.calloc.restype = ctypes.c_void_p

# CPython's threads and locks work without the GIL, and are the same on every system.
_python = ctypes.pythonapi
start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", _python)
)
new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


ACQUIRE_LOCK = _address(_python.PyThread_acquire_lock)
RELEASE_LOCK = _address(_python.PyThread_release_lock)
SCHED_YIELD = _address(libc.sched_yield)
MALLOC = _address(libc.malloc)
FREE = _address(libc.free)
