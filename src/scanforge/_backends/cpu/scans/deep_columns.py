"""Columns for a `LogSumWalk`: each vector of lanes goes down the whole chunk in turn."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import store_state
from scanforge._backends.cpu.scans.columns import Columns
from scanforge._backends.cpu.scans.following import Trail
from scanforge._backends.cpu.scans.log_sums import LogSumWalk
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group
from scanforge._backends.cpu.windows import Spot, Window
from scanforge._expr.program import State


class DeepColumns(Columns):
    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program, width = group.code, group.program, self.width
        inputs, outputs = group.windows(chunk, chunk.lowest_index(group), 0)
        far_row, far_lane, follower = code.variable(0), code.variable(0), group.follower

        def prefetch_later_chunk() -> None:
            """Along its rows, which is the order in which memory is fast."""
            group.prefetch(chunk, far_row.get(), width, far_lane.get())
            goes_on = (following := far_lane.get() + width) < group.lanes
            far_lane.set(goes_on.choose(following, 0))
            far_row.set(far_row.get() + goes_on.choose(0, 1))

        with (
            windows.opened(inputs, outputs, chunk.size, group.lanes),
            group.vectors() as (lane, extent, offset),
        ):

            def spot(step: Word) -> Spot:
                return Spot(chunk.size - 1 - step if program.reverse else step, lane, extent)

            def prefetch_next_steps(operands: Sequence[Window], step: Word) -> None:
                """Rows may compete for a few sets of the cache, so that only a few stay there."""
                row = spot(step + tuning.ROWS_AHEAD & tuning.CHAIN_LENGTH - 1).row
                beside = (step < tuning.CHAIN_LENGTH - tuning.ROWS_AHEAD).choose(0, width)
                for w in operands:
                    code.prefetch(w.address(row, lane + beside), width * w.storage.itemsize + 1)

            def lifted(step: Word) -> State:
                prefetch_later_chunk()
                prefetch_next_steps(inputs, step)
                return program.lift(spot(step).load(inputs))

            walk = LogSumWalk(code, program, chunk.size, has_results=chunk.carry is not None)
            store_state(code, chunk.total + offset, walk.total(lifted))
            if chunk.carry is not None:
                trail = follower and Trail(follower, offset)
                with walk.results(group.load(chunk.carry + offset)) as (step, before, after):
                    prefetch_next_steps(outputs, step)
                    emit = trail.emit if trail else program.emit
                    spot(step).store(outputs, emit(before, after, spot(step).load(inputs)))
                if trail:
                    trail.close()
            if chunk.carry is not None and group.line_outputs:
                # Nothing needs the last chunk's total, so the final state takes its place.
                with code.when(group.length.equals(chunk.begin + chunk.size)):
                    store_state(code, chunk.total + offset, walk.state_after(chunk.size - 1))

        def finals(offset: Word) -> State:
            state = group.load(chunk.total + offset)
            return follower.settled(state, offset) if follower else state

        return finals
