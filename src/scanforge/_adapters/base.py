"""What the public functions need from an array library, beyond its memory."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from scanforge._derivatives.rule import ArrayOps
from scanforge._dtypes import DType
from scanforge._engine.arrays import CPU, Array, Device, Library, Spans, Spec

if TYPE_CHECKING:
    from scanforge._tracing.dialect import Dialect


class Adapter(Library):
    ops: ArrayOps
    # Whether the scan of a 0-d array is 0-d if it names an axis, whatever it is without one.
    axis_keeps_scalar = False

    def key(self, array: Array) -> Hashable:
        """All that a call's checks and launches depend on. None if the call cannot be cached."""
        try:
            return self.describe(array, "array"), self.ops.records(array)
        except TypeError:  # `bind` knows the argument's name
            return None

    @abstractmethod
    def to_dtype(self, dtype: object) -> DType | None:
        """Our type for one of the library's own, or for its name."""

    @abstractmethod
    def default_float(self) -> DType: ...

    @abstractmethod
    def integer_sum_type(self, dtype: DType) -> DType: ...

    @abstractmethod
    def promote(self, a: Spec, b: Spec) -> DType | None: ...

    @abstractmethod
    def from_host(self, values: npt.NDArray[Any], device: Device, *, exact: bool) -> Array:
        """An array of what were Python numbers: unless `exact`, in the library's default types."""

    @abstractmethod
    def dialect(self) -> Dialect:
        """How a function of this library's arrays is traced."""

    def spans(self, arrays: Sequence[Any]) -> tuple[list[Spans], list[Array]] | None:
        """Quicker than `describe` on each: the spans of the plainest arrays, and the other arrays.

        It may ignore signs. None unless all are valid arrays of this library on one device.
        """
        return None

    def index(self, array: Array) -> int:
        """The integer that an array stands for, as an axis or a count."""
        return operator.index(array)

    def is_on_host(self, array: Array, name: str) -> bool:
        """Whether its values can be read now, without waiting for a GPU."""
        return self.describe(array, name).device == CPU

    @abstractmethod
    def as_numpy(self, array: Array) -> npt.NDArray[Any]:
        """The values of an array in host memory."""

    @abstractmethod
    def why_immutable(self, array: Array) -> str | None: ...

    def mark_written(self, array: Array) -> None:
        """Called after a kernel wrote to the caller's array."""
