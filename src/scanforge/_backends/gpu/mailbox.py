"""States that programs hand to each other through a call's scratch memory."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._backends.gpu.dialects import Cell, Portable
from scanforge._backends.gpu.geometry import Geometry, ceil_div
from scanforge._backends.gpu.source import Measure, Source
from scanforge._backends.gpu.teams import Teams
from scanforge._dtypes import UINT32, UINT64, DType
from scanforge._expr.graph import Value, leaf, where
from scanforge._expr.numbers import choose
from scanforge._expr.program import State

_ALIGNMENT = 128


class Scratch:
    """The regions of the memory that a call's kernels share."""

    def __init__(self) -> None:
        self._sizes: list[Measure] = []

    def reserve(self, size: Measure) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def address(self, source: Source, region: int) -> str:
        offset = source.parameter(f"region{region}", lambda geometry: self.size(geometry, region))
        return f"(scratch + {offset})"

    def size(self, geometry: Geometry, regions: int | None = None) -> int:
        blocks = (ceil_div(size(geometry), _ALIGNMENT) for size in self._sizes[:regions])
        return sum(blocks) * _ALIGNMENT


class Mailbox:
    """An array of states. No word of a state is 0, so in zeroed memory each is its own flag."""

    def __init__(self, scratch: Scratch, dialect: Portable, like: State, slots: Measure):
        self._scratch, self._dialect, self._like = scratch, dialect, like
        self._planes = [self._reserve(word.type, slots) for part in like for word in _encode(part)]

    def _reserve(self, type: DType, slots: Measure) -> tuple[DType, int]:
        return type, self._scratch.reserve(lambda geometry: slots(geometry) * type.itemsize)

    def put(self, teams: Teams, slot: Value, state: State, mask: Value) -> None:
        words = [word for part in state for word in _encode(part)]
        for cell, word in zip(self._cells(teams, slot, mask), words, strict=True):
            self._dialect.publish(teams.source, cell, teams.source.spread(word, teams.shape))

    def get(self, teams: Teams, slots: Sequence[tuple[Value, Value]], other: State) -> list[State]:
        """Waits for the state in each (slot, mask); gives `other` where the mask is false."""
        cells = [cell for slot, mask in slots for cell in self._cells(teams, slot, mask)]
        names = self._dialect.wait(teams.source, cells)
        words = [leaf(name, cell.type) for name, cell in zip(names, cells, strict=True)]
        return [
            choose(mask, tuple(_decode(words, part.type) for part in self._like), other)
            for _, mask in slots
        ]

    def _cells(self, teams: Teams, slot: Value, mask: Value) -> list[Cell]:
        source = teams.source
        index, wanted = source.spread(slot, teams.shape), source.spread(mask, teams.shape)
        return [
            Cell(
                type,
                source.let(f"{self._scratch.address(source, region)} + {index} * {type.itemsize}"),
                wanted,
            )
            for type, region in self._planes
        ]


def _encode(part: Value) -> list[Value]:
    bits = part.bitcast(part.type.unsigned)
    if part.type.kind == "float":
        # Only a NaN has all bits set; another NaN stands in for it.
        return [where(bits.equals(-1), 1, ~bits)]
    wide = bits.cast(UINT64)
    halves = [wide & 0xFFFFFFFF, wide >> 32] if part.type.bits == 64 else [wide]
    return [half | 1 << 32 for half in halves]


def _decode(words: list[Value], type: DType) -> Value:
    """Takes one part's words from the front of `words`."""
    if type.kind == "float":
        return (~words.pop(0)).bitcast(type)
    bits = words.pop(0).cast(UINT32).cast(type.unsigned)
    return (bits | words.pop(0) << 32 if type.bits == 64 else bits).bitcast(type)
