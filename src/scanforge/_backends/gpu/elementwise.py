"""Elementwise kernels: a program takes one tile of two dimensions."""

from __future__ import annotations

import math
from typing import NamedTuple

from scanforge._backends.gpu.geometry import (
    LANE,
    STACK,
    Access,
    Geometry,
    batch_names,
    ceil_div,
    name_batch,
    take_largest,
)
from scanforge._backends.gpu.routine import Routine, Stage
from scanforge._backends.gpu.source import Source
from scanforge._backends.gpu.tuning import MapTile
from scanforge._backends.gpu.window import Window, to_parts, to_words
from scanforge._dtypes import BOOL, INT32
from scanforge._expr.graph import const, leaf, where
from scanforge._expr.program import MapProgram
from scanforge._layout import Dim


class MapVariant(NamedTuple):
    """Everything that an elementwise kernel depends on."""

    program: MapProgram
    tile: MapTile
    batch_rank: int
    accesses: tuple[Access, ...]


def name_dims(program: MapProgram, dims: tuple[Dim, ...]) -> tuple[dict[str, Dim], bool]:
    """The dimensions by name, and whether some operand runs fastest along the stack."""
    *rest, lanes = dims
    for operand, storage in enumerate(program.operands.arrays):
        for d, dim in enumerate(rest):
            if dim.strides[operand] == storage.itemsize < abs(lanes.strides[operand]):
                return name_batch(rest[:d] + rest[d + 1 :]) | {STACK: dim, LANE: lanes}, True
    stack, batch = take_largest(rest, len(lanes.strides))
    return name_batch(batch) | {STACK: stack, LANE: lanes}, False


def measure(dims: dict[str, Dim], tile: MapTile) -> Geometry:
    counts = {name: ceil_div(dim.size, tile.extents.get(name, 1)) for name, dim in dims.items()}
    return Geometry(dims, counts)


def build(variant: MapVariant) -> Routine:
    operands, extents = variant.program.operands, variant.tile.extents
    source = Source(len(operands.arrays), operands.scalars)
    names = [*batch_names(variant.batch_rank), STACK, LANE]
    origin = source.unravel(source.let("tl.program_id(0)"), names)
    for dim, extent in extents.items():
        origin[dim] = source.let(f"{origin[dim]}.to(tl.int64) * {extent}")
    window = Window(source, extents, origin)
    # Only the ragged tiles pay for masks, and for the narrow accesses that masks force.
    with source.block(f"if {window.is_whole()}"):
        _apply(variant.program, window, variant.accesses, masked=False)
    with source.block("else"):
        narrow = tuple(Access(access.contiguous) for access in variant.accesses)
        _apply(variant.program, window, narrow, masked=True)
    kernel = source.finish(variant.tile.warps)
    return Routine([Stage(kernel, lambda geometry: math.prod(geometry.counts.values()))])


def _apply(
    program: MapProgram, window: Window, accesses: tuple[Access, ...], *, masked: bool
) -> None:
    source, operands = window.source, program.operands
    # With no output to make room for, a pass need not push anything else out of the cache.
    hint = "evict_first" if program.vetoes else ""
    inputs = [
        to_parts(
            window.load(operand, storage, accesses[operand], masked=masked, hint=hint), storage
        )
        for operand, storage in enumerate(operands.inputs)
    ]
    results = program.apply(inputs)
    if not (program.vetoes or program.scatters):
        for operand, element in enumerate(results, len(inputs)):
            storage = operands.arrays[operand]
            words = to_words(element, storage)
            window.store(operand, storage, accesses[operand], words, masked=masked)
        return

    shared = f"array{len(inputs)}.to(tl.pointer_type(tl.uint8))"
    exists = leaf(window.mask(), BOOL) if masked else const(True, BOOL)
    if program.vetoes:
        vetoed = where(exists, results[0][0].equals(0).cast(INT32), 0)
        with source.block(f"if tl.max({source.spread(vetoed, window.shape)}) != 0"):
            source.line(f"tl.store({shared}, 0)")
        return
    for index, byte in results:
        place, value, mask = (
            source.spread(part, window.shape) for part in (index, byte, exists & (index >= 0))
        )
        source.line(f"tl.store({shared} + {place}, {value}, mask={mask})")
