"""Plans a scan's launch: its tiles, its schedule and its shared memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from scanforge._backends.base import Launch
from scanforge._backends.gpu import chains, tiling, tuning, words
from scanforge._backends.gpu.chains import SlotBytes
from scanforge._backends.gpu.images import AXIS, PIECE, Grid, place_images, rounded_up, split_batch
from scanforge._backends.gpu.runtime import MOST_SHARED_BYTES, Runtime, checked_blocks
from scanforge._backends.gpu.scan_source import (
    ScanVariant,
    clamps_like,
    launch_bounds,
    scan_kernel,
    stored_operands,
)
from scanforge._dtypes import FLOAT32
from scanforge._expr.program import ScanProgram
from scanforge._layout import ScanLayout


def plan_scan(
    runtime: Runtime, program: ScanProgram, outward: ScanProgram | None, layout: ScanLayout
) -> Launch:
    operands, length = stored_operands(program, outward), layout.axis.size
    work = _work(program, outward, tuple(map(bool, layout.axis.strides)))
    setting = tuning.setting_for(work)
    batch, stack = split_batch(layout.batch, len(operands.arrays))
    tile = tiling.tile_in_order if program.sequential else tiling.tile
    teams = tile(work, setting, stack.size, length, layout.lanes.size)
    slots = [_slot_bytes(scan) for scan in (program, outward) if scan]

    while True:
        extents = teams.stack, min(teams.cut.steps, length), teams.lanes
        grid = Grid.of(batch, (stack, layout.axis, layout.lanes), extents)
        # Shared memory holds the ticket, the states that warps exchange, and the images.
        exchanged = teams.teams * teams.cut.warps if teams.cut.warps > 1 else 0
        region = rounded_up(exchanged * max(2 * slot.total for slot in slots))
        regions = 3 if program.order else len(slots)
        images = place_images(grid, operands, teams.first_warp, PIECE + regions * region)
        if images.end <= MOST_SHARED_BYTES and teams.threads <= launch_bounds(setting.registers)[0]:
            break
        if teams.stack * teams.lanes == 1:
            raise ValueError("the scan has too many arrays for a GPU's shared memory")
        teams = teams.halved()

    steps = grid.counts[AXIS]
    if program.sequential or steps == 1:
        schedule = "IN_ORDER" if program.sequential else "SHORT"
        chain = chains.unchained(grid._replace(groups=1))
    else:
        schedule = "LAGGED" if chains.is_lagged(steps, setting) else "CHAINED"
        chain = chains.chain(grid, setting, extents[AXIS] * teams.lanes * work.position_bytes, slots)
    longest_run = setting.longest_run if outward else 1
    variant = ScanVariant(
        program,
        outward,
        schedule,
        len(batch),
        images.accesses,
        setting.chunk,
        longest_run,
        setting.registers,
    )
    scan = runtime.bind(
        scan_kernel(variant),
        checked_blocks(chain.blocks),
        teams.threads,
        images.end,
        len(operands.arrays) + operands.scalars + bool(chain.scratch_bytes),
        chain.grid.packed() + teams.packed(PIECE, region) + chain.packed + images.packed,
    )
    if not chain.scratch_bytes:
        return Launch(scan)
    clear = runtime.zeroing(chain.scratch_bytes)

    def run(words: Sequence[int], stream: int) -> None:
        clear(words, stream)
        scan(words, stream)

    return Launch(run, chain.scratch_bytes)


@functools.cache
def _work(program: ScanProgram, outward: ScanProgram | None, moves: Sequence[bool]) -> tuning.Work:
    """`moves` tells which operands vary along the axis."""
    assert not (outward and (program.order or outward.order))
    operands, state = stored_operands(program, outward), program.identity()
    inputs = [s.itemsize for s, moving in zip(operands.inputs, moves, strict=False) if moving]
    sizes = list(inputs)
    for storage in operands.outputs:
        if storage.itemsize in inputs:
            inputs.remove(storage.itemsize)  # it takes that input's place
        else:
            sizes.append(storage.itemsize)
    walked = program.loop.plain.identity() if program.loop else state
    return tuning.Work(
        "round trip" if outward else "heavy" if program.heavy else "light",
        itemsize=max(sizes, default=4),
        position_bytes=sum(sizes) or 4,
        state_bytes=sum(max(part.type.itemsize, 4) for part in state),
        rounds_narrowly=any(part.type is FLOAT32 for part in walked),
    )


@functools.cache
def _slot_bytes(program: ScanProgram) -> SlotBytes:
    levels = clamps_like(program, program.order) if program.order else ()
    total = 8 * len(words.encode(program.identity()))
    return SlotBytes(total, total + 8 * len(words.encode(levels)))
