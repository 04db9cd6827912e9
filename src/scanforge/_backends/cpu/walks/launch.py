"""Chooses a walk's kernel for a layout, and plans its strips and tiles."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target, tuning
from scanforge._backends.cpu.runtime import compiler, pool
from scanforge._backends.cpu.walks import kernel, transfers
from scanforge._backends.cpu.walks.frame import Access, Frame, Operand, Tiling, Variant
from scanforge._backends.cpu.walks.graphs import graph_of
from scanforge._backends.cpu.walks.transfers import Loop
from scanforge._expr.walk import INTERVAL, WalkProgram
from scanforge._layout import Dim, Strides, WalkLayout


class Strips(NamedTuple):
    """Vectors run along the last lanes of a layout. A strip has `lanes` of them, unless 0."""

    width: int
    lanes: int = 0


def arranged(program: WalkProgram, layout: WalkLayout) -> tuple[WalkLayout, int]:
    """With the lanes that vectors should run along last, and the vectors' width."""
    width = _register_lanes(program)
    lanes = list(layout.lanes)
    lanes.append(lanes.pop(planning.innermost_of(lanes, width)))
    return layout._replace(lanes=tuple(lanes)), width if lanes[-1].size > 1 else 1


def _core_width(program: WalkProgram, width: int) -> int:
    graph = graph_of(program)
    if width > 1 or graph.operations <= tuning.MOST_UNROLLED_OPERATIONS:
        return 1
    longest = max((size for node in graph.nodes for size in node.shape), default=1)
    return min(_register_lanes(program), 1 << longest.bit_length() >> 1)


def _register_lanes(program: WalkProgram) -> int:
    types = [node.type.part for node in graph_of(program).nodes]
    itemsize = max((type.itemsize for type in types if type.is_inexact), default=4)
    return target.host().vector_bytes // itemsize


def fixed_strip(layout: WalkLayout, width: int) -> int:
    """The lanes of a strip where they may not depend on the number of threads."""
    *outer, lanes = layout.lanes
    strips = planning.ceil_div(tuning.SUMMED_STRIPS, math.prod(dim.size for dim in outer))
    size = min(planning.ceil_div(lanes.size, strips), tuning.MOST_STRIP_LANES)
    return planning.round_up(size, width)


def launch(
    program: WalkProgram, layout: WalkLayout, strips: Strips, shared: tuple[bool, ...]
) -> Launch:
    address, frame = _kernel(
        Variant(program, strips.width, _core_width(program, strips.width), shared)
    )
    cost = (
        (frame.graph.operations + len(frame.operands))
        * max(layout.time.size, 1)
        * math.prod(dim.size for dim in layout.lanes)
    )
    plan = functools.partial(_plan, address, frame, layout, strips.lanes, cost)
    words = len(frame.operands) + sum(source.scalars for source in program.sources)
    return pool.shared().launch(plan, words, planning.useful_threads(cost))


@functools.cache
def _kernel(variant: Variant) -> tuple[int, Frame]:
    frame = Frame(variant)
    return compiler.load(kernel.build(frame, target.host()))["kernel"], frame


def _plan(
    address: int, frame: Frame, layout: WalkLayout, strip: int, cost: int, threads: int
) -> list[int]:
    *outer, lanes = layout.lanes
    width, length = frame.variant.width, layout.time.size
    if not strip:
        others = math.prod(dim.size for dim in outer)
        most = min(tuning.WALK_STRIP_BYTES // frame.record_bytes * width, tuning.MOST_STRIP_LANES)
        count = planning.ceil_div(lanes.size, max(most, width))
        count = planning.round_up(count, threads // math.gcd(threads, others))
        strip = planning.round_up(planning.ceil_div(lanes.size, count), width)
    steps = frame.most_steps if strip == width else min(frame.most_steps, INTERVAL)

    # A shared array has an element for each strip, not for each lane.
    pairs = list(zip(lanes.strides, frame.variant.shared, strict=True))
    by_lane = [0 if is_shared else stride for stride, is_shared in pairs]
    by_strip = [stride if is_shared else stride * strip for stride, is_shared in pairs]
    described = zip(frame.operands, layout.time.strides, by_lane, layout.cores, strict=True)
    accesses = [_access(frame, length, steps, *one) for one in described]
    loops = [nest.tiled(dim, 1, (0,)) for dim in outer]
    loops.append(Dim(planning.ceil_div(lanes.size, strip), (*by_strip, strip)))
    scratch = planning.Scratch(frame.records)
    scratch.reserve(strip // width * frame.record_bytes)
    job = planning.plan_job(address, loops, cost, threads, scratch)
    tiling = Tiling(transfers.address(target.host()), length, steps, lanes.size, strip)
    head = [*job, *planning.NO_PREMAP, frame.records, *tiling]
    return [*itertools.chain(head, *accesses, nest.describe(loops))]


def _access(
    frame: Frame, length: int, steps: int, operand: Operand, time: int, lane: int, core: Strides
) -> list[int]:
    port, form, offset = operand.port, operand.form, 0
    rank = len(form.shape) + 2
    if not form.size:
        return [0] * (len(Access._fields) + transfers.record_words(rank))
    if frame.variant.program.walk.reverse and not operand.is_save and port.entry is None:
        offset, time = (length - 1) * time, -time
    itemsize = form.encoding.storage.itemsize
    loops = [
        Loop(time, form.size, 0, 1, 0),
        *(
            Loop(*pair, size, 0, 0)
            for *pair, size in zip(core, form.strides, form.shape, strict=True)
        ),
        Loop(lane, itemsize, 0, 0, 1) if form.lanes > 1 else Loop(0, 0, 1, 0, 0),
    ]
    is_direct = port.entry is None and all(
        x.in_array == x.in_tile or x.fixed == 1 for x in loops[1:]
    )
    if port.time is None or port.entry is not None:
        steps = 1
    elif operand.is_save:
        steps //= INTERVAL
    record = transfers.record(loops, itemsize, operand.is_input, steps, form.lanes, target.host())
    return [*Access(offset, time, lane, int(is_direct)), *record]
