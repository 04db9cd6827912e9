"""What a schedule is: a way to scan one chunk of a group of lines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.states import load_state, state_bytes, store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans import prefetch, products
from scanforge._backends.cpu.scans.following import Follower
from scanforge._backends.cpu.windows import Access, Window
from scanforge._expr.program import ScanProgram, State, Storage


class Group(NamedTuple):
    """Lines that are scanned side by side. The windows start at their first elements in memory."""

    code: VectorFunction
    program: ScanProgram
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    line_inputs: Sequence[Window]
    line_outputs: Sequence[Window]
    length: Word
    lanes: Word
    band_rows: Integer
    # One for each input, then each output.
    lookaheads: Sequence[prefetch.Lookahead[Word]]
    overlaps: bool
    # If the program's results must keep their order.
    follower: Follower | None

    @property
    def state_bytes(self) -> int:
        return state_bytes(self.program.identity(), self.code.width)

    def load(self, address: Word) -> State:
        return load_state(self.code, self.program.identity(), address)

    def prefetch(self, chunk: Chunk, step: Word, count: int, lane: Integer = 0) -> None:
        """For a step that uses `count` elements of each operand."""
        is_scanning = chunk.carry is not None
        operands = [*self.inputs, *self.outputs] if is_scanning else self.inputs
        for window, lookahead in zip(operands, self.lookaheads, strict=False):
            if not window.repeats:
                prefetch.write(window, lookahead, is_scanning, chunk.begin + step, lane, count)

    @contextmanager
    def vectors(self) -> Iterator[tuple[Word, Extent, Word]]:
        """Loop over the lanes: each vector's first lane, extent and offset in a row of states."""
        code, width, half = self.code, self.code.width, self.code.width // 2
        offset, first = code.variable(0), code.variable(0)
        with code.repeat_while(lambda: first.get() < self.lanes):
            lane = first.get()
            left, taken = self.lanes - lane, code.constant(width)
            if self.overlaps:  # leave the last vector at least half its lanes
                taken = left = (left >= width + half).choose(
                    width, (left > width).choose(half, left)
                )
            yield lane, Extent(left, width, overlaps=self.overlaps), offset.get()
            offset.set(offset.get() + self.state_bytes)
            first.set(lane + taken)

    def windows(
        self, chunk: Chunk, row: Integer, lane: Integer
    ) -> tuple[list[Window], list[Window]]:
        """The inputs, and the outputs if the chunk has any, from the given corner."""
        outputs = () if chunk.carry is None else self.outputs
        return [w.shifted(row, lane) for w in self.inputs], [w.shifted(row, lane) for w in outputs]

    def extract(self, states: Sequence[State], index: Integer, lane: Word) -> State:
        """One of `states`, with the given lane first."""
        spill = self.code.stack_memory((len(states) + 1) * self.state_bytes)
        for i, state in enumerate([*states, states[0]]):  # the load runs over into the next
            store_state(self.code, spill + i * self.state_bytes, state)
        chosen = spill + self.code.constant(index) * self.state_bytes
        return load_state(self.code, states[0], chosen, lane)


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
    # How many lines a group has, or 0 if that is known only at run time.
    lines: int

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

    def repeats(self, strides: tuple[int, int]) -> bool:
        """Whether an input with these strides has one element for a whole vector."""
        return False

    def combine_totals(
        self, code: VectorFunction, program: ScanProgram, earlier: State, later: State
    ) -> State:
        """In the tree of carries."""
        return products.combine_branching(code, program, earlier, later)

    @abstractmethod
    def spread(self, code: VectorFunction, state: State) -> State:
        """A state with a lane for each line, in the form of this schedule's carries and totals."""

    @abstractmethod
    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        """Store the chunk's total, unless it ends the line; given a carry, also its outputs.

        With a follower, those go on from the levels in its row, and leave their last ones there.
        """


def scan_lanes(
    group: Group,
    combine: Callable[[State, State], State],
    state: State,
    lanes: Sequence[Sequence[int]],
    identity: State | None = None,
) -> State:
    """Scan within a vector, in log steps. `lanes[i]` are the lanes that hold position `i`."""
    code, width = group.code, group.code.width
    distance = 1
    while distance < len(lanes):
        picks = list(range(width, 2 * width))
        for position, here in enumerate(lanes):
            if position & distance:
                end_of_lower_half = lanes[position // distance * distance - 1]
                for lane, source in zip(here, end_of_lower_half, strict=True):
                    picks[lane] = source
        state = combine(code.permute(state, picks, identity or group.program.identity()), state)
        distance *= 2
    return state
