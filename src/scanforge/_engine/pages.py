"""Asks Linux for huge pages behind large new arrays, as NumPy does for its own.

Faulting in a result's small pages takes several times as long as computing it.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

from scanforge._backends.base import Step
from scanforge._engine.arrays import Array
from scanforge._platform import HUGE_PAGE_ADVICE, libc

_HUGE_PAGE_BYTES = 2**21


def deserves_huge_pages(size: int) -> bool:
    return (
        size >= 2 * _HUGE_PAGE_BYTES
        and HUGE_PAGE_ADVICE is not None
        and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
    )


def ask_for_huge_pages(address: int, size: int) -> None:
    """Only for those that lie wholly inside the array. A refusal costs nothing but speed."""
    start = address + -address % _HUGE_PAGE_BYTES
    end = address + size - (address + size) % _HUGE_PAGE_BYTES
    libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), HUGE_PAGE_ADVICE)


def huge_page_step(size: int) -> Step:
    """`ask_for_huge_pages` for the address in its one word."""
    from scanforge._backends import plans  # slow, and only plans need it

    madvise = ctypes.cast(libc.madvise, ctypes.c_void_p).value
    assert madvise and HUGE_PAGE_ADVICE
    return plans.advice(madvise, HUGE_PAGE_ADVICE, size, _HUGE_PAGE_BYTES)


def on_huge_pages(
    allocate: Callable[[], Array], address: Callable[[Array], int], size: int
) -> Callable[[], Array]:
    """Wraps an allocator of `size` bytes of host memory."""
    if not deserves_huge_pages(size):
        return allocate

    def allocate_and_ask() -> Array:
        array = allocate()
        ask_for_huge_pages(address(array), size)
        return array

    return allocate_and_ask
