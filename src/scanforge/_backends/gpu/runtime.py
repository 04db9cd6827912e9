"""What the back end asks of a device."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from scanforge._backends.base import Run

# What every supported GPU gives a block.
MOST_SHARED_BYTES = 64 * 1024
_MOST_BLOCKS = 2**31 - 1


def checked_blocks(blocks: int, most: int = _MOST_BLOCKS) -> int:
    if blocks > most:
        raise ValueError("the array has too many elements for one GPU call; split it")
    return blocks


class Kernel(NamedTuple):
    """Whole C++17 source, without includes. It defines `extern "C" __global__ void kernel`."""

    text: str


class Runtime(ABC):
    """One device."""

    def prepare(self, kernel: Kernel) -> None:  # noqa: B027
        """May start to compile a kernel that is to be bound, and does not wait."""

    def bind_later(self, kernel: Kernel, *sizes: Any) -> Run:
        """Like `bind`, but only the first launch waits, so several kernels compile side by side."""
        self.prepare(kernel)
        bound = functools.cache(lambda: self.bind(kernel, *sizes))
        return lambda words, stream: bound()(words, stream)

    @abstractmethod
    def bind(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        shared_bytes: int,
        words: int,
        constants: bytes,
        cleared_bytes: int = 0,
    ) -> Run:
        """The kernel takes one struct by value: `words` 64-bit words, and then `constants`.

        `constants` is a multiple of 8 bytes. `shared_bytes` is dynamic shared memory, up to 64 KiB.
        Before each launch, `cleared_bytes` at the last word are set to 0.
        """
