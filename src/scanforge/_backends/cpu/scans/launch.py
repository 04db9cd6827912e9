"""Plans a scan for one layout and number of threads. Nothing here changes a result's bits."""

from __future__ import annotations

import functools
import itertools
import math

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target, tuning, windows
from scanforge._backends.cpu.codegen.ir import WORD
from scanforge._backends.cpu.planning import round_up
from scanforge._backends.cpu.runtime import compiler, pool, system
from scanforge._backends.cpu.runtime.pool_code import SPACING, Job, Premap
from scanforge._backends.cpu.scans import (
    backup,
    carries,
    following,
    growth,
    handover,
    in_order,
    kernel,
    prefetch,
)
from scanforge._backends.cpu.scans.backup import NO_BACKUP
from scanforge._backends.cpu.scans.choice import Traits, choose
from scanforge._backends.cpu.scans.deep_columns import DeepColumns
from scanforge._backends.cpu.scans.flags import with_sign_flags
from scanforge._backends.cpu.scans.plan import ScanPlan, Variant
from scanforge._backends.cpu.scans.schedule import Schedule
from scanforge._expr.program import ScanProgram
from scanforge._layout import Dim, ScanLayout, ceil_div


def launch(program: ScanProgram, layout: ScanLayout) -> Launch:
    if program.sequential:
        return in_order.launch(program, layout)
    sequel = None
    if program.may_grow:
        mended = growth.Mended(program)
        sequel = in_order.Planner(mended, mended.layout(layout), mended.places)
    if not target.host().has_masks:
        program = with_sign_flags(program)
    traits = _traits(program)
    schedule = choose(traits, layout.axis.size, layout.lanes.size)
    planner = _Planner(program, traits, schedule, layout)
    words = len(traits.operands.arrays) + traits.operands.scalars
    plan = functools.partial(_with_sequel, planner, sequel) if sequel else planner.plan
    return pool.shared().launch(plan, words, planning.useful_threads(planner.cost))


def _with_sequel(first: _Planner, sequel: in_order.Planner, threads: int) -> list[int]:
    words = first.plan(threads)
    words[Job._fields.index("sequel")] = len(words) * WORD
    return words + sequel.plan(threads)


@functools.cache
def _traits(program: ScanProgram) -> Traits:
    return Traits.of(program, target.host())


@functools.cache
def _kernel(program: ScanProgram, schedule: Schedule, variant: Variant) -> int:
    return compiler.load(kernel.build(program, schedule, variant, target.host()))["kernel"]


