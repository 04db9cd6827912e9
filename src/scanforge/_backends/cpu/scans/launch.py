"""Chooses a scan's schedule, which fixes its bits, and then its division among threads."""

from __future__ import annotations

import functools
import math

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target, tuning, windows
from scanforge._backends.cpu.codegen.ir import WORD
from scanforge._backends.cpu.planning import ceil_div, round_up
from scanforge._backends.cpu.runtime import compiler, pool, system
from scanforge._backends.cpu.runtime.pool_code import SPACING
from scanforge._backends.cpu.scans import carries, kernel, prefetch
from scanforge._backends.cpu.scans.choice import Traits, choose
from scanforge._backends.cpu.scans.columns import Columns
from scanforge._backends.cpu.scans.schedule import Schedule
from scanforge._expr.program import ScanProgram
from scanforge._layout import Dim, ScanLayout


def launch(program: ScanProgram, layout: ScanLayout) -> Launch:
    traits = _traits(program)
    schedule = choose(traits, layout.axis.size, layout.lanes.size)
    planner = _Planner(traits, schedule, _kernel(program, schedule), layout)
    words = len(traits.operands.arrays) + traits.operands.scalars
    return pool.shared().launch(planner.plan, words, planning.useful_threads(planner.cost))


@functools.cache
def _traits(program: ScanProgram) -> Traits:
    return Traits.of(program, target.host())


@functools.cache
def _kernel(program: ScanProgram, schedule: Schedule) -> int:
    return compiler.load(kernel.build(program, schedule, target.host()))["kernel"]


