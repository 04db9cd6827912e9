"""What the engine knows of an array, and what it needs from an array library."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scanforge._backends.base import Run
from scanforge._dtypes import UINT8, DType
from scanforge._expr.encoding import Encoding, Source
from scanforge._layout import Shape, Strides

Array = Any
# How many descriptions and plans each cache keeps. Kernels are cached apart from them.
CACHE_SIZE = 1024


class Device(NamedTuple):
    kind: str  # "cpu", "cuda", "hip" or "meta"
    number: int = 0

    def __str__(self) -> str:
        is_sole = self.kind in ("cpu", "meta") and not self.number
        return self.kind if is_sole else f"{self.kind}:{self.number}"


CPU = Device("cpu")
# Its arrays have shapes and types, but no values.
META = Device("meta")
# Of an array that its library will put wherever the call runs.
UNPLACED = Device("unplaced")
# The number of a GPU that is not chosen yet. Its launches know their needs, but do nothing.
ANY_GPU = -1


@dataclass(frozen=True, eq=False, slots=True)
class Spec:
    """All about an array but its address. Libraries reuse specs, so plans key on identity."""

    library: Library
    device: Device
    encoding: Encoding
    shape: Shape
    strides: Strides

    @property
    def dtype(self) -> DType:
        return self.encoding.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Spans(NamedTuple):
    """Arrays without gaps, none of them empty, for work that ignores the order of elements."""

    encoding: Encoding
    addresses: list[int]
    counts: list[int]


class Scalar(NamedTuple):
    """A number that goes to the kernel by value: the bits of each of its parts."""

    dtype: DType
    words: tuple[int, ...]

    def conj(self) -> Scalar:
        if self.dtype.kind != "complex":
            return self
        real, imaginary = self.words
        return Scalar(self.dtype, (real, imaginary ^ 1 << self.dtype.part.bits - 1))


# An array with its spec, or a Scalar with its type.
Argument = tuple[Any, "Spec | DType"]


def source_of(kind: Spec | DType) -> Source:
    return Source(kind.encoding) if isinstance(kind, Spec) else Source(Encoding(kind), True)


def words_of(arguments: Sequence[Argument]) -> tuple[list[int], list[int]]:
    """The arrays' addresses, and the scalars' words."""
    addresses: list[int] = []
    scalars: list[int] = []
    for value, kind in arguments:
        if type(kind) is Spec:
            addresses.append(kind.library.address(value))
        else:
            scalars += value.words
    return addresses, scalars


class Library(ABC):
    """An array library's memory."""

    name: str
    # The shape of the scan of a 0-d array.
    scanned_scalar_shape: Shape

    @abstractmethod
    def describe(self, array: Array, name: str) -> Spec:
        """Raises TypeError, naming the argument, for an array that kernels cannot take."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def allocator(
        self, shape: Shape, order: Sequence[int], dtype: DType, device: Device
    ) -> Callable[[], Array]:
        """Makes uninitialised dense arrays; `order` lists their dimensions slowest first."""

    def with_scratch(self, run: Run, size: int, device: Device) -> Run:
        """Adds the address of `size` bytes as a last word.

        They are freed on return, which is safe: allocators reuse memory in the stream's order.
        """
        allocate, address = self.allocator((size,), (0,), UINT8, device), self.address

        def run_with_scratch(words: Sequence[int], stream: int) -> None:
            scratch = allocate()
            run([*words, address(scratch)], stream)

        return run_with_scratch

    def stream(self, device: Device) -> int:
        """The handle of the caller's current stream."""
        return 0

    def available(self, dtype: DType) -> DType:
        """`dtype`, or the narrower type that stands for it in this library."""
        return dtype

    def argument(self, value: Array | Scalar) -> Argument:
        return value, value.dtype if isinstance(value, Scalar) else self.describe(value, "array")
