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


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def kept(content: bytes) -> int:
    """The address of a copy that ends in a 0 byte. Never freed: native threads outlive Python."""
    address: int = libc.calloc(1, len(content) + 1)
    if not address:
        raise MemoryError("no memory for a plan")
    ctypes.memmove(address, content, len(content))
    return address


ACQUIRE_LOCK = address_of(_python.PyThread_acquire_lock)
RELEASE_LOCK = address_of(_python.PyThread_release_lock)
SCHED_YIELD = address_of(libc.sched_yield)
MALLOC = address_of(libc.malloc)
FREE = address_of(libc.free)
