"""Plans the launches of elementwise programs."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence

from scanforge._backends.base import ReduceMany, Run
from scanforge._backends.gpu import map_source, tuning
from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.images import PIECE, Grid, Known, place_images, split_batch
from scanforge._backends.gpu.runtime import Runtime, checked_blocks
from scanforge._backends.gpu.tiling import WARP
from scanforge._expr.program import MapProgram
from scanforge._layout import Dim, ceil_div

# The elements that a stencil's thread takes at once.
_QUAD = 4
# Their addresses and sizes fit the 4 KiB that every GPU allows a kernel's arguments.
_ARRAYS_AT_ONCE = 250
# Enough to fill the largest GPUs.
_BLOCKS_FOR_MANY = 2048


def plan_map(runtime: Runtime, program: MapProgram, dims: tuple[Dim, ...]) -> Run:
    fourfold, (size, strides) = program.fourfold, dims[0]
    count = len(strides) - program.reduces  # of the operands that have a byte for each element
    if fourfold is None or len(dims) > 1 or set(strides[:count]) != {1} or size < 4:
        return _plan(runtime, program, dims)
    tail = size % 4
    bulk = _plan(runtime, fourfold, (Dim(size // 4, tuple(4 * step for step in strides)),))
    rest = _plan(runtime, program, (Dim(tail, strides),)) if tail else None
    whole = functools.cache(lambda: _plan(runtime, program, dims))

    def run(words: Sequence[int], stream: int) -> None:
        if any(address % 4 for address in words[:count]):
            return whole()(words, stream)
        bulk(words, stream)
        if rest:
            rest([*(a + size - tail for a in words[:count]), *words[count:]], stream)

    return run


def _plan(runtime: Runtime, program: MapProgram, dims: tuple[Dim, ...]) -> Run:
    arrays, (size, strides) = map_source.stored_operands(program).arrays, dims[0]
    dense = tuple(s.itemsize == stride for s, stride in zip(arrays, strides, strict=False))
    is_strided = any(
        stride and not is_dense for stride, is_dense in zip(strides, dense, strict=False)
    )
    if len(dims) > 1 or program.scatters or (is_strided and size > 1):
        return _tiled(runtime, program, dims)

    setting = tuning.map_setting(program.reduces)
    # One vector length for all operands, so that no element changes threads.
    vector = PIECE // max((storage.itemsize for storage in arrays), default=PIECE)
    dense = tuple(is_dense or size == 1 for is_dense in dense)
    blocks = checked_blocks(ceil_div(size, setting.threads * setting.depth * vector))
    kernel = map_source.dense_kernel(program, setting, vector, dense)
    aligned = runtime.bind(
        kernel, blocks, setting.threads, 0, _words(program), struct.pack("q", size)
    )
    unaligned = functools.cache(lambda: _tiled(runtime, program, dims))
    units = [(i, s.itemsize * (vector if dense[i] else 1)) for i, s in enumerate(arrays)]

    def run(words: Sequence[int], stream: int) -> None:
        for operand, unit in units:
            if words[operand] % unit:
                return unaligned()(words, stream)
        aligned(words, stream)

    return run


def _words(program: MapProgram) -> int:
    return len(program.operands.arrays) + program.operands.scalars


def _tiled(runtime: Runtime, program: MapProgram, dims: tuple[Dim, ...]) -> Run:
    operands, setting = map_source.stored_operands(program), tuning.map_setting(program.reduces)
    *rest, lanes = dims
    # A dimension along which some operand is denser than along the lanes.
    crossing = [
        dim
        for operand, storage in enumerate(operands.arrays)
        for dim in rest
        if dim.strides[operand] == storage.itemsize < abs(lanes.strides[operand])
    ]
    single = Dim(1, (0,) * len(lanes.strides))
    batch, rows = split_batch(rest, len(lanes.strides))
    if crossing:
        rest.remove(rows := crossing[0])
        batch = tuple(rest) or (single,)

    positions = max(setting.tile_bytes // sum(s.itemsize for s in operands.arrays), WARP)
    across = min(lanes.size, positions // min(rows.size, WARP) if crossing else positions)
    if across < lanes.size and across > WARP:
        across -= across % WARP
    extents = 1, min(rows.size, positions // across), across
    grid = Grid.of(batch, (single, rows, lanes), extents, setting.threads)
    warp = tuple((0, *divmod(thread, across)) for thread in range(WARP))
    images = place_images(grid, operands, range(len(operands.arrays)), warp, PIECE)
    arguments, known = Arguments(), Known(threads=True)
    grid.describe(arguments, known)
    arguments.divisor("lanes", across)
    images.describe(arguments, grid, known)
    kernel = map_source.tiled_kernel(
        program, setting, len(batch), images.accesses, arguments.constants
    )
    blocks = checked_blocks(grid.tickets)
    return runtime.bind(kernel, blocks, grid.threads, images.end, _words(program), arguments.packed)


def plan_many(runtime: Runtime, program: MapProgram) -> ReduceMany:
    setting, count = tuning.map_setting(reduces=True), _ARRAYS_AT_ONCE
    kernel = map_source.many_kernel(program, setting, count, _BLOCKS_FOR_MANY)
    launch = runtime.bind(kernel, _BLOCKS_FOR_MANY, setting.threads, 0, 2 * count + 1, b"")

    def run(addresses: Sequence[int], sizes: Sequence[int], verdict: int, stream: int) -> None:
        for first in range(0, len(addresses), count):
            some = slice(first, first + count)
            unused = [0] * max(first + count - len(addresses), 0)
            ends = itertools.accumulate([*sizes[some], *unused])
            launch([*addresses[some], *unused, *ends, verdict], stream)

    return run


def plan_stencil(
    runtime: Runtime, program: MapProgram, lines: int, length: int, step: int
) -> Run | None:
    period, setting = length * step, tuning.map_setting(reduces=False)
    if (lines * length if step == 1 else step) % _QUAD or period < _QUAD:
        return None
    size, stride = lines * period, setting.threads * _QUAD
    return runtime.bind(
        map_source.stencil_kernel(program, setting, step == 1),
        checked_blocks(ceil_div(size, stride * setting.depth)),
        setting.threads,
        0,
        2,
        struct.pack("4q", size, period, step, stride % period),
    )
