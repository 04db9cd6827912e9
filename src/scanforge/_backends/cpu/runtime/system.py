"""The C functions that the back end uses. Generated code gets their addresses as data."""

from __future__ import annotations

import ctypes
from typing import Any

from scanforge._platform import libc, sched_yield

libc.calloc.argtypes = ctypes.c_size_t, ctypes.c_size_t
libc.calloc.restype = ctypes.c_void_p

# CPython's threads and locks work without the GIL, and are the same on every system.
_python = ctypes.pythonapi
start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", _python)
)
new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", _python))


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def zeros(size: int) -> int:
    """The address of so many 0 bytes. Never freed: native threads outlive Python."""
    address: int = libc.calloc(1, size)
    if not address:
        raise MemoryError("no memory for a plan or the thread pool")
    return address


def kept(content: bytes) -> int:
    """The address of a lasting copy that ends in a 0 byte."""
    address = zeros(len(content) + 1)
    ctypes.memmove(address, content, len(content))
    return address


ACQUIRE_LOCK = address_of(_python.PyThread_acquire_lock)
RELEASE_LOCK = address_of(_python.PyThread_release_lock)
SCHED_YIELD = address_of(sched_yield)
MALLOC = address_of(libc.malloc)
FREE = address_of(libc.free)