class _Planner:
    def __init__(self, traits: Traits, schedule: Schedule, address: int, layout: ScanLayout):
        self.traits = traits
        self.schedule = schedule
        self.address = address
        self.axis = layout.axis
        self.chunks = ceil_div(self.axis.size, schedule.chunk_size)
        self.chunk_size = min(self.axis.size, schedule.chunk_size)
        self.dims = [*layout.batch, layout.lanes]
        self.lanes = self.dims[self._lane_dim()]
        self.batch = math.prod(dim.size for dim in self.dims) // self.lanes.size
        self.element_bytes = planning.element_bytes(traits.operands)
        self.cost = self.batch * self.lanes.size * self.axis.size * self.element_bytes
        self.cost *= tuning.HEAVY_COST if traits.heavy else 1

    def _lane_dim(self) -> int:
        """Columns compute alike in every lane, so short lines may take theirs from the batch."""
        width, last = self.schedule.width, len(self.dims) - 1
        if not isinstance(self.schedule, Columns) or self.dims[-1].size > width // 2:
            return last
        return max(range(last, -1, -1), key=lambda d: min(self.dims[d].size, width))

    def plan(self, threads: int) -> list[int]:
        operands, width = self.traits.operands, self.schedule.width
        group_lanes, chunks_per_block = self._divide(threads)
        blocks = ceil_div(self.chunks, chunks_per_block)
        slot_bytes = round_up(round_up(group_lanes, width) * self.traits.state_bytes, SPACING)
        scratch = planning.Scratch()
        line_stack = scratch.reserve(carries.stack_slots(self.chunks) * slot_bytes)
        block_slots = carries.stack_slots(chunks_per_block) if blocks > 1 else 0
        block_stack = scratch.reserve(block_slots * slot_bytes)
        accesses = self._accesses(group_lanes, scratch)

        lane_dim = self._lane_dim()
        loops = [
            nest.tiled(dim, group_lanes, (1, 0)) if d == lane_dim else nest.tiled(dim, 1, (0, 0))
            for d, dim in enumerate(self.dims)
        ]
        groups = next((loop for loop in reversed(loops) if loop.size > 1), loops[-1])
        lanes = Dim(group_lanes, self.lanes.strides)
        lookaheads = [
            prefetch.plan(i, storage.itemsize, self.axis, lanes, groups, width, self.traits.reverse)
            for i, storage in enumerate(operands.inputs + operands.outputs)
        ]
        loops.append(Dim(blocks, (0,) * len(operands.arrays) + (0, 1)))
        job = planning.plan_job(self.address, loops, self.cost, threads, scratch)
        flag_bytes = round_up(job.items * WORD, SPACING) if blocks > 1 else 0
        if blocks > 1:
            job = job._replace(
                ranges=1,
                items_per_turn=1,
                shared_bytes=flag_bytes + job.items * slot_bytes,
                shared_bytes_to_clear=flag_bytes,
            )
        if blocks > 1 or (self.batch < threads and lane_dim == len(self.dims) - 1):
            job = planning.with_premapped_output(job, operands, [*self.dims, self.axis])
        plan = kernel.ScanPlan(
            length=self.axis.size,
            lanes=self.lanes.size,
            group_lanes=group_lanes,
            band_rows=self._band_rows(),
            chunks=self.chunks,
            blocks=blocks,
            chunks_per_block=chunks_per_block,
            slot_bytes=slot_bytes,
            line_stack=line_stack,
            block_stack=block_stack,
            published=flag_bytes,
            sched_yield=system.SCHED_YIELD,
        )
        return [
            *job,
            *plan,
            *(word for record in (*accesses, *lookaheads) for word in record),
            *nest.describe(loops),
        ]

    def _divide(self, threads: int) -> tuple[int, int]:
        """The lanes of a group and the chunks of a block. Neither changes any result."""
        traits, lanes = self.traits, self.lanes.size
        element_bytes = planning.element_bytes(traits.operands)
        widest = narrowest = lanes
        if isinstance(self.schedule, Columns):
            widest = tuning.STRIP_STATE_BYTES // traits.state_bytes
            if self._is_tiled():
                widest = min(widest, tuning.TILE_BYTES // (self.chunk_size * element_bytes))
            narrowest = min(widest, tuning.NARROWEST_STRIP_BYTES // element_bytes)

        strips = range(ceil_div(lanes, max(widest, 1)), ceil_div(lanes, max(narrowest, 1)) + 1)
        for count in strips[: 2 * threads]:
            group_lanes = self._strip_lanes(count)
            groups = self.batch * ceil_div(lanes, group_lanes)
            if round_up(groups, threads) <= groups * tuning.SHARING_COST:
                return group_lanes, self.chunks

        group_lanes = self._strip_lanes(strips[-1])
        chunk_bytes = self.chunk_size * group_lanes * element_bytes
        # A block should also be small enough for every thread to get a few.
        all_chunks = self.chunks * self.batch * ceil_div(lanes, group_lanes)
        fitting = max(min(tuning.BLOCK_BYTES // chunk_bytes, all_chunks // (4 * threads)), 1)
        return group_lanes, 1 << fitting.bit_length() - 1

    def _strip_lanes(self, strips: int) -> int:
        return min(
            self.lanes.size, round_up(ceil_div(self.lanes.size, strips), self.schedule.width)
        )

    def _band_rows(self) -> int:
        row_bytes = self.lanes.size * planning.element_bytes(self.traits.operands)
        fitting = tuning.MOST_BAND_ROWS if self._is_tiled() else tuning.BAND_BYTES // row_bytes
        return min(max(fitting, 1), tuning.MOST_BAND_ROWS)

    def _is_tiled(self) -> bool:
        storages = self.traits.operands.inputs + self.traits.operands.outputs
        return any(s.itemsize != n for s, n in zip(storages, self.lanes.strides, strict=False))

    def _accesses(self, group_lanes: int, scratch: planning.Scratch) -> list[windows.Access[int]]:
        operands = self.traits.operands
        strides = zip(self.axis.strides, self.lanes.strides, strict=True)
        chunk, line = (self.chunk_size, group_lanes), (1, group_lanes)
        kinds = (
            (operands.inputs, True, self.schedule.plan_access, chunk),
            (operands.outputs, False, self.schedule.plan_access, chunk),
            (operands.line_inputs, True, windows.plan_access, line),
            (operands.line_outputs, False, windows.plan_access, line),
        )
        return [
            plan_access(storage, is_input, next(strides), shape, scratch)
            for storages, is_input, plan_access, shape in kinds
            for storage in storages
        ]
