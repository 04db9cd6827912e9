"""Launches a walk in slices of its time, so that their partial sums can share memory.

Each thread leaves its state as it is for the next slice, which therefore changes no bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scanforge._backends.base import Launch, Run
from scanforge._backends.gpu import tuning
from scanforge._backends.gpu.images import rounded_up
from scanforge._backends.gpu.runtime import Runtime
from scanforge._backends.gpu.walks import partials
from scanforge._backends.gpu.walks.arrays import Grid
from scanforge._backends.gpu.walks.tiles import Tiles
from scanforge._expr.walk import INTERVAL, WalkProgram
from scanforge._layout import WalkLayout, ceil_div


def launch(
    runtime: Runtime,
    program: WalkProgram,
    layout: WalkLayout,
    tiles: Tiles,
    bind: Callable[[Grid], Run],
    state_bytes: int,
) -> Launch:
    """For a kernel with sums over a block's lanes. Its last word is where it leaves its state."""
    slices = _slices(program, layout, tiles)
    start, end = rounded_up(state_bytes) if len(slices) > 1 else 0, 1
    runs = []
    for number, steps in enumerate(slices):
        own = layout._replace(time=layout.time._replace(size=len(steps)))
        grid, sums = partials.redirected(program, own, tiles.lanes)
        grid = grid._replace(resumes=number > 0, pauses=number + 1 < len(slices))
        end = max(end, start + sums[-1].end)
        if grid.pauses:
            sums = [x for x in sums if grid.block_strides[x.word] is not None]
        runs.append(
            (partials.with_sums(runtime, bind(grid), sums), _offsets(program, layout, steps))
        )

    def run(words: Sequence[int], stream: int) -> None:
        for own, offsets in runs:
            moved = [word + offset for word, offset in zip(words, offsets, strict=False)]
            own([*moved, *words[len(moved) :], words[-1] + start], stream)

    return Launch(run, end)


def _slices(program: WalkProgram, layout: WalkLayout, tiles: Tiles) -> list[range]:
    """In the order of their launches. Steps are counted in the order of the forward pass."""
    setting, length = tuning.WALK, layout.time.size
    grid, sums = partials.redirected(program, layout, tiles.lanes)
    timed = [x for x in sums if program.arrays[x.word][0].time is not None]
    count = min(setting.slices, length // setting.shortest_slice)
    is_large = sum(x.end - x.offset for x in timed) >= setting.sliced_bytes
    # A sum with a copy for each lane has an image, which holds only for its present strides.
    if count < 2 or not is_large or any(grid.block_strides[x.word] is None for x in timed):
        return [range(length)]
    size = ceil_div(length, count * tiles.steps) * tiles.steps
    slices = [range(length)[first : first + size] for first in range(0, length, size)]
    return slices[::-1] if program.walk.back else slices


def _offsets(program: WalkProgram, layout: WalkLayout, steps: range) -> list[int]:
    """From each array to its part for these steps."""
    position = layout.time.size - steps.stop if program.walk.reverse else steps.start
    ports = [port for port, _ in program.arrays[: len(program.arrays) - len(program.walk.saved)]]
    entries = [position if port.entry is None else 0 for port in ports]
    entries += [steps.start // INTERVAL] * len(program.walk.saved)
    return [entry * stride for entry, stride in zip(entries, layout.time.strides, strict=True)]
