"""For one line or a few: a vector holds consecutive positions, and is scanned in log steps."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TypeVar

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Integer
from scanforge._backends.cpu.codegen.memory import Deal, Extent, store_state
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule, scan_lanes
from scanforge._backends.cpu.windows import Spot
from scanforge._expr.program import State, Storage

T = TypeVar("T", bound=Integer)


@dataclass(frozen=True)
class Packed(Schedule):
    """A vector has a seat, a lane for each line, for every `depth` consecutive positions.

    A step deals its positions to `depth` vectors, combines those in turn, and needs log steps
    across the seats only once for all of them.
    """

    depth: int

    @property
    def seats(self) -> int:
        return self.width // self.lines

    @property
    def step_size(self) -> int:
        return self.seats * self.depth

    @property
    def chunk_size(self) -> int:
        return self.step_size * tuning.CHAIN_LENGTH

    def plan_access(
        self,
        storage: Storage,
        is_input: bool,
        strides: tuple[int, int],
        shape: tuple[int, int],
        scratch: Scratch,
    ) -> windows.Access[int]:
        strides, shape = self._oriented(strides), self._oriented(shape)
        return windows.plan_access(storage, is_input, strides, shape, scratch, gapless=True)

    def spread(self, code: VectorFunction, state: State) -> State:
        return code.permute(state, [lane % self.lines for lane in range(self.width)])

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program = group.code, group.program
        inputs, outputs = group.windows(chunk, *self._oriented((chunk.lowest_index(group), 0)))
        ranks, deal = self._arrangement(program.reverse)
        seats = [range(seat * self.lines, (seat + 1) * self.lines) for seat in range(self.seats)]
        last_seat = [seats[-1][lane % self.lines] for lane in range(self.width)]
        seat_before = [self.width + lane for lane in seats[0]] + [*range(self.width - self.lines)]

        carry = None if chunk.carry is None else group.load(chunk.carry)
        total = StateVariable(code, program.identity())
        latest = [StateVariable(code, program.identity()) for _ in deal]
        with (
            windows.opened(inputs, outputs, *self._oriented((chunk.size, self.lines))),
            code.loop(0, chunk.size, self.step_size) as done,
        ):
            group.prefetch(chunk, done, self.width * self.depth)
            left = chunk.size - done
            lowest = left - self.step_size if program.reverse else done
            spot = Spot(0, lowest * self.lines, Extent(left, ranks))
            elements = spot.load_dealt(inputs, deal)
            *partial, whole = itertools.accumulate(map(program.lift, elements), program.combine)
            scanned, earlier = scan_lanes(group, whole, seats), total.get()
            total.set(program.combine(earlier, code.permute(scanned, last_seat)))
            if carry is not None:
                base = program.combine(carry, earlier)
                leaving = program.combine(base, scanned)
                entering = code.permute(leaving, seat_before, base)
                states = [entering, *(program.combine(entering, p) for p in partial), leaving]
                results = list(map(program.emit, states, states[1:], elements))
                spot.store_dealt(outputs, deal, results)
                for variable, state in zip(latest, states[1:], strict=True):
                    variable.set(state)
        store_state(code, chunk.total, total.get())

        position = (chunk.size - 1) % self.step_size
        vector, lane = position % self.depth, position // self.depth * self.lines
        return lambda _: group.extract([variable.get() for variable in latest], vector, lane)

    def _oriented(self, pair: tuple[T, T]) -> tuple[T, T]:
        """From (axis, lines) to a window's (rows, lanes): a single line is one long row."""
        return pair[::-1] if self.lines == 1 else pair

    def _arrangement(self, reverse: bool) -> tuple[list[int], Deal]:
        """The position, in scan order, of each element of a step's memory, and who gets which."""
        rows, lines = range(self.step_size)[:: -1 if reverse else 1], range(self.lines)
        deal = [
            [row * self.lines + line for row in rows[vector :: self.depth] for line in lines]
            for vector in range(self.depth)
        ]
        return [position for position in rows for _ in lines], deal
