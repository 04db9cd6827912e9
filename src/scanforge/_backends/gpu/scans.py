"""Plans a scan's launch: its schedule, shared memory and scratch memory."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence

from scanforge._backends.base import Launch
from scanforge._backends.gpu import tiling, tuning, words
from scanforge._backends.gpu.images import (
    AXIS,
    LANE,
    PIECE,
    Grid,
    Images,
    place_images,
    rounded_up,
    split_batch,
)
from scanforge._backends.gpu.runtime import MOST_SHARED_BYTES, Runtime, checked_blocks
from scanforge._backends.gpu.scan_source import (
    ScanVariant,
    clamps_like,
    launch_bounds,
    scan_kernel,
    stored_operands,
)
from scanforge._backends.gpu.tiling import WARP, Tiling
from scanforge._dtypes import FLOAT32
from scanforge._expr.program import Operands, ScanProgram, State
from scanforge._layout import ScanLayout

# The ticket counter has a line of the cache to itself.
_COUNTER_BYTES = 128
# A member reads several slots at once only if their words are this few.
_MOST_WORDS_AT_ONCE = 24
# By how much of their input outward tiles lead, beyond a whole line; and the longest lines that
# then stay in the L2 cache.
_LEAD_BYTES, _CACHED_LINE_BYTES = 2 << 20, 8 << 20


def plan_scan(
    runtime: Runtime, program: ScanProgram, outward: ScanProgram | None, layout: ScanLayout
) -> Launch:
    operands, length, lanes = stored_operands(program, outward), layout.axis.size, layout.lanes.size
    work = _work(program, outward, tuple(map(bool, layout.axis.strides)))
    setting = tuning.setting_for(work)
    batch, stack = split_batch(layout.batch, len(operands.arrays))
    tile = tiling.tile_in_order if program.sequential else tiling.tile
    teams = tile(work, setting, stack.size, length, lanes)
    steps = min(teams.cut.steps, length)
    is_chained = length > steps and not program.sequential
    states = _exchanged_states(program, outward)

    while True:
        line_bytes = length * teams.lanes * work.position_bytes
        goes_along = program.sequential or (bool(outward) and line_bytes <= _CACHED_LINE_BYTES)
        dims = stack, layout.axis, layout.lanes
        grid = Grid(batch, dims, (teams.stack, steps, teams.lanes), goes_along)
        exchanges, images = _shared_memory(grid, operands, teams, states)
        fits = images.end <= MOST_SHARED_BYTES and teams.threads <= launch_bounds(setting.registers)[0]
        if fits:
            break
        if teams.stack * teams.lanes == 1:
            raise ValueError("the scan has too many arrays for a GPU's shared memory")
        teams = teams.halved()

    state_words = [len(words.encode(state)) for state in states]
    looks, tree, scratch_bytes = 0, struct.pack("3q", 0, 0, 0), 0
    if is_chained:
        is_narrow = teams.cut.width < WARP // 2 and 4 * max(state_words) <= _MOST_WORDS_AT_ONCE
        looks = 4 if is_narrow else 1
        tree, scratch_bytes = _tree(grid, looks * teams.cut.width, state_words)
    blocks, lead = grid.tiles, 0
    if program.sequential:
        blocks //= grid.counts[AXIS]
    elif outward and is_chained:
        line = grid.counts[AXIS] * (1 if goes_along else grid.counts[LANE])
        slack = _LEAD_BYTES // (steps * teams.lanes * work.position_bytes)
        blocks, lead = 2 * blocks, min(line + slack, blocks)

    variant = ScanVariant(
        program,
        outward,
        "in_order" if program.sequential else "chained" if is_chained else "short",
        len(batch),
        images.accesses,
        looks,
        setting.chunk,
        setting.longest_run if outward else 1,
        setting.registers,
    )
    checked_blocks(max(blocks, grid.tiles))
    constants = grid.packed() + teams.packed(exchanges) + tree + struct.pack("2I", grid.tiles, lead)
    count = len(operands.arrays) + operands.scalars + is_chained
    scan = runtime.bind(
        scan_kernel(variant), blocks, teams.threads, images.end, count, constants + images.packed
    )
    if not is_chained:
        return Launch(scan)
    clear = runtime.zeroing(scratch_bytes)

    def run(words: Sequence[int], stream: int) -> None:
        clear(words, stream)
        scan(words, stream)

    return Launch(run, scratch_bytes)


@functools.cache
def _work(program: ScanProgram, outward: ScanProgram | None, moves: Sequence[bool]) -> tuning.Work:
    """`moves` tells which operands vary along the axis."""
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
def _exchanged_states(program: ScanProgram, outward: ScanProgram | None) -> tuple[State, State]:
    """Of the kernel's two scans. The second may be empty."""
    if outward:
        assert not (program.order or outward.order)
        return program.identity(), outward.identity()
    return program.identity(), clamps_like(program, program.order) if program.order else ()


def _shared_memory(
    grid: Grid, operands: Operands, teams: Tiling, states: Sequence[State]
) -> tuple[tuple[int, int], Images]:
    """First the ticket, then the states that warps exchange, then the images."""
    slots = teams.teams * (teams.cut.warps + 1) if teams.cut.warps > 1 else 0
    first, second = (rounded_up(8 * len(state) * slots) for state in states)
    images = place_images(grid, operands, teams.first_warp, PIECE + first + second)
    return (PIECE, PIECE + first), images


def _tree(grid: Grid, group: int, state_words: Sequence[int]) -> tuple[bytes, int]:
    """The `Tree` of `look_back.cuh`, and the bytes of scratch memory."""
    steps = level = grid.counts[AXIS]
    slots = steps // group + 1 + steps
    while level > group:
        level = level // group + 1
        slots += level
    lines = grid.tiles // steps * grid.extents[LANE]
    first, second = (8 * count * slots * lines for count in state_words)
    tree = struct.pack(
        "2q2I", _COUNTER_BYTES, _COUNTER_BYTES + first, slots, group.bit_length() - 1
    )
    return tree, _COUNTER_BYTES + first + second
