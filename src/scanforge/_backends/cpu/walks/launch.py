"""Chooses a walk's kernel for a layout, and plans its strips and tiles."""

from __future__ import annotations

import functools
import itertools
import math

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target
from scanforge._backends.cpu.runtime import compiler, pool
from scanforge._backends.cpu.walks import choice, kernel, transfers
from scanforge._backends.cpu.walks.frame import Access, Frame, Operand, Tiling, Variant
from scanforge._backends.cpu.walks.graphs import graph_of
from scanforge._backends.cpu.walks.transfers import Loop
from scanforge._expr.walk import INTERVAL, WalkProgram
from scanforge._layout import Dim, Strides, WalkLayout


def launch(
    program: WalkProgram, layout: WalkLayout, shared: tuple[bool, ...], summing_strip: int
) -> Launch:
    """For an arranged layout. `summing_strip` is 0 unless strips sum their lanes."""
    lanes = math.prod(dim.size for dim in layout.lanes)
    cost = (graph_of(program).operations + len(shared)) * max(layout.time.size, 1) * lanes

    def plan(threads: int) -> list[int]:
        variant = choice.variant(program, layout, shared, 1 if summing_strip else threads)
        address, frame = _kernel(variant)
        strip = summing_strip or choice.free_strip(
            layout, variant.width, frame.record_bytes, threads
        )
        return _plan(address, frame, layout, strip, cost, threads)

    words = len(shared) + sum(source.scalars for source in program.sources)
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
    # Memory is read in long runs: of lanes in a short tile, or of steps in a long one.
    is_turned = any(
        0 < abs(time) < abs(lane)
        for time, lane in zip(layout.time.strides, lanes.strides, strict=True)
    )
    steps = frame.most_steps
    if strip > width and not is_turned:
        steps = min(steps, INTERVAL * frame.variant.blocks)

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
