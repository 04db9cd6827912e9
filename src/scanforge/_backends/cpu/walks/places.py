"""Where a kernel holds the entries of a node."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.vectors import (
    StateVariable,
    VectorFunction,
    lane_type,
    literal,
    pick,
    splat,
)
from scanforge._dtypes import DType
from scanforge._expr import numbers
from scanforge._expr.conversions import convert
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value, const, leaf
from scanforge._expr.numbers import Number
from scanforge._expr.stages import Index
from scanforge._expr.unroll import indices
from scanforge._layout import Shape, Strides, dense_strides


@dataclass(frozen=True)
class Position:
    """In an index: `counter * scale + offset` in a vector's first element, and `step` more in each.

    The constant stays apart, so that neighbouring entries share their address arithmetic.
    """

    counter: Word | None
    scale: int = 1
    offset: int = 0
    step: int = 0

    def __mul__(self, n: int) -> Position:
        return Position(self.counter, self.scale * n, self.offset * n, self.step * n)

    def __add__(self, n: int) -> Position:
        return Position(self.counter, self.scale, self.offset + n, self.step)


def positions(code: VectorFunction, entry: int | Position, type: DType) -> Value:
    """An entry of an index, as a node."""
    if isinstance(entry, int):
        return const(entry, type)
    lane = lane_type(type)
    steps = leaf(literal(lane, (entry.offset + i * entry.step for i in range(code.width))), type)
    if entry.counter is None:
        return steps
    first = (entry.counter * entry.scale).name
    first = first if type.bits == 64 else code.assign(f"trunc i64 {first} to i32")
    return leaf(splat(code, lane, first, code.width), type) + steps


class Place(ABC):
    @abstractmethod
    def load(self, index: Index) -> Number: ...

    @abstractmethod
    def store(self, index: Index, number: Number) -> None: ...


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

    def __init__(
        self,
        code: VectorFunction,
        form: Form,
        base: Word,
        offset: int = 0,
        type: DType | None = None,
    ):
        self._code = code
        self._form = form
        self.base = base
        self._offset = offset
        self._type = type or form.encoding.dtype

    def seen_from(self, code: VectorFunction, base: Word) -> Memory:
        """The same, in a function that knows its base by another name."""
        return Memory(code, self._form, base, self._offset, self._type)

    def load(self, index: Index) -> Number:
        code, encoding = self._code, self._form.encoding
        type, parts = encoding.storage
        lane, (address, step) = lane_type(type), self._at(index)
        if step == encoding.storage.itemsize:
            count = code.width * parts
            names = [code.read_memory(f"<{count} x {lane}>", address)]
            if parts > 1:
                names = [pick(code, lane, names, count, range(i, count, 2)) for i in range(2)]
        else:
            names = [self._gathered(address + i * type.itemsize, step) for i in range(parts)]
        return encoding.read(tuple(leaf(name, type) for name in names), self._type)

    def store(self, index: Index, number: Number) -> None:
        code, encoding = self._code, self._form.encoding
        type, parts = encoding.storage
        if self._type.kind != encoding.dtype.kind:
            number = convert(number, self._type, encoding.dtype)
        names = [code.name(part) for part in encoding.write(number)]
        lane, (address, step) = lane_type(type), self._at(index)
        run = code.width if step == encoding.storage.itemsize else 1
        for first in range(0, code.width if step else 1, run):
            picks = [part * code.width + first + i for i in range(run) for part in range(parts)]
            is_whole = parts == 1 and run == code.width
            name = names[0] if is_whole else pick(code, lane, names, code.width, picks)
            code.write_memory(f"<{len(picks)} x {lane}>", address + first * step, name)

    def _gathered(self, address: Word, step: int) -> str:
        code, type = self._code, self._form.encoding.storage.type
        lane = lane_type(type)
        vector = splat(code, lane, code.read_memory(lane, address), code.width)
        for i in range(1, code.width if step else 0):
            one = f"{lane} {code.read_memory(lane, address + i * step)}"
            vector = code.assign(f"insertelement {code.vector(type)} {vector}, {one}, i32 {i}")
        return vector

    def _at(self, index: Index) -> tuple[Word, int]:
        """The address of a vector's first element, and the step to its next."""
        form, address, offset = self._form, self.base, self._offset
        step = form.encoding.storage.itemsize if form.lanes == self._code.width else 0
        for entry, stride in zip(index, form.strides, strict=True):
            if isinstance(entry, int):
                offset += entry * stride
                continue
            offset, step = offset + entry.offset * stride, step + entry.step * stride
            if entry.counter is not None:
                address += entry.counter * (entry.scale * stride)
        return address + offset if offset else address, step


class Written(Place):
    """Each entry is stored once, at a constant index, and stays wherever the compiler likes."""

    def __init__(self, code: VectorFunction):
        self._code = code
        self._entries: dict[Index, Number] = {}

    def load(self, index: Index) -> Number:
        return self._entries[index]

    def store(self, index: Index, number: Number) -> None:
        self._entries[index] = tuple(leaf(self._code.name(part), part.type) for part in number)


class Registers(Place):
    def __init__(self, code: VectorFunction, type: DType, shape: Shape):
        zero = numbers.constant(0, type)
        self._entries = {index: StateVariable(code, zero) for index in indices(shape)}

    def load(self, index: Index) -> Number:
        return self._entries[index].get()

    def store(self, index: Index, number: Number) -> None:
        self._entries[index].set(number)
