"""For one line or a few: a vector holds consecutive positions, and is scanned in log steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.interleaved import Interleave
from scanforge._backends.cpu.codegen.ir import Integer
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans import growth, products
from scanforge._backends.cpu.scans.following import applies_elements
from scanforge._backends.cpu.scans.plain_products import has_products
from scanforge._backends.cpu.scans.products import Combiner
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule, scan_lanes
from scanforge._backends.cpu.scans.seating import Seating, Seats, Written
from scanforge._backends.cpu.windows import Spot
from scanforge._expr.program import State, Storage

T = TypeVar("T", bound=Integer)


@dataclass(frozen=True)
class Packed(Schedule):
    """A vector has a seat, a lane for each line, for every `depth` consecutive positions.

    A step interleaves its positions over `depth` vectors, combines those in turn, and needs log
    steps across the seats only once for all of them.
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
        pattern = Interleave(depth, self.lines)
        # Vectors and seats lie as in memory, so a reversed scan needs no further shuffle.
        direction = -1 if program.reverse else 1
        seats = self._seats(direction)

        carry = program.identity() if chunk.carry is None else group.load(chunk.carry)
        total, base = StateVariable(code, program.identity()), StateVariable(code, carry)
        latest = [StateVariable(code, program.identity()) for _ in range(depth)]
        watches = program.may_grow and chunk.carry is not None
        risen = StateVariable(code, (growth.NONE,) * watches)
        follower = None if chunk.carry is None else group.follower
        seating = None if follower is None else Seating(group, follower, seats)
        is_checked = follower is not None and follower.order.is_monotone_by_element
        # For products, an element is cheaper to apply than a prefix.
        by_element = has_products(program) or applies_elements(program.order)

        def extended(
            combiner: Combiner, entering: State, lifted: Sequence[State], prefixes: Sequence[State]
        ) -> list[State]:
            if by_element:
                return [*itertools.accumulate(lifted, combiner.extend, initial=entering)][1:]
            return [combiner.extend(entering, prefix) for prefix in prefixes]

        def step(spot: Spot, combiner: Combiner) -> list[State]:
            """The next total, base and growth, two states for the check, and a flat `Written`."""
            elements = spot.load_interleaved(inputs, pattern)[::direction]
            prefixes = combiner.fold(lifted := [*map(program.lift, elements)])
            scanned = scan_lanes(group, combiner.join, prefixes[-1], seats.each)
            last = code.permute(scanned, seats.last)
            next_total = combiner.link(total.get(), last)
            if chunk.carry is None:
                return [next_total]
            # A product's error grows with every factor anyway, and `last` has no exponent to apply.
            links = (base.get(), last) if has_products(program) else (carry, next_total)
            leaving = combiner.extend(start := base.get(), scanned)
            shifted = code.permute(leaving, seats.before, start)
            # What `leaving` shares with the base is the same in every seat.
            entering = tuple(
                a if a is b else c for a, b, c in zip(start, leaving, shifted, strict=True)
            )
            # A seat whose results all come the same way is in order by itself.
            own = slice(None if is_checked else -1)
            states = [entering, *extended(combiner, entering, lifted[own], prefixes[own])]
            states += [] if is_checked else [leaving]
            written = Written(states[1:], [*map(program.emit, states, states[1:], elements)])
            if seating and not is_checked:
                written = seating.follow(states[1:], elements)
            check = seating.check(entering, states[-1]) if seating and is_checked else ()
            flat = [*written.states, *itertools.chain(*written.outputs)]
            grown = tuple(growth.since_lowest(program, x, last) for x in risen.get())
            return [next_total, combiner.link(*links), grown, entering, check, *flat]

        def write(spot: Spot, written: Written) -> None:
            for variable, state in zip(latest, written.states, strict=True):
                variable.set(state)
            spot.store_interleaved(outputs, pattern, written.outputs[::direction])

        def finish(spot: Spot, entering: State, check: State, *flat: State) -> None:
            results, count = flat[depth:], len(outputs)
            by_vector = [results[i * count : (i + 1) * count] for i in range(depth)]
            written = Written(flat[:depth], by_vector)
            if not (seating and is_checked):
                write(spot, written)
                return

            def as_it_is() -> None:
                write(spot, written)
                seating.advance(check[1])

            def followed() -> None:
                code.forget_memory()  # starting over leaves the usual path its registers
                elements = spot.load_interleaved(inputs, pattern)[::direction]
                lifted, careful = [*map(program.lift, elements)], Combiner(program)
                states = extended(careful, entering, lifted, careful.fold(lifted))
                write(spot, seating.follow(states, elements))

            code.either(code.all_signs(check[0]), as_it_is, followed)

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
            total.set(found[0])
            if chunk.carry is not None:
                base.set(found[1])
                risen.set(found[2])
                finish(spot, *found[3:])
        store_state(code, chunk.total, total.get())
        if watches:
            growth.watch(code, *risen.get())
        if seating:
            seating.close()

        position = (chunk.size - 1) % self.step_size
        vector, rank = position % depth, position // depth
        lane = rank * (direction * self.lines) + seats.each[0][0]
        return lambda _: group.extract([variable.get() for variable in latest], vector, lane)

    def _seats(self, direction: int) -> Seats:
        starts = range(0, self.seats * self.lines, self.lines)[::direction]
        each = [range(start, start + self.lines) for start in starts]
        before = [*range(self.width, 2 * self.width)]
        for earlier, seat in itertools.pairwise(each):
            before[seat.start : seat.stop] = earlier
        return Seats(each, before, [each[-1][lane % self.lines] for lane in range(self.width)])

    def _oriented(self, pair: tuple[T, T]) -> tuple[T, T]:
        """From (axis, lines) to a window's (rows, lanes): a single line is one long row."""
        return pair[::-1] if self.lines == 1 else pair
