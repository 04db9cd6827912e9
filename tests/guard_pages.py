"""Host memory that no access can overrun unnoticed."""

import ctypes
import mmap

import numpy as np

_GUARD_BYTES = 2**20
_PROT_NONE = 0
_libc = ctypes.CDLL(None)


def guarded_pages(size):
    """At least `size` bytes of garbage. Touching the memory on either side ends the process."""
    size += -size % mmap.PAGESIZE
    mapping = mmap.mmap(-1, size + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
    whole = np.frombuffer(mapping, np.uint8)
    for guard in whole[:_GUARD_BYTES], whole[-_GUARD_BYTES:]:
        address, length = ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.size)
        assert _libc.mprotect(address, length, _PROT_NONE) == 0
    pages = whole[_GUARD_BYTES:-_GUARD_BYTES]
    pages[:] = 0xFF
    return pages
