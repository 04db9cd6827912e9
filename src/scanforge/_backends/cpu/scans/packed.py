"""For one line or a few: a vector holds consecutive positions, and is scanned in log steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.dealing import Deal
from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans import products
from scanforge._backends.cpu.scans.plain_products import has_products
from scanforge._backends.cpu.scans.products import Combiner
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule, scan_lanes
from scanforge._backends.cpu.scans.seating import Seating
from scanforge._backends.cpu.windows import Spot
from scanforge._expr.program import Element, State, Storage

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

    def repeats(self, strides: tuple[int, int]) -> bool:
        return strides[0] == 0 and (self.lines == 1 or strides[1] == 0)

    def spread(self, code: VectorFunction, state: State) -> State:
        return code.permute(state, [lane % self.lines for lane in range(self.width)])

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program, depth = group.code, group.program, self.depth
        inputs, outputs = group.windows(chunk, *self._oriented((chunk.lowest_index(group), 0)))
        deal = Deal(depth, self.lines)
        # Vectors and seats lie as in memory, so a reversed scan needs no further shuffle.
        direction = -1 if program.reverse else 1
        starts = range(0, self.seats * self.lines, self.lines)[::direction]
        seats = [range(start, start + self.lines) for start in starts]
        last_seat = [seats[-1][lane % self.lines] for lane in range(self.width)]
        seat_before = [*range(self.width, 2 * self.width)]
        for earlier_seat, seat in itertools.pairwise(seats):
            seat_before[seat.start : seat.stop] = earlier_seat

        carry = program.identity() if chunk.carry is None else group.load(chunk.carry)
        total, base = StateVariable(code, program.identity()), StateVariable(code, carry)
        latest = [StateVariable(code, program.identity()) for _ in range(depth)]

        follower = group.follower if chunk.carry is not None else None
        seating = follower and Seating(group, seats, seat_before, last_seat, depth)

        def load(spot: Spot) -> list[Sequence[Element]]:
            return spot.load_dealt(inputs, deal)[::direction]

        def store(spot: Spot, results: Sequence[Sequence[Element]]) -> None:
            spot.store_dealt(outputs, deal, results[::direction])

        def step(spot: Spot, combiner: Combiner) -> list[State]:
            """The next total and base, the state after each vector, and each one's outputs.

            If those are to be in order, what `seating` needs takes their place.
            """
            elements = load(spot)
            *partial, whole = combiner.fold(lifted := [*map(program.lift, elements)])
            scanned = scan_lanes(group, combiner.join, whole, seats)
            last = code.permute(scanned, last_seat)
            next_total = combiner.link(total.get(), last)
            if chunk.carry is None:
                return [next_total]
            # A product's error grows with every factor anyway, and `last` has no exponent to apply.
            links = (base.get(), last) if has_products(program) else (carry, next_total)
            leaving = combiner.extend(start := base.get(), scanned)
            shifted = code.permute(leaving, seat_before, start)
            # What `leaving` shares with the base is the same in every seat.
            entering = tuple(
                a if a is b else c for a, b, c in zip(start, leaving, shifted, strict=True)
            )
            if has_products(program):  # an element is cheaper to apply than a prefix
                states = [*itertools.accumulate(lifted, combiner.extend, initial=entering)]
            else:
                states = [entering, *(combiner.extend(entering, p) for p in (*partial, whole))]
            # A seat whose results all come the same way is in order by itself.
            if not (follower and follower.order.is_monotone):
                states[-1] = leaving
            results = map(program.emit, states, states[1:], elements)
            rest = seating.survey(states, elements) if seating else itertools.chain(*results)
            return [next_total, combiner.link(*links), *states[1:], *rest]

        with (
            windows.opened(inputs, outputs, *self._oriented((chunk.size, self.lines))),
            code.loop(0, chunk.size, self.step_size) as done,
        ):
            group.prefetch(chunk, done, self.width * depth)
            left = chunk.size - done
            lowest = left - self.step_size if program.reverse else done
            extent = Extent(left * self.lines, self.step_size * self.lines, program.reverse)
            spot = Spot(0, lowest * self.lines, extent)
            found = products.compute(code, program, functools.partial(step, spot))
            for variable, state in zip([total, base, *latest], found, strict=False):
                variable.set(state)
            states, rest = found[2 : 2 + depth], found[2 + depth :]
            if seating:
                moving = (functools.partial(move, spot) for move in (load, store))
                seating.write(states, rest, *moving)
            elif count := len(outputs):
                store(spot, [rest[i : i + count] for i in range(0, len(rest), count)])
        store_state(code, chunk.total, total.get())
        if seating:
            seating.close()

        position = (chunk.size - 1) % self.step_size
        vector, rank = position % depth, position // depth
        lane = rank * (direction * self.lines) + seats[0].start

        def finals(_: Word) -> State:
            states = [variable.get() for variable in latest]
            return group.extract(seating.settled(states) if seating else states, vector, lane)

        return finals

    def _oriented(self, pair: tuple[T, T]) -> tuple[T, T]:
        """From (axis, lines) to a window's (rows, lanes): a single line is one long row."""
        return pair[::-1] if self.lines == 1 else pair
