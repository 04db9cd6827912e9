"""A call's kernels, and what runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scanforge._backends.gpu.dialects import Portable
from scanforge._backends.gpu.mailbox import Scratch
from scanforge._backends.gpu.source import Kernel, Measure

# Takes a launch's words and a stream.
Run = Callable[[Sequence[int], int], None]


class Stage(NamedTuple):
    kernel: Kernel
    programs: Measure


class Routine(NamedTuple):
    """Kernels that run in turn. With `scratch`, each takes its address as the last word."""

    stages: Sequence[Stage]
    scratch: Scratch | None = None
    zeroed: bool = False


class Runtime(ABC):
    """One device."""

    dialect: Portable

    @abstractmethod
    def bind(self, kernel: Kernel, programs: int, parameters: Sequence[int]) -> Run: ...

    @abstractmethod
    def zeroing(self, size: int) -> Run:
        """Clears `size` bytes at the last word."""
