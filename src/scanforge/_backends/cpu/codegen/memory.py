"""Loads and stores of vectors: array elements that lie side by side, and states in scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Variable, Word
from scanforge._backends.cpu.codegen.vectors import (
    VectorFunction,
    lane_type,
    literal,
    mangled,
    shuffle,
    splat,
)
from scanforge._dtypes import BOOL, UINT8
from scanforge._expr.graph import leaf
from scanforge._expr.program import Element, State, Storage

# The rank of a lane that is never used.
UNUSED = 127


class Extent(NamedTuple):
    """The lanes that exist: those whose rank is below `limit`. No other is touched in memory."""

    limit: Word
    ranks: Sequence[int]

    @property
    def is_whole(self) -> Word:
        return self.limit > max(rank for rank in self.ranks if rank != UNUSED)


class _Transfer:
    """The vector of elements at one address, with their parts interleaved."""

    def __init__(self, code: VectorFunction, storage: Storage, address: Word, extent: Extent):
        self.code = code
        self.address = address
        self.limit = extent.limit
        self.bits = storage.type.bits
        self.ranks = [rank for rank in extent.ranks for _ in range(storage.parts)]
        self.type = f"<{len(self.ranks)} x {lane_type(storage.type)}>"
        self.suffix = f"{mangled(storage.type, len(self.ranks))}.p0"

    def mask(self, whole: bool) -> str:
        code, size, lane = self.code, len(self.ranks), f"i{self.bits}"
        if whole:  # LLVM makes a plain load or store of this one if every lane is used
            return f"<{size} x i1> " + literal("i1", (int(rank != UNUSED) for rank in self.ranks))
        limit = self.limit.name
        if self.bits < 64:
            limit = code.assign(f"trunc i64 {limit} to {lane}")
        ranks, limits = literal(lane, self.ranks), splat(code, lane, limit, size)
        return f"<{size} x i1> " + code.assign(f"icmp slt <{size} x {lane}> {ranks}, {limits}")

    def load(self, whole: bool) -> str:
        pointer, rest = self.code.pointer(self.address), f"{self.type} zeroinitializer"
        name = f"masked.load.{self.suffix}"
        return self.code.intrinsic(self.type, name, pointer, "i32 1", self.mask(whole), rest)

    def store(self, value: str, whole: bool) -> None:
        pointer, typed = self.code.pointer(self.address), f"{self.type} {value}"
        name = f"masked.store.{self.suffix}"
        self.code.intrinsic("void", name, typed, pointer, "i32 1", self.mask(whole))


def load_elements(code: VectorFunction, storage: Storage, address: Word, extent: Extent) -> Element:
    """Lanes that do not exist are 0."""
    transfer = _Transfer(code, storage, address, extent)
    loaded = Variable(code, transfer.type)
    code.either(
        extent.is_whole,
        lambda: loaded.set(transfer.load(whole=True)),
        lambda: loaded.set(transfer.load(whole=False)),
    )
    both, parts = loaded.read(), storage.parts
    picks = (range(part, code.width * parts, parts) for part in range(parts))
    return tuple(leaf(shuffle(code, transfer.type, both, both, p), storage.type) for p in picks)


def store_elements(
    code: VectorFunction, storage: Storage, address: Word, extent: Extent, element: Element
) -> None:
    transfer = _Transfer(code, storage, address, extent)
    picks = [part * code.width + i for i in range(code.width) for part in range(storage.parts)]
    first, last = code.name(element[0]), code.name(element[-1])
    both = shuffle(code, code.vector(storage.type), first, last, picks)
    code.either(
        extent.is_whole,
        lambda: transfer.store(both, whole=True),
        lambda: transfer.store(both, whole=False),
    )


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
