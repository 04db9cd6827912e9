"""Where a kernel holds the entries of a node."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import (
    StateVariable,
    VectorFunction,
    lane_type,
    pick,
    splat,
)
from scanforge._dtypes import DType
from scanforge._expr import numbers
from scanforge._expr.conversions import convert
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value, leaf
from scanforge._expr.lowering import lower
from scanforge._expr.numbers import Number
from scanforge._expr.unroll import Index, indices
from scanforge._layout import Shape, Strides, dense_strides


class Place(ABC):
    @abstractmethod
    def load(self, index: Index) -> Number: ...

    def store(self, index: Index, number: Number) -> None:
        raise NotImplementedError


class Form(NamedTuple):
    """A dense array whose entries each have `lanes` elements: a vector's, or one for them all."""

    encoding: Encoding
    shape: Shape
    lanes: int

    @property
    def strides(self) -> Strides:
        return dense_strides(self.shape, range(len(self.shape)), self.entry_bytes)

    @property
    def entry_bytes(self) -> int:
        return self.encoding.storage.itemsize * self.lanes

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.entry_bytes


class Memory(Place):
    """Its entries are read as `type`, and written from it."""

    def __init__(self, code: VectorFunction, form: Form, address: Word, type: DType | None = None):
        self._code = code
        self._form = form
        self._address = address
        self._type = type or form.encoding.dtype

    def load(self, index: Index) -> Number:
        code, (encoding, _, lanes) = self._code, self._form
        type, parts = encoding.storage
        lane, count, address = lane_type(type), lanes * parts, self._at(index)
        if lanes == 1:
            scalars = [code.read_memory(lane, address + i * type.itemsize) for i in range(parts)]
            names = [splat(code, lane, scalar, code.width) for scalar in scalars]
        else:
            names = [code.read_memory(f"<{count} x {lane}>", address)]
            if parts > 1:
                names = [pick(code, lane, names, count, range(i, count, 2)) for i in range(2)]
        return encoding.read(tuple(leaf(name, type) for name in names), self._type)

    def store(self, index: Index, number: Number) -> None:
        code, (encoding, _, lanes) = self._code, self._form
        type, parts = encoding.storage
        if self._type.kind != encoding.dtype.kind:
            number = convert(number, self._type, encoding.dtype)
        names, lane = [code.name(part) for part in encoding.write(number)], lane_type(type)
        if lanes * parts != code.width or parts > 1:
            picks = [part * code.width + i for i in range(lanes) for part in range(parts)]
            names = [pick(code, lane, names, code.width, picks)]
        code.write_memory(f"<{lanes * parts} x {lane}>", self._at(index), names[0])

    def _at(self, index: Index) -> Word:
        return self._address + sum(i * s for i, s in zip(index, self._form.strides, strict=True))


class Registers(Place):
    def __init__(self, code: VectorFunction, type: DType, shape: Shape):
        zero = numbers.constant(0, type)
        self._entries = {index: StateVariable(code, zero) for index in indices(shape)}

    def load(self, index: Index) -> Number:
        return self._entries[index].get()

    def store(self, index: Index, number: Number) -> None:
        self._entries[index].set(number)


class Given(Place):
    """The same number at every index."""

    def __init__(self, number: Number):
        self._number = number

    def load(self, index: Index) -> Number:
        return self._number


class Tally(Place):
    """Adds what is stored in it to another place, in the lanes that are live."""

    def __init__(self, sums: Place, type: DType, is_live: Value):
        self._sums = sums
        self._type = type
        self._is_live = is_live

    def load(self, index: Index) -> Number:
        return self._sums.load(index)

    def store(self, index: Index, number: Number) -> None:
        number = numbers.choose(self._is_live, number, numbers.constant(0, self._type))
        self._sums.store(index, lower("add", self._type, (self.load(index), number)))
