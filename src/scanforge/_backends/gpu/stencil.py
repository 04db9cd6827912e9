"""Stencils on a dense array: one flat pass, in which a thread takes four elements at a time."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.gpu.geometry import AXIS, LANE, STACK, Access, Geometry, ceil_div
from scanforge._backends.gpu.routine import Routine, Stage
from scanforge._backends.gpu.source import Source, triton_type
from scanforge._backends.gpu.tuning import MapTile
from scanforge._dtypes import INT32, INT64, UINT8, UINT32
from scanforge._expr.graph import Value, const, leaf, where
from scanforge._expr.program import MapProgram
from scanforge._layout import Dim

QUAD = 4


class StencilVariant(NamedTuple):
    """Everything that a stencil's kernel depends on."""

    program: MapProgram
    tile: MapTile
    # Whether the axis is the last. If not, its step is a whole number of quads.
    adjacent: bool
    accesses: tuple[Access, ...]


def measure(lines: int, length: int, step: int) -> Geometry:
    return Geometry({STACK: Dim(lines, ()), AXIS: Dim(length, ()), LANE: Dim(step, ())}, {})


def _period(geometry: Geometry) -> int:
    return geometry.dims[AXIS].size * geometry.dims[LANE].size


def _size(geometry: Geometry) -> int:
    return geometry.dims[STACK].size * _period(geometry)


def build(variant: StencilVariant) -> Routine:
    source, block = Source(2, 0), variant.tile.columns
    type = variant.program.operands.inputs[0].type
    size = source.parameter("size", _size)
    lanes = source.parameter("step_in_quads", lambda geometry: geometry.dims[LANE].size // QUAD)
    step = source.let("tl.full([], 1, tl.int64)" if variant.adjacent else f"{lanes} * {QUAD}")
    base = source.let(f"tl.program_id(0).to(tl.int64) * {block}")
    offset = source.let(f"tl.arange(0, {block // QUAD}) * {QUAD}")
    index = source.let(f"{base} + {offset}")
    inside = source.let(f"{index} < {size}")
    array = source.let(f"array0.to(tl.pointer_type({triton_type(type)}))")
    if variant.accesses[0].vector > 1:
        array = source.let(f"tl.multiple_of({array}, 16)")

    def load_one(at: str, mask: str) -> Value:
        return source.value(f"tl.load({array} + ({at}), mask={inside} & ({mask}))", type)

    def load_quad(at: str, mask: str) -> list[Value]:
        pointers = f"{array} + (({at})[:, None] + tl.arange(0, {QUAD})[None, :])"
        quads = source.let(f"tl.load({pointers}, mask=({inside} & ({mask}))[:, None])")
        even, odd, *names = (source.fresh() for _ in range(2 + QUAD))
        source.line(f"{even}, {odd} = tl.split(tl.reshape({quads}, [{block // QUAD}, 2, 2]))")
        source.line(f"{names[0]}, {names[2]} = tl.split({even})")
        source.line(f"{names[1]}, {names[3]} = tl.split({odd})")
        return [leaf(name, type) for name in names]

    own = load_quad(index, inside)
    if variant.adjacent:
        below = [load_one(f"{index} - 1", f"{index} > 0"), *own[:-1]]
        above = [*own[1:], load_one(f"{index} + {QUAD}", f"{index} + {QUAD} < {size}")]
    else:
        below = load_quad(f"{index} - {step}", f"{index} >= {step}")
        above = load_quad(f"{index} + {step}", f"{index} + {step} < {size}")

    word = const(0, UINT32)
    ends = _ends(source, variant, base, offset, leaf(step, INT64))
    for k, inputs in enumerate(zip(below, own, above, ends, strict=True)):
        ((byte,),) = variant.program.apply([(x,) for x in inputs])
        word = word | byte.cast(UINT32) << 8 * k
    words = f"(array1 + {index}).to(tl.pointer_type(tl.uint32))"
    source.line(f"tl.store({words}, {source.name(word)}, mask={inside})")
    kernel = source.finish(variant.tile.warps)
    return Routine([Stage(kernel, lambda geometry: ceil_div(_size(geometry), block))])


def _ends(
    source: Source, variant: StencilVariant, base: str, offset: str, step: Value
) -> list[Value]:
    """For each element of a quad, whether it is the first or the last of its line."""

    def magic(geometry: Geometry) -> int:
        period = _period(geometry)
        return 2**32 // period + 1 if period < variant.tile.columns else 0

    period = leaf(source.parameter("period", _period), INT64)
    # One true division for each tile. What is left is under a period and a tile.
    place = source.value(f"{base} % {period.attr} + {offset}", INT64)
    place = place - (place * leaf(source.parameter("magic", magic), INT64) >> 32) * period
    place = where(place < period, place, place - period)
    if variant.adjacent:
        left = where(period - place > QUAD, QUAD + 1, period - place).cast(INT32)
        pairs = [
            (left.equals(k) if k else place.equals(0), left.equals(k + 1)) for k in range(QUAD)
        ]
    else:
        pairs = [(place < step, place >= period - step)] * QUAD
    return [first.cast(UINT8) | last.cast(UINT8) << 1 for first, last in pairs]
