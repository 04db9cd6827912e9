"""Plans a walk's launches."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scanforge._backends.base import Launch
from scanforge._backends.gpu.runtime import Runtime
from scanforge._backends.gpu.walks import partials, tiles
from scanforge._backends.gpu.walks.arrays import arrays_of
from scanforge._backends.gpu.walks.source import walk_kernel
from scanforge._expr.walk import WalkProgram
from scanforge._layout import Dim, WalkLayout

_SECTOR = 32


def plan_walk(runtime: Runtime, program: WalkProgram, layout: WalkLayout) -> Launch:
    lanes = list(layout.lanes)
    lanes.append(
        lanes.pop(min(range(len(lanes)), key=lambda k: (_cost(program, layout, lanes[k]), -k)))
    )
    layout = layout._replace(lanes=tuple(lanes))
    inner = partials.unrounded(program, layout)
    arrays, work = arrays_of(inner, len(lanes) - 1), tiles.work_of(inner.walk)
    chosen = work and tiles.tiles_for(
        inner, arrays, work, lambda count: partials.redirected(program, layout, count)[0]
    )
    if not (work and chosen):
        raise NotImplementedError
    tiling, grid = chosen
    sizes = math.prod(grid.blocks), tiling.threads, tiling.shared_bytes
    walk = grid.bind(runtime, walk_kernel(inner, work, tiling), arrays, *sizes)
    sums = partials.redirected(program, layout, grid.lanes)[1]
    if not sums:
        return Launch(walk)
    adders = [(partial, partial.bind(runtime)) for partial in sums if partial.count]

    def run(words: Sequence[int], stream: int) -> None:
        *own, scratch = words
        for partial in sums:
            own[partial.word] = scratch + partial.offset
        walk(own, stream)
        for partial, add in adders:
            add((scratch + partial.offset, words[partial.word]), stream)

    return Launch(run, sums[-1].end + 1)


def _cost(program: WalkProgram, layout: WalkLayout, dim: Dim) -> float:
    """Roughly the bytes that a lane's step moves, if a warp's lanes lie along this dimension."""
    total = 1.0
    for array in arrays_of(program, len(layout.lanes) - 1).all:
        size, number = array.encoding.storage.itemsize, array.number
        if array.port.time is not None and dim.strides[number]:
            strides = dim.strides[number], layout.time.strides[number], *layout.cores[number]
            nearest = min(abs(stride) for stride in strides if stride)
            total += math.prod(array.core) * max(size, min(nearest, _SECTOR))
    return total * math.ceil(dim.size / tiles.WARP) / dim.size
