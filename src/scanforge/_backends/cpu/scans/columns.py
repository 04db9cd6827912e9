"""For many lines side by side: each has a lane, and a chunk is walked row by row."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Variable, Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans import products
from scanforge._backends.cpu.scans.following import Trail, applies_elements, differ
from scanforge._backends.cpu.scans.plain_products import has_products
from scanforge._backends.cpu.scans.products import Shortcut
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.windows import Spot, Window
from scanforge._expr.program import Element, ScanProgram, State, Storage


class Columns(Schedule):
    @property
    def chunk_size(self) -> int:
        return tuning.CHAIN_LENGTH

    def plan_access(
        self,
        storage: Storage,
        is_input: bool,
        strides: tuple[int, int],
        shape: tuple[int, int],
        scratch: Scratch,
    ) -> windows.Access[int]:
        return windows.plan_access(storage, is_input, strides, shape, scratch)

    def repeats(self, strides: tuple[int, int]) -> bool:
        return strides[1] == 0

    def combine_totals(
        self, code: VectorFunction, program: ScanProgram, earlier: State, later: State
    ) -> State:
        if products.is_real_product(program):
            return products.combine_moderately(code, program, earlier, later)
        return super().combine_totals(code, program, earlier, later)

    def spread(self, code: VectorFunction, state: State) -> State:
        return state

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program = group.code, group.program
        inputs, outputs = group.windows(chunk, chunk.lowest_index(group), 0)
        band, follower = group.band_rows, group.follower if chunk.carry is not None else None
        is_monotone = follower is not None and follower.order.is_monotone_by_element
        strays = _Strays(group, chunk) if is_monotone else None
        running_row = _running_row(group, chunk)
        with (
            windows.opened(inputs, outputs, chunk.size, group.lanes),
            code.loop(0, chunk.size, band) as first,
            group.vectors() as (lane, extent, offset),
        ):
            prefix = StateVariable(code, program.identity())
            with code.when(first > 0):
                prefix.set(group.load(chunk.total + offset))
            stop = first + 1 if band == 1 else chunk.size.at_most(first + band)
            step = code.variable(first)
            running = None
            if running_row is not None and chunk.carry is not None:
                source = (first > 0).choose(running_row, chunk.carry)
                running = StateVariable(code, group.load(source + offset))
            place = inputs, outputs, lane, extent, offset
            rows = _Band(group, chunk, *place, prefix, running, first, step, program.emit)
            if strays:
                # Few need it, so those do without the shortcut for products.
                code.either(
                    ~strays.among(offset), lambda: rows.walk(stop), lambda: rows.walk_in_order(stop)
                )
            elif follower:
                rows.walk_in_order(stop)
            else:
                rows.walk(stop)
            store_state(code, chunk.total + offset, prefix.get())
            if running and running_row is not None:
                store_state(code, running_row + offset, running.get())
        if strays:
            strays.close()

        def finals(offset: Word) -> State:
            state = StateVariable(code, _state_after(group, chunk, offset))
            if follower:
                with code.when(strays.among(offset), is_rare=True) if strays else nullcontext():
                    state.set(follower.settled(state.get(), offset))
            return state.get()

        return finals


class _Strays:
    """For a monotone order: the vectors whose lines do not enter a chunk at their carry's level.

    Only those need following. The others are in order by themselves.
    """

    def __init__(self, group: Group, chunk: Chunk):
        assert group.follower and chunk.carry is not None
        self._group, self._chunk, self._follower = group, chunk, group.follower
        code, follower = group.code, group.follower
        found = code.variable(0)
        with code.when(chunk.begin > 0), group.vectors() as (_, _, offset):
            own = follower.order.level(group.load(chunk.carry + offset))
            differs = differ(own, follower.load(follower.row + offset))
            flag = code.all_signs(follower.signs_unless(differs)).choose(0, 1)
            code.store(follower.notes + offset, flag)
            found.set(found.get() | flag)
        self.are_any = found.get().differs(0)

    def among(self, offset: Word) -> Word:
        code = self._group.code
        flag = code.variable(0)
        with code.when(self.are_any, is_rare=True):
            flag.set(code.load(self._follower.notes + offset))
        return flag.get().differs(0)

    def close(self) -> None:
        """Note the levels at which the other vectors leave, if there is a further chunk."""
        group, chunk, follower = self._group, self._chunk, self._follower
        with (
            group.code.when(chunk.begin + chunk.size < group.length),
            group.vectors() as (_, _, offset),
            group.code.when(~self.among(offset)),
        ):
            level = follower.order.level(_state_after(group, chunk, offset))
            follower.store(follower.row + offset, level)


class _Band(NamedTuple):
    """One vector of lanes on its way through a chunk."""

    group: Group
    chunk: Chunk
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    lane: Word
    extent: Extent
    offset: Word
    prefix: StateVariable
    # The state itself, if it is not made from the carry and the prefix.
    running: StateVariable | None
    first: Word
    step: Variable
    emit: Callable[[State, State, Sequence[Element]], Sequence[Element]]

    def walk(self, stop: Word) -> None:
        code, program = self.group.code, self.group.program

        def with_exponents() -> None:
            if has_products(program):
                self.advance_plainly(stop, self._carry())
            self.advance(stop)

        if products.is_real_product(program) and (carry := self._carry()) is not None:
            # Applying the carry's exponent would take longer than all the rest.
            carry = (shortcut := Shortcut(program)).resume(carry)
            with code.when(shortcut.holds(code)):
                self.advance_plainly(stop, carry)
            with code.when(self.step.get().differs(stop), is_rare=True):
                with_exponents()
        else:
            with_exponents()

    def walk_in_order(self, stop: Word) -> None:
        assert self.group.follower
        trail = Trail(self.group.follower, self.offset)
        self._replace(emit=trail.emit).advance(stop)
        trail.close()

    def advance(self, stop: Word) -> None:
        group, program = self.group, self.group.program
        with group.code.when(self.step.get().differs(stop)):
            carry = self._carry()
            with self._steps(lambda: stop) as spot:
                elements, earlier = spot.load(self.inputs), self.prefix.get()
                prefix = _joined(group, earlier, program.lift(elements))
                extend = functools.partial(_extended, group)
                self._finish_step(spot, elements, prefix, carry, extend)

    def advance_plainly(self, stop: Word, carry: State | None) -> None:
        """What `advance` would do, for as long as no lane needs an exponent."""
        code, program = self.group.code, self.group.program
        (entry := Shortcut(program)).resume(self.prefix.get())
        if carry is not None:
            entry.extend(carry, entry.resume(self.prefix.get()))
        with code.when(entry.holds(code)):
            limit = code.variable(stop)
            with self._steps(limit.get) as spot:
                elements, shortcut = spot.load(self.inputs), Shortcut(program)
                prefix = shortcut.join(entry.resume(self.prefix.get()), program.lift(elements))

                def extend(carry: State, prefix: State) -> State:
                    return entry.extend(carry, entry.resume(prefix))

                code.either(
                    shortcut.holds(code),
                    lambda: self._finish_step(spot, elements, prefix, carry, extend),
                    lambda: limit.set(self.step.get()),
                )

    def _carry(self) -> State | None:
        return None if self.chunk.carry is None else self.group.load(self.chunk.carry + self.offset)

    @contextmanager
    def _steps(self, stop: Callable[[], Word]) -> Iterator[Spot]:
        """A loop of at least one step, whose body moves `step` on."""
        group, chunk, code = self.group, self.chunk, self.group.code
        loop = code.repeat_until(lambda: self.step.get().equals(stop()))
        with nullcontext() if group.band_rows == 1 else loop:
            # Unlike the variable, `first` lets a row's addresses move out of the loop over lanes.
            step = self.first if group.band_rows == 1 else self.step.get()
            group.prefetch(chunk, step, code.width, self.lane)
            row = chunk.size - 1 - step if group.program.reverse else step
            yield Spot(row, self.lane, self.extent)

    def _finish_step(
        self,
        spot: Spot,
        elements: Sequence[Element],
        prefix: State,
        carry: State | None,
        extend: Callable[[State, State], State],
    ) -> None:
        if self.running:
            before, program = self.running.get(), self.group.program
            self.running.set(after := program.combine(before, program.lift(elements)))
            spot.store(self.outputs, self.emit(before, after, elements))
        elif carry is not None:
            before, after = (extend(carry, p) for p in (self.prefix.get(), prefix))
            spot.store(self.outputs, self.emit(before, after, elements))
        self.prefix.set(prefix)
        self.step.set(self.step.get() + 1)


def _running_row(group: Group, chunk: Chunk) -> Word | None:
    """Where the states lie between bands, if elements must be applied to them one by one."""
    is_needed = chunk.carry is not None and applies_elements(group.program.order)
    return group.follower.states if group.follower and is_needed else None


def _state_after(group: Group, chunk: Chunk, offset: Word) -> State:
    assert chunk.carry is not None
    if (running_row := _running_row(group, chunk)) is not None:
        return group.load(running_row + offset)
    carry, total = (group.load(row + offset) for row in (chunk.carry, chunk.total))
    return _extended(group, carry, total)


def _joined(group: Group, prefix: State, later: State) -> State:
    return products.compute_lanewise(
        group.code, group.program, lambda c: c.join(c.resume(prefix), later)
    )


def _extended(group: Group, carry: State, prefix: State) -> State:
    return products.compute_lanewise(
        group.code, group.program, lambda c: c.extend(carry, c.resume(prefix))
    )
