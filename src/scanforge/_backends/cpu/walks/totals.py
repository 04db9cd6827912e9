"""Sums over lanes. Each strip leaves its share in scratch memory, and a second walk adds them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.base import Launch
from scanforge._backends.cpu import planning
from scanforge._backends.cpu.walks import choice
from scanforge._backends.cpu.walks import launch as strips
from scanforge._dtypes import COMPLEX128, FLOAT64, DType
from scanforge._expr.encoding import Encoding, Source
from scanforge._expr.graph import const
from scanforge._expr.walk import INTERVAL, Output, Pass, Port, Walk, WalkProgram, argument, state
from scanforge._layout import Dim, WalkLayout, ceil_div, dense_strides, map_layout, resized


class _Total(NamedTuple):
    place: int
    offset: int
    launch: Launch


def launch(program: WalkProgram, layout: WalkLayout) -> Launch:
    layout = choice.arranged(program, layout)
    along, outputs = layout.lanes[-1], list(program.walk.outputs)
    first = sum(not source.by_value for source in program.sources)
    shared = [stride == 0 for stride in along.strides]
    for place, (port, value, _) in enumerate(outputs, first):
        # A small final sum can afford a share for each lane, which leaves the strips free.
        if port.time is None and math.prod(value.shape) <= max(layout.time.size, INTERVAL):
            shared[place] = along.size == 1
    is_summing = along.size > 1 and any(shared[first : first + len(outputs)])
    strip = choice.summing_strip(program, layout) if is_summing else 0

    scratch, totals = planning.Scratch(0), []
    for place, output in enumerate(program.walk.outputs, first):
        counts = [1 if dim.strides[place] else dim.size for dim in layout.lanes]
        if is_summing and shared[place]:
            counts[-1] = ceil_div(along.size, strip)
        if math.prod(counts) > 1 and (layout.time.size or output.port.time is None):
            layout, size, total = _in_shares(layout, place, output, counts)
            totals.append(_Total(place, scratch.reserve(size), total))
            outputs[place - first] = output._replace(dtype=output.value.type)
    if totals:
        program = _with_outputs(program, tuple(outputs))
    main = strips.launch(program, layout, tuple(shared), strip)
    if not totals:
        return main

    def run(words: Sequence[int], stream: int) -> None:
        *redirected, memory = words
        for place, offset, _ in totals:
            redirected[place] = memory + offset
        main.run(redirected, stream)
        for place, _, total in totals:
            total.run((redirected[place], words[place]), stream)

    return Launch(run, scratch.size)


def _in_shares(
    layout: WalkLayout, place: int, output: Output, counts: Sequence[int]
) -> tuple[WalkLayout, int, Launch]:
    """The layout with dense shares in this output's place, their size, and what adds them up.

    Along lanes that a vector sums, the stride is from one strip's share to the next.
    """
    type, dims = output.value.type, (layout.time, *layout.lanes)
    strides = (*(dim.strides[place] for dim in dims), *layout.cores[place])
    shape = (*(dim.size if dim.strides[place] else 1 for dim in dims), *output.value.shape)
    order = sorted(range(len(shape)), key=lambda d: -abs(strides[d]))
    dense, share = dense_strides(shape, order, type.itemsize), math.prod(shape) * type.itemsize
    apart = dense_strides(tuple(counts), range(len(counts)), share)

    def moved(dim: Dim, stride: int) -> Dim:
        return Dim(dim.size, resized(dim.strides, place, stride))

    time = moved(layout.time, dense[0] if strides[0] else 0)
    lanes = [
        moved(dim, dense[d + 1] if dim.strides[place] else apart[d])
        for d, dim in enumerate(layout.lanes)
    ]
    cores = (*layout.cores[:place], dense[len(dims) :], *layout.cores[place + 1 :])
    adding = WalkLayout(
        Dim(math.prod(counts), (share, 0)), map_layout(shape, (dense, strides), order), ((), ())
    )
    total = launch(_adder(type, output.dtype), adding)
    return WalkLayout(time, tuple(lanes), cores), share * math.prod(counts), total


@functools.cache
def _adder(type: DType, dtype: DType) -> WalkProgram:
    wide = {"float": FLOAT64, "complex": COMPLEX128}.get(type.kind, type)
    total = state(0, wide)
    result = Output(Port(1, None, (0,)), total, dtype)
    adding = Pass((const(0, wide),), (total + argument(0, wide),), (result,))
    return WalkProgram(Walk(1, (Port(2, 0, (1,)),), adding), (Source(Encoding(type)),))


def _with_outputs(program: WalkProgram, outputs: tuple[Output, ...]) -> WalkProgram:
    walk = program.walk
    if walk.back:
        walk = dataclasses.replace(walk, back=walk.back._replace(outputs=outputs))
    else:
        walk = dataclasses.replace(walk, forward=walk.forward._replace(outputs=outputs))
    return program._replace(walk=walk)
