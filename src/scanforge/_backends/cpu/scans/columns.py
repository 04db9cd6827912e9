"""For many lines side by side: each has a lane, and a chunk is walked row by row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans import products
from scanforge._backends.cpu.scans.products import Shortcut, has_products
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.windows import Spot, Window
from scanforge._expr.program import State, Storage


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

    def spread(self, code: VectorFunction, state: State) -> State:
        return state

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program = group.code, group.program
        inputs, outputs = group.windows(chunk, chunk.lowest_index(group), 0)
        band = group.band_rows
        with (
            windows.opened(inputs, outputs, chunk.size, group.lanes),
            code.loop(0, chunk.size, band) as first,
            group.vectors() as (lane, extent, offset),
        ):
            prefix = StateVariable(code, program.identity())
            with code.when(first > 0):
                prefix.set(group.load(chunk.total + offset))
            walk = _Walk(group, chunk, inputs, outputs, lane, extent, offset, prefix)
            stop = first + 1 if band == 1 else chunk.size.at_most(first + band)
            walk.steps(walk.plain_steps(first, stop) if has_products(program) else first, stop)
            store_state(code, chunk.total + offset, prefix.get())

        def finals(offset: Word) -> State:
            assert chunk.carry is not None
            carry, total = (group.load(row + offset) for row in (chunk.carry, chunk.total))
            return _extended(group, carry, total)

        return finals


class _Walk(NamedTuple):
    """One vector of lanes on its way through a chunk."""

    group: Group
    chunk: Chunk
    inputs: Sequence[Window]
    outputs: Sequence[Window]
    lane: Word
    extent: Extent
    offset: Word
    prefix: StateVariable

    def steps(self, first: Word, stop: Word) -> None:
        group, program, carry = self.group, self.group.program, self._carry()
        with group.code.loop(first, stop) as step:
            spot = self._approach(step)
            elements, earlier = spot.load(self.inputs), self.prefix.get()
            prefix = _joined(group, earlier, program.lift(elements))
            self.prefix.set(prefix)
            if carry is not None:
                before, after = (_extended(group, carry, p) for p in (earlier, prefix))
                spot.store(self.outputs, program.emit(before, after, elements))

    def plain_steps(self, first: Word, stop: Word) -> Word:
        """What `steps` would do, for as long as no lane needs an exponent. Returns the next one."""
        code, program = self.group.code, self.group.program
        reached, limit = code.variable(first), code.variable(stop)
        (entry := Shortcut(program)).resume(self.prefix.get())
        with code.when(entry.holds(code)):
            carry = self._carry()
            with code.repeat_while(lambda: reached.get() < limit.get()):
                spot, shortcut = self._approach(reached.get()), Shortcut(program)
                elements, earlier = spot.load(self.inputs), entry.resume(self.prefix.get())
                prefix = shortcut.join(earlier, program.lift(elements))

                def advance() -> None:
                    self.prefix.set(prefix)
                    reached.set(reached.get() + 1)
                    if carry is not None:
                        before, after = (shortcut.extend(carry, p) for p in (earlier, prefix))
                        spot.store(self.outputs, program.emit(before, after, elements))

                code.either(shortcut.holds(code), advance, lambda: limit.set(0))
        return reached.get()

    def _carry(self) -> State | None:
        return None if self.chunk.carry is None else self.group.load(self.chunk.carry + self.offset)

    def _approach(self, step: Word) -> Spot:
        group, chunk = self.group, self.chunk
        group.prefetch(chunk, step, group.code.width, self.lane)
        return Spot(
            chunk.size - 1 - step if group.program.reverse else step, self.lane, self.extent
        )


def _joined(group: Group, prefix: State, later: State) -> State:
    return products.compute_lanewise(
        group.code, group.program, lambda c: c.join(c.resume(prefix), later)
    )


def _extended(group: Group, carry: State, prefix: State) -> State:
    return products.compute_lanewise(
        group.code, group.program, lambda c: c.extend(carry, c.resume(prefix))
    )
