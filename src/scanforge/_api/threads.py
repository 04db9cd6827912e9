"""The public thread count."""

from __future__ import annotations

from scanforge._backends import cpu
from scanforge._calls.arguments import integer


def get_num_threads() -> int:
    """The most threads that one call on the CPU uses."""
    return cpu.get_num_threads()


def set_num_threads(n: int) -> None:
    """Set the most threads that one call on the CPU uses. No result depends on it."""
    count = integer(n, "n")
    if count < 1:
        raise ValueError(f"n must be at least 1 thread, not {count}")
    cpu.set_num_threads(count)
