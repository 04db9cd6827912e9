"""Plans a walk's launches."""

from __future__ import annotations

import math

from scanforge._backends.base import Launch
from scanforge._backends.gpu import tuning
from scanforge._backends.gpu.runtime import Runtime
from scanforge._backends.gpu.tiling import WARP
from scanforge._backends.gpu.walks import partials, tiles
from scanforge._backends.gpu.walks.arrays import arrays_of
from scanforge._backends.gpu.walks.loops import looped_kernel
from scanforge._backends.gpu.walks.source import walk_kernel
from scanforge._backends.gpu.walks.work import work_of
from scanforge._expr.walk import WalkProgram
from scanforge._layout import Dim, WalkLayout, ceil_div

_SECTOR = 32


def plan_walk(runtime: Runtime, program: WalkProgram, layout: WalkLayout) -> Launch:
    lanes = list(layout.lanes)
    costs = [_cost(program, layout, dim) for dim in lanes]
    lanes.append(lanes.pop(min(reversed(range(len(lanes))), key=costs.__getitem__)))
    layout, outer = layout._replace(lanes=tuple(lanes)), len(lanes) - 1
    inner = partials.unrounded(program, layout)
    has_few = math.prod(dim.size for dim in lanes) <= tuning.WALK.few_lanes
    arrays, work = arrays_of(inner, outer), work_of(inner.walk, has_few)
    tiling = work and tiles.tiles_for(
        inner, arrays, work, lambda count: partials.redirected(program, layout, count)[0]
    )
    grid, sums = partials.redirected(program, layout, tiling.lanes if tiling else 1)
    if work and tiling:
        sizes = grid.places, tiling.all_threads, tiling.shared_bytes, arrays.words
        launch = Launch(grid.bind(runtime, walk_kernel(inner, work, tiling), *sizes))
    else:
        kernel, threads, shared, spilled = looped_kernel(inner, outer)
        setting, spilled = tuning.WALK, max(spilled, 1)
        blocks = min(grid.places, setting.loop_blocks, ceil_div(setting.spilled_bytes, spilled))
        run = grid.bind(runtime, kernel, blocks, threads, shared, arrays.words + 1)
        launch = Launch(run, blocks * spilled)
    return partials.with_sums(runtime, launch, sums) if sums else launch


def _cost(program: WalkProgram, layout: WalkLayout, dim: Dim) -> float:
    """Roughly the bytes that a lane's step moves, if a warp's lanes lie along this dimension."""
    total = 1.0
    for array in arrays_of(program, len(layout.lanes) - 1).all:
        size, number = array.encoding.storage.itemsize, array.number
        if array.port.time is not None and dim.strides[number]:
            strides = dim.strides[number], layout.time.strides[number], *layout.cores[number]
            nearest = min(abs(stride) for stride in strides if stride)
            total += math.prod(array.core) * max(size, min(nearest, _SECTOR))
    return total * math.ceil(dim.size / WARP) / dim.size
