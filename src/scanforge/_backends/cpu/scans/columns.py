"""For many lines side by side: each has a lane, and a chunk is walked row by row."""

from __future__ import annotations

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.memory import store_state
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule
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
        lowest = chunk.lowest_index(group)
        inputs = [window.shifted(lowest, 0) for window in group.inputs]
        outputs = [window.shifted(lowest, 0) for window in group.outputs if chunk.carry is not None]
        with group.vectors() as (_, _, offset):
            store_state(code, chunk.total + offset, program.identity())
        with (
            windows.opened(inputs, outputs, chunk.size, group.lanes),
            code.loop(0, chunk.size) as step,
            group.vectors() as (lane, extent, offset),
        ):
            row = chunk.size - 1 - step if program.reverse else step
            elements = windows.load_all(inputs, row, lane, extent)
            earlier = group.load(chunk.total + offset)
            prefix = program.combine(earlier, program.lift(elements))
            store_state(code, chunk.total + offset, prefix)
            if chunk.carry is not None:
                carry = group.load(chunk.carry + offset)
                before, after = program.combine(carry, earlier), program.combine(carry, prefix)
                windows.store_all(outputs, row, lane, extent, program.emit(before, after, elements))

        def finals(offset: Word) -> State:
            assert chunk.carry is not None
            return program.combine(
                *(group.load(row + offset) for row in (chunk.carry, chunk.total))
            )

        return finals
