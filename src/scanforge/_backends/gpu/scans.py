"""Plans a scan's launch: its tiles, its schedule and its shared memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from scanforge._backends.base import Launch, Run
from scanforge._backends.gpu import chains, tiling, tuning, words
from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.chains import Chain, Scratch, Words
from scanforge._backends.gpu.images import (
    PIECE,
    Grid,
    Images,
    Known,
    place_images,
    rounded_up,
    split_batch,
)
from scanforge._backends.gpu.operator_source import handover_like, takes_steps
from scanforge._backends.gpu.render import struct_bytes
from scanforge._backends.gpu.runtime import MOST_SHARED_BYTES, Runtime, checked_blocks
from scanforge._backends.gpu.scan_source import (
    ScanVariant,
    launch_bounds,
    lifted_inputs,
    scan_kernel,
    stored_operands,
)
from scanforge._expr.program import ScanProgram
from scanforge._layout import ScanLayout, ceil_div


def plan_scan(
    runtime: Runtime, program: ScanProgram, outward: ScanProgram | None, layout: ScanLayout
) -> Launch:
    plan = _Plan(program, outward, layout)
    if not plan.is_chained:
        return Launch(plan.bind(runtime, Scratch()))
    scratch_for = functools.partial(chains.scratch_for, plan.grid, plan.chain, bool(program.order))
    if not outward or layout.interval:
        scratch = scratch_for([_words(program)], 0)
        return Launch(plan.bind(runtime, scratch, scratch.zeroed), scratch.size)
    saved_bytes = struct_bytes(outward.identity())
    scratch = scratch_for([_words(program), _words(outward)], saved_bytes)
    save = plan.bind(runtime, scratch, scratch.zeroed, saves=True)
    scan = plan.bind(runtime, scratch)

    def run(words: Sequence[int], stream: int) -> None:
        save(words, stream)
        scan(words, stream)

    return Launch(run, scratch.size)


def checkpoint_interval(back: ScanProgram, outward: ScanProgram, layout: ScanLayout) -> int:
    """A plain loop can resume from any of its results, so one for each run will do."""
    plan = _Plan(back, outward, layout)
    return plan.run if plan.is_chained and takes_steps(outward) else 0


class _Plan:
    def __init__(self, program: ScanProgram, outward: ScanProgram | None, layout: ScanLayout):
        self._program, self._outward, self._interval = program, outward, layout.interval
        operands = self._operands = stored_operands(program, outward)
        work = _work(program, outward, tuple(map(bool, layout.axis.strides)))
        batch, stack = split_batch(layout.batch, len(operands.arrays))
        sizes = stack.size, layout.axis.size, layout.lanes.size
        tile = tiling.tile_in_order if program.sequential else tiling.tile
        for is_long in (False, True):
            setting = self._setting = tuning.setting_for(work, layout.lanes.size, is_long)
            teams = self._teams = tile(work, setting, *sizes)
            if teams.cut.steps >= layout.axis.size or program.sequential:
                break
        self.run, steps = teams.cut.run, min(teams.cut.steps, layout.axis.size)
        self.is_chained = steps < layout.axis.size and not program.sequential

        while True:
            dims, extents = (stack, layout.axis, layout.lanes), (teams.stack, steps, teams.lanes)
            self.grid = Grid.of(batch, dims, extents, teams.threads)
            self._images = self._place(range(len(operands.inputs + operands.outputs)))
            most_threads, _ = launch_bounds(tuning.registers_for(setting, teams.threads))
            if self._images.end <= MOST_SHARED_BYTES and teams.threads <= most_threads:
                break
            if teams.stack * teams.lanes == 1:
                raise ValueError("the scan has too many arrays for a GPU's shared memory")
            teams = self._teams = teams.halved()

        if self.is_chained:
            tile_bytes = steps * teams.lanes * work.position_bytes
            most = max(_words(scan).state for scan in (program, outward) if scan)
            self.chain = chains.chain_for(
                self.grid, setting, tile_bytes, teams.cut.width, most, bool(program.order)
            )
            self.grid = chains.bundled(self.grid, setting, tile_bytes)
            self._lead = setting.lead_kib * 1024 // tile_bytes
            self.schedule = "CHAINED"
        else:
            self.grid, self.chain = self.grid._replace(turns=1), Chain()
            self._lead = 0
            self.schedule = "IN_ORDER" if program.sequential else "SHORT"
        has_usual_lanes = layout.lanes.size == 1 or teams.lanes == tiling.usual_lanes(work, setting)
        has_no_stack = self.is_chained or teams.cut.warps > 1
        # For a great many tiny lines, a loop would cost more than its steps.
        is_tiny = teams.rounds > 1 and steps == self.run <= setting.tiny_line
        self._chunk = min(setting.chunk, steps) if is_tiny else setting.chunk
        self._known = Known(
            extents=(has_no_stack, is_tiny, has_usual_lanes),
            threads=has_usual_lanes and self.is_chained,
            one_step=self.schedule == "SHORT",
        )

    def bind(
        self, runtime: Runtime, scratch: Scratch, cleared_bytes: int = 0, *, saves: bool = False
    ) -> Run:
        grid, outward, setting, images = self.grid, self._outward, self._setting, self._images
        if saves and outward:
            images = self._place(lifted_inputs(outward))
        arguments = Arguments()
        grid.describe(arguments, self._known)
        self._teams.describe(arguments, self._known, (PIECE, self._region_bytes))
        scratch.describe(arguments, self.chain, saves, self._lead)
        arguments.int32("interval", self._interval)
        images.describe(arguments, grid, self._known)
        variant = ScanVariant(
            self._program,
            outward,
            self.schedule,
            self.schedule == "SHORT" and self._teams.cut.steps == self.run,
            len(grid.batch),
            images.accesses,
            arguments.constants,
            (self.chain.looks, self.chain.batch, self.chain.sums_apart),
            saves,
            ceil_div(self.run, self._interval) if self._interval and not outward else 0,
            self._chunk,
            setting.longest_run if outward else 1,
            tuning.registers_for(setting, grid.threads),
        )
        words = len(self._operands.arrays) + self._operands.scalars + self.is_chained
        blocks = checked_blocks(grid.tickets)
        sizes = blocks, grid.threads, images.end, words
        return runtime.bind(scan_kernel(variant), *sizes, arguments.packed, cleared_bytes)

    @property
    def _region_bytes(self) -> int:
        """Room for a state from each warp of each team, or for a carry for each team."""
        warps, state = self._teams.cut.warps, _state_bytes(self._program, self._outward)
        carry = state + 16 if self.is_chained else 0
        return rounded_up(self._teams.teams * max(warps * max(state, 16), carry) * (warps > 1))

    def _place(self, staged: Sequence[int]) -> Images:
        """Shared memory holds the ticket, the regions of `team.cuh`, and then the images."""
        regions = 4 if self._program.order else 2
        start = PIECE + regions * self._region_bytes
        return place_images(self.grid, self._operands, staged, self._teams.first_warp, start)


@functools.cache
def _work(program: ScanProgram, outward: ScanProgram | None, moves: Sequence[bool]) -> tuning.Work:
    """`moves` tells which operands vary along the axis."""
    assert not (outward and program.order)
    operands, state = stored_operands(program, outward), program.identity()
    inputs = [s.itemsize for s, moving in zip(operands.inputs, moves, strict=False) if moving]
    sizes = list(inputs)
    for storage in operands.outputs:
        if storage.itemsize in inputs:
            inputs.remove(storage.itemsize)  # it takes that input's place
        else:
            sizes.append(storage.itemsize)
    kind = "heavy" if program.heavy and not program.loop else "light"
    if takes_steps(program):
        kind = "loop"
    return tuning.Work(
        "round trip" if outward else kind,
        itemsize=max(sizes, default=4),
        least_itemsize=min(sizes, default=4),
        position_bytes=sum(sizes) or 4,
        state_bytes=sum(max(part.type.itemsize, 4) for part in state),
    )


@functools.cache
def _words(program: ScanProgram) -> Words:
    return Words(len(words.encode(program.identity())), len(words.encode(handover_like(program))))


@functools.cache
def _state_bytes(program: ScanProgram, outward: ScanProgram | None) -> int:
    return rounded_up(max(struct_bytes(scan.identity()) for scan in (program, outward) if scan), 8)
