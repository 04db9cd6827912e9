"""Loads and stores of vectors: array elements that lie side by side, and states in scratch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Variable, Word
from scanforge._backends.cpu.codegen.vectors import (
    VectorFunction,
    lane_type,
    literal,
    mangled,
    pick,
    shuffle,
    splat,
)
from scanforge._dtypes import BOOL, UINT8
from scanforge._expr.graph import Value, leaf
from scanforge._expr.program import Element, State, Storage

# For each of several vectors, the places in a stretch of elements that its first lanes stand for.
Deal = Sequence[Sequence[int]]


class Extent(NamedTuple):
    """The elements of a stretch whose rank is below `limit` exist. No other is touched."""

    limit: Word
    ranks: Sequence[int]


class _Stretch:
    """The elements at one address as a single vector, with their parts interleaved.

    The vector is padded to a power of two: LLVM takes any other apart where branches meet.
    """

    def __init__(self, code: VectorFunction, storage: Storage, address: Word, extent: Extent):
        self._code = code
        self._pointer = code.pointer(address)
        self._bits = storage.type.bits
        self._ranks = [rank for rank in extent.ranks for _ in range(storage.parts)]
        self._limit = extent.limit
        self._is_whole = extent.limit > max(extent.ranks)
        self._used = len(self._ranks)
        self._exact_type = f"<{self._used} x {lane_type(storage.type)}>"
        self.size = 1 << (self._used - 1).bit_length()
        self.type = f"<{self.size} x {lane_type(storage.type)}>"
        self._suffix = f"{mangled(storage.type, self.size)}.p0"

    def load(self) -> str:
        code, loaded = self._code, Variable(self._code, self.type)

        def plain() -> None:
            exact = code.assign(f"load {self._exact_type}, {self._pointer}, align 1")
            picks = [min(i, self._used) for i in range(self.size)]
            loaded.set(shuffle(code, self._exact_type, exact, "undef", picks))

        def masked(mask: str) -> None:
            arguments = self._pointer, "i32 1", mask, f"{self.type} zeroinitializer"
            loaded.set(code.intrinsic(self.type, f"masked.load.{self._suffix}", *arguments))

        self._transfer(plain, masked)
        return loaded.read()

    def store(self, value: str) -> None:
        code = self._code

        def plain() -> None:
            exact = shuffle(code, self.type, value, value, range(self._used))
            code.write(f"store {self._exact_type} {exact}, {self._pointer}, align 1")

        def masked(mask: str) -> None:
            arguments = f"{self.type} {value}", self._pointer, "i32 1", mask
            code.intrinsic("void", f"masked.store.{self._suffix}", *arguments)

        self._transfer(plain, masked)

    def _transfer(self, plain: Callable[[], None], masked: Callable[[str], None]) -> None:
        code = self._code
        if self._used < self.size and code.target.has_masks:
            masked(self._mask(self._limit.at_most(max(self._ranks) + 1)))
        else:
            code.either(self._is_whole, plain, lambda: masked(self._mask(self._limit)))

    def _mask(self, limit: Word) -> str:
        code, size, lane = self._code, self.size, f"i{self._bits}"
        narrow = limit.name if self._bits == 64 else code.assign(f"trunc i64 {limit} to {lane}")
        ranks = literal(lane, self._ranks + [-1] * (size - self._used))
        limits = splat(code, lane, narrow, size)
        return f"<{size} x i1> " + code.assign(f"icmp ult <{size} x {lane}> {ranks}, {limits}")


def load_elements(
    code: VectorFunction, storage: Storage, address: Word, extent: Extent, deal: Deal
) -> list[Element]:
    """Elements that do not exist are 0."""
    stretch = _Stretch(code, storage, address, extent)
    loaded = stretch.load()

    def vector(places: Sequence[int], part: int) -> Value:
        picks = [place * storage.parts + part for place in places]
        picks += picks[:1] * (code.width - len(picks))
        return leaf(shuffle(code, stretch.type, loaded, loaded, picks), storage.type)

    return [tuple(vector(places, part) for part in range(storage.parts)) for places in deal]


def store_elements(
    code: VectorFunction,
    storage: Storage,
    address: Word,
    extent: Extent,
    deal: Deal,
    elements: Sequence[Element],
) -> None:
    stretch, width, parts = _Stretch(code, storage, address, extent), code.width, storage.parts
    picks = [0] * stretch.size
    for vector, places in enumerate(deal):
        for (lane, place), part in itertools.product(enumerate(places), range(parts)):
            picks[place * parts + part] = (vector * parts + part) * width + lane
    names = [code.name(part) for element in elements for part in element]
    stretch.store(pick(code, lane_type(storage.type), names, width, picks))


def state_bytes(like: State, width: int) -> int:
    return width * sum(part.type.itemsize for part in like)


def load_state(code: VectorFunction, like: State, address: Word, lane: Word | int = 0) -> State:
    """The state at `address`. Starting at a later `lane` leaves the last lanes meaningless."""
    parts = []
    for part in like:
        stored = UINT8 if part.type is BOOL else part.type
        name = code.read_memory(
            code.vector(stored), address + code.constant(lane) * stored.itemsize
        )
        parts.append(leaf(name, stored).cast(part.type))
        address += code.width * stored.itemsize
    return tuple(parts)


def store_state(code: VectorFunction, address: Word, state: State) -> None:
    for part in state:
        stored = part.cast(UINT8) if part.type is BOOL else part
        code.write_memory(code.vector(stored.type), address, code.name(stored))
        address += code.width * stored.type.itemsize
