"""The interface of a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from scanforge._bench.cases import Array
from scanforge._dtypes import DType

Call = Callable[[], Array]
# Runs a call again and returns how many seconds it took.
Stopwatch = Callable[[], float]


class Device(ABC):
    """Holds the arrays of one library, `xp`, and times calls on them."""

    name: ClassVar[str]
    xp: Any
    # The library that references are computed in: NumPy or PyTorch.
    wide_xp: Any
    # Seconds to spend on one measurement.
    default_budget: ClassVar[float]

    @abstractmethod
    def normal(self, count: int, seed: int) -> Array:
        """A new array of standard normal float32 values."""

    @abstractmethod
    def arange(self, count: int) -> Array: ...

    @abstractmethod
    def from_host(self, array: Array) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: DType) -> Array: ...

    @abstractmethod
    def widen(self, array: Array) -> Array:
        """As an array of `wide_xp`: float64, complex128 or int64, in C order."""

    @abstractmethod
    def copier(self, size: int) -> Call:
        """A call that copies `size` bytes into a new array."""

    @abstractmethod
    def stopwatch(self, call: Call) -> Stopwatch: ...

    @abstractmethod
    def wait(self) -> None:
        """Returns when all queued work is done."""

    @abstractmethod
    def peak_bytes(self, call: Call) -> int | None:
        """The most memory that `call` holds at once, if that can be measured."""

    @abstractmethod
    def free_memory(self) -> None:
        """Lets other processes have the memory that is not in use."""
