"""What a schedule is: a way to scan one chunk of a group of lines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.memory import Extent, load_state, state_bytes, store_state
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.windows import Access, Window
from scanforge._expr.program import ScanProgram, State, Storage


class Group(NamedTuple):
    """Lines that are scanned side by side. The windows start at their first elements in memory."""

    code: VectorFunction
    program: ScanProgram
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    length: Word
    lanes: Word

    @property
    def state_bytes(self) -> int:
        return state_bytes(self.program.identity(), self.code.width)

    def load(self, address: Word) -> State:
        return load_state(self.code, self.program.identity(), address)

    @contextmanager
    def vectors(self) -> Iterator[tuple[Word, Extent, Word]]:
        """Loop over the lanes: each vector's first lane, extent and offset in a row of states."""
        code = self.code
        offset = code.variable(0)
        with code.loop(0, self.lanes, code.width) as lane:
            yield lane, Extent(self.lanes - lane, range(code.width)), offset.get()
            offset.set(offset.get() + self.state_bytes)

    def from_lane(self, state: State, lane: Word) -> State:
        """`state` with the given lane first."""
        spill = self.code.stack_memory(2 * self.state_bytes)
        store_state(self.code, spill, state)
        store_state(self.code, spill + self.state_bytes, state)
        return load_state(self.code, state, spill, lane)


class Chunk(NamedTuple):
    """`size` positions from `begin`, in scan order. `total` and `carry` are rows of states."""

    begin: Word
    size: Word
    total: Word
    # None if only the total is wanted, and no output.
    carry: Word | None

    def lowest_index(self, group: Group) -> Word:
        return group.length - self.begin - self.size if group.program.reverse else self.begin


# Gives a vector of final states, from its offset in a row of states.
Finals = Callable[[Word], State]


@dataclass(frozen=True)
class Schedule(ABC):
    width: int

    @property
    @abstractmethod
    def chunk_size(self) -> int: ...

    @abstractmethod
    def plan_access(
        self,
        storage: Storage,
        is_input: bool,
        strides: tuple[int, int],
        shape: tuple[int, int],
        scratch: Scratch,
    ) -> Access[int]:
        """`strides` and a chunk's largest `shape` are along the axis, then along the lanes."""

    @abstractmethod
    def spread(self, code: VectorFunction, state: State) -> State:
        """A state with a lane for each line, in the form of this schedule's carries and totals."""

    @abstractmethod
    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        """Store the chunk's total, unless it ends the line; given a carry, also its outputs."""


def scan_lanes(group: Group, state: State, lanes: Sequence[Sequence[int]]) -> State:
    """Scan within a vector, in log steps. `lanes[i]` are the lanes that hold position `i`."""
    code, width = group.code, group.code.width
    distance = 1
    while distance < len(lanes):
        picks = list(range(width, 2 * width))
        for position, here in enumerate(lanes):
            if position & distance:
                for lane, source in zip(
                    here, lanes[position // distance * distance - 1], strict=True
                ):
                    picks[lane] = source
        state = group.program.combine(code.permute(state, picks, group.program.identity()), state)
        distance *= 2
    return state
