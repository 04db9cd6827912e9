"""States that programs hand to each other through a call's scratch memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from scanforge._backends.gpu.dialects import Portable, Slots
from scanforge._backends.gpu.geometry import Geometry, ceil_div
from scanforge._backends.gpu.source import Measure, Source
from scanforge._backends.gpu.teams import Carry, Teams
from scanforge._dtypes import FLOAT32, INT64, UINT32, UINT64, DType
from scanforge._expr.graph import Value, leaf, where
from scanforge._expr.numbers import choose
from scanforge._expr.program import State

_ALIGNMENT = 128
# For each thread: the number of a slot, and whether it is wanted.
Place = tuple[Value, Value]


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
        self._word = UINT32 if all(part.type is FLOAT32 for part in like) else UINT64
        self._width = len(self._encode(like))
        self._slot_bytes = self._width * self._word.itemsize
        self._region = scratch.reserve(lambda geometry: slots(geometry) * self._slot_bytes)

    def put(self, teams: Teams, places: Sequence[Place], states: Sequence[State]) -> None:
        source = teams.source
        words = [source.spread(w, teams.shape) for state in states for w in self._encode(state)]
        self._dialect.publish(source, self._slots(teams, places), words)

    def request(
        self, teams: Teams, places: Sequence[Place], other: State
    ) -> Callable[[], list[State]]:
        """Starts to read. The result waits for the states; `other` stands in for unwanted ones."""
        slots = self._slots(teams, places)
        requested = self._dialect.request(teams.source, slots)

        def receive() -> list[State]:
            names = self._dialect.wait(teams.source, slots, requested)
            words = (leaf(name, self._word) for name in names)
            return [choose(wanted, self._decode(words), other) for _, wanted in places]

        return receive

    def request_one(self, teams: Teams, place: Place, other: State) -> Carry:
        receive = self.request(teams, [place], other)
        return lambda: receive()[0]

    def _slots(self, teams: Teams, places: Sequence[Place]) -> Slots:
        source = teams.source
        base = source.value(self._scratch.address(source, self._region), INT64)
        addresses = [source.spread(base + i * self._slot_bytes, teams.shape) for i, _ in places]
        masks = [source.spread(wanted, teams.shape) for _, wanted in places]
        return Slots(self._word, self._width, addresses, masks)

    def _fills_a_word(self, type: DType) -> bool:
        return type.kind == "float" and type.bits == self._word.bits

    def _encode(self, state: State) -> list[Value]:
        words = []
        for part in state:
            bits = part.bitcast(part.type.unsigned)
            if self._fills_a_word(part.type):
                # Only a NaN has all bits set; another NaN stands in for it.
                words.append(where(bits.equals(-1), 1, ~bits))
            else:
                halves = [bits & 0xFFFFFFFF, bits >> 32] if part.type.bits == 64 else [bits]
                words += [half.cast(UINT64) | 1 << 32 for half in halves]
        return words

    def _decode(self, words: Iterator[Value]) -> State:
        def part(type: DType) -> Value:
            if self._fills_a_word(type):
                return ~next(words)
            low = next(words).cast(UINT32).cast(type.unsigned)
            return low | next(words) << 32 if type.bits == 64 else low

        return tuple(part(model.type).bitcast(model.type) for model in self._like)