class _Planner:
    def __init__(
        self, program: ScanProgram, traits: Traits, schedule: Schedule, layout: ScanLayout
    ):
        self.program = program
        self.traits = traits
        self.operands = traits.operands
        self.schedule = schedule
        self.axis = layout.axis
        self.chunks = ceil_div(self.axis.size, schedule.chunk_size)
        self.chunk_size = min(self.axis.size, schedule.chunk_size)
        self.dims = [*layout.batch, layout.lanes]
        self.lane_dim = self._choose_lane_dim()
        self.bundle = self._bundle_size()
        if self.bundle > 1:
            size, strides = self.dims[self.lane_dim]
            strides = tuple(stride // self.bundle for stride in strides)
            self.dims[self.lane_dim] = Dim(size * self.bundle, strides)
            self.dims[-1] = layout.lanes._replace(size=1)
        self.lanes = self.dims[self.lane_dim]
        lines = math.prod(dim.size for dim in self.dims)
        self.batch = lines // self.lanes.size
        self.strides = [*zip(self.axis.strides, self.lanes.strides, strict=True)]
        self.repeated = self._repeated_inputs()
        self.element_bytes = planning.element_bytes(self.operands)
        self.cost = lines * self.axis.size * self.element_bytes
        self.cost *= tuning.HEAVY_COST if traits.heavy else 1

    def plan(self, threads: int) -> list[int]:
        group_lanes, chunks_per_block = self._divide(threads)
        blocks = ceil_div(self.chunks, chunks_per_block)
        states = round_up(group_lanes, self.schedule.width)
        slot_bytes = round_up(states * self.traits.state_bytes, SPACING)
        scratch = planning.Scratch()
        stack_bytes = carries.stack_slots(self.chunks) * slot_bytes
        line_stack = scratch.reserve(stack_bytes)
        block_slots = carries.stack_slots(chunks_per_block) if blocks > 1 else 0
        block_stack = scratch.reserve(block_slots * slot_bytes)
        is_ordered = self.traits.order is not None
        hands_over = is_ordered and blocks > 1
        levels = scratch.reserve(is_ordered * following.ROWS * slot_bytes)
        correction_stack = scratch.reserve(hands_over * stack_bytes)
        memo = planning.Scratch(handover.memo_slots(chunks_per_block) * slot_bytes)
        kept = self._backup(group_lanes, chunks_per_block, memo) if hands_over else NO_BACKUP
        memos = scratch.reserve(hands_over * 2 * memo.size)
        published_bytes = (len(handover.Published._fields) if is_ordered else 1) * slot_bytes
        accesses = self._accesses(group_lanes, scratch)

        groups = [nest.tiled(dim, 1, (0, 0)) for dim in self.dims]
        groups[self.lane_dim] = nest.tiled(self.lanes, group_lanes, (1, 0))
        loops = [*groups, Dim(blocks, (0,) * len(self.operands.arrays) + (0, 1))]
        address = _kernel(self.program, self.schedule, self._variant(group_lanes, blocks, accesses))
        job = planning.plan_job(address, loops, self.cost, threads, scratch)
        items = job.items
        flag_bytes = round_up(items * WORD, SPACING)
        if blocks > 1:
            job = job._replace(
                items=items + hands_over * job.threads,
                ranges=1,
                items_per_turn=1,
                shared_bytes=flag_bytes + items * published_bytes,
                shared_bytes_to_clear=flag_bytes,
            )
        plan = ScanPlan(
            length=self.axis.size,
            lanes=self.lanes.size,
            group_lanes=group_lanes,
            band_rows=self._band_rows(),
            chunks=self.chunks,
            blocks=blocks,
            items=items,
            chunks_per_block=chunks_per_block,
            slot_bytes=slot_bytes,
            line_stack=line_stack,
            block_stack=block_stack,
            levels=levels,
            correction_stack=correction_stack,
            memos=memos,
            memo_bytes=memo.size,
            published=flag_bytes,
            published_bytes=published_bytes,
            sched_yield=system.SCHED_YIELD,
        )
        premap = self._premap(job.threads, group_lanes, blocks)
        alternates = blocks > 1 and threads <= tuning.MOST_ALTERNATING_THREADS
        next_block = threads * chunks_per_block * self.chunk_size if alternates else 0
        lookaheads = self._lookaheads(group_lanes, groups, next_block)
        records = job, premap, plan, kept, *accesses, *lookaheads, nest.describe(loops)
        return [*itertools.chain(*records)]

    def _backup(self, lanes: int, chunks: int, memo: planning.Scratch) -> backup.Backup[int]:
        itemsize, strides = (
            self.operands.outputs[0].itemsize,
            self.strides[len(self.operands.inputs)],
        )
        shape, is_whole = (chunks * self.chunk_size, lanes), self.lanes.size % lanes == 0
        return backup.plan(itemsize, strides, shape, is_whole, self.bundle, memo)

    def _variant(
        self, group_lanes: int, blocks: int, accesses: list[windows.Access[int]]
    ) -> Variant:
        lines, last_lanes = self.schedule.lines, (self.lanes.size - 1) % group_lanes + 1
        has_half = 2 * last_lanes >= self.schedule.width
        return Variant(
            shares_lines=blocks > 1,
            is_brief=self.chunks == lines == 1 and not any(access.mover for access in accesses),
            overlaps=not lines and has_half and not target.host().has_masks,
            is_wide=not lines and self._band_rows() == 1,
            repeated=self.repeated,
        )

    def _repeated_inputs(self) -> tuple[int, ...]:
        if not self.schedule.lines and self.lanes.size == 1:  # any stride is 0: spare a kernel
            return ()
        inputs = range(len(self.operands.inputs))
        return tuple(i for i in inputs if self.schedule.repeats(self.strides[i]))

    def _choose_lane_dim(self) -> int:
        """Columns compute alike in every lane, so short lines may take theirs from the batch."""
        width, last = self.schedule.width, len(self.dims) - 1
        if self.schedule.lines or self.dims[last].size > min(width // 2, tuning.MOST_PACKED_LANES):
            return last
        return planning.innermost_of(self.dims, width)

    def _bundle_size(self) -> int:
        """A few adjacent lines go along with the batch's lanes, and move as one element."""
        batch, lines = self.dims[self.lane_dim], self.dims[-1]
        pairs = zip(self.operands.arrays, batch.strides, lines.strides, strict=True)
        fits = (
            (outer and outer % lines.size == 0 and inner == storage.itemsize)
            or (outer == inner == 0 and i < len(self.operands.inputs))
            for i, (storage, outer, inner) in enumerate(pairs)
        )
        return lines.size if self.lane_dim < len(self.dims) - 1 and all(fits) else 1

    def _divide(self, threads: int) -> tuple[int, int]:
        """The lanes of a group and the chunks of a block: whole lines, if those divide evenly."""
        lanes, choices = self.lanes.size, self._strip_counts()
        for strips in choices[: 2 * threads]:
            group_lanes = self._strip_lanes(strips)
            groups = self.batch * ceil_div(lanes, group_lanes)
            if round_up(groups, threads) <= groups * tuning.SHARING_COST:
                return group_lanes, self.chunks

        group_lanes = self._strip_lanes(choices[-1])
        in_cache = tuning.BLOCK_BYTES // (self.chunk_size * group_lanes * self.element_bytes)
        all_chunks = self.chunks * self.batch * ceil_div(lanes, group_lanes)
        most = max(min(in_cache, all_chunks // (tuning.BLOCKS_PER_THREAD * threads)), 1)
        return group_lanes, 1 << most.bit_length() - 1

    def _strip_counts(self) -> range:
        """Into how many strips the lanes may be cut. Fewer are faster."""
        if self.schedule.lines:
            return range(1, 2)
        widest = tuning.STRIP_STATE_BYTES // self.traits.state_bytes
        if self._is_tiled():
            widest = min(widest, tuning.TILE_BYTES // (self.chunk_size * self.element_bytes))
        narrowest = min(widest, tuning.NARROWEST_STRIP_BYTES // self.element_bytes)
        fewest, most = (ceil_div(self.lanes.size, max(n, 1)) for n in (widest, narrowest))
        return range(fewest, most + 1)

    def _strip_lanes(self, strips: int) -> int:
        lanes = self.lanes.size
        return min(lanes, round_up(ceil_div(lanes, strips), self.schedule.width * self.bundle))

    def _band_rows(self) -> int:
        if isinstance(self.schedule, DeepColumns):
            return self.chunk_size
        if self._is_tiled():
            return tuning.MOST_BAND_ROWS
        fitting = tuning.BAND_BYTES // (self.lanes.size * self.element_bytes)
        return min(max(fitting, 1), tuning.MOST_BAND_ROWS)

    def _is_tiled(self) -> bool:
        storages = self.operands.inputs + self.operands.outputs
        return any(
            storage.itemsize != self.lanes.strides[i] and i not in self.repeated
            for i, storage in enumerate(storages)
        )

    def _premap(self, threads: int, group_lanes: int, blocks: int) -> Premap[int]:
        share_rows = self.batch < threads and self.lane_dim == len(self.dims) - 1
        if threads == 1 or not (share_rows or blocks > 1):
            return planning.NO_PREMAP
        premap = planning.plan_premap(self.operands, [*self.dims, self.axis])
        if blocks == 1 or group_lanes < self.lanes.size or (self.traits.reverse and self.batch > 1):
            return premap
        # The items sweep through the output once, so a page can still be cached when they come.
        if self.traits.reverse:
            premap = premap._replace(offset=premap.pages * premap.step - 1, step=-premap.step)
        return premap._replace(lead=threads)

    def _accesses(self, group_lanes: int, scratch: planning.Scratch) -> list[windows.Access[int]]:
        operands, bundle = self.operands, self.bundle
        kinds = (
            (operands.inputs, True, self.schedule.plan_access, self.chunk_size),
            (operands.outputs, False, self.schedule.plan_access, self.chunk_size),
            (operands.line_inputs, True, windows.plan_access, 1),
            (operands.line_outputs, False, windows.plan_access, 1),
        )
        accesses: list[windows.Access[int]] = []
        for storages, is_input, plan_access, rows in kinds:
            for storage in storages:
                along, across = self.strides[len(accesses)]
                if len(accesses) in self.repeated:
                    access = windows.plan_repetition(along)
                else:
                    bundled = storage._replace(parts=storage.parts * bundle)
                    strides, shape = (along, across * bundle), (rows, group_lanes // bundle)
                    access = plan_access(bundled, is_input, strides, shape, scratch)
                accesses.append(access._replace(bundle=bundle))
        return accesses

    def _lookaheads(
        self, group_lanes: int, groups: list[Dim], next_block: int
    ) -> list[prefetch.Lookahead[int]]:
        innermost = next((loop for loop in reversed(groups) if loop.size > 1), groups[-1])
        dims = self.axis, Dim(group_lanes, self.lanes.strides), innermost
        width, reverse = self.schedule.width, self.traits.reverse
        band = self._band_rows() if self.lanes.size > width else 1
        leaps = [next_block] * len(self.operands.inputs) + [0] * len(self.operands.outputs)
        return [
            prefetch.plan(i, self.operands.arrays[i].itemsize, dims, width, reverse, leap, band)
            for i, leap in enumerate(leaps)
        ]
