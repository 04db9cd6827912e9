"""For many lines side by side: each has a lane, and a chunk is walked row by row."""

from __future__ import annotations

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
from scanforge._backends.cpu.windows import Spot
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
            carry = None if chunk.carry is None else group.load(chunk.carry + offset)
            with code.loop(first, chunk.size.at_most(first + band)) as step:
                group.prefetch(chunk, step, code.width, lane)
                spot = Spot(chunk.size - 1 - step if program.reverse else step, lane, extent)
                elements, earlier = spot.load(inputs), prefix.get()
                prefix.set(program.combine(earlier, program.lift(elements)))
                if carry is not None:
                    before, after = (program.combine(carry, p) for p in (earlier, prefix.get()))
                    spot.store(outputs, program.emit(before, after, elements))
            store_state(code, chunk.total + offset, prefix.get())

        def finals(offset: Word) -> State:
            assert chunk.carry is not None
            carry = group.load(chunk.carry + offset)
            return program.combine(carry, group.load(chunk.total + offset))

        return finals
