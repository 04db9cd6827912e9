"""`associative_scan` of Dask arrays with core dimensions or arrays from outside: one walk."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from dask.array import core

from scanforge._calls.call import Call
from scanforge._derivatives.combine import Operands
from scanforge._dtypes import at_least_float32
from scanforge._engine.arrays import Scalar
from scanforge._engine.scalars import numpy_dtype
from scanforge._engine.walk import Extent
from scanforge._expr.walk import Port, Walk
from scanforge._layout import padded, with_item, without_item
from scanforge._libraries.dask import arrays, walks
from scanforge._libraries.dask.arrays import Lazy, is_lazy
from scanforge._operators.combine_walks import MARKS, Stage, stages


def scan(call: Call, restore: Callable[[Any], Any], mask: Any, ids: Any) -> Any:
    """`restore` gives the Dask array for a stand-in. The limits have the scan's rank."""
    request, placement = call.flattened, call.placement
    shape, axis, cores = request.shape, request.axis or 0, request.operator.cores
    inputs, starts = (list(map(restore, group)) for group in (call.inputs, call.starts))
    for place, dtype in enumerate(request.outputs):
        if at_least_float32(dtype) is not dtype:
            inputs[place] = inputs[place].astype(numpy_dtype(dtype))
    offsets, marks = call.offsets.array if call.offsets else None, None
    if offsets is not None:
        marks = np.broadcast_to(0, shape)  # each chunk makes its own
    elif ids is not None:
        marks = walks.marks(ids, request.reverse, axis)
        for place, x in enumerate(starts):
            if type(x) is not Scalar:
                line = padded(x.shape, len(shape + cores[place]) - 1)
                starts[place] = x.reshape(with_item(line, axis, 1))
    operands = Operands(request, (*inputs, *(starts or [None]), mask, marks))
    (stage,) = stages(operands.form())
    walk, values = stage.walk, [operands.given[key] for key in stage.reads]
    if offsets is not None:
        values[stage.reads.index(MARKS)] = "marks"
        walk, values = _by_segment(stage), [*values, "firsts", "lasts"]

    timed = zip(values, walk.inputs, strict=True)
    cuts = {x.chunks[p.time] for x, p in timed if is_lazy(x) and p.time is not None and not p.entry}
    times = arrays.merged(cuts, shape[axis])
    extent = Extent(
        shape[axis], without_item(shape, axis), 0 if offsets is None else len(offsets) - 1
    )
    graph = walks.WalkGraph(walk, extent, values, times, offsets)
    made = dict(zip(stage.writes, graph.results(placement), strict=True))

    def value(number: int) -> Lazy:
        if not request.include_initial:
            return made["y", number]
        pieces = [made["y", number], made["last", number][(*[slice(None)] * axis, None)]]
        return core.concatenate(pieces[::-1] if request.reverse else pieces, axis)

    def final(number: int) -> Lazy:
        if offsets is None:
            return made["final", number]
        like = arrays.meta(placement, 0, request.finals[number])
        start = placement.adapter.ops.array((starts or call.identities)[number], like)
        start = start.astype(like.dtype)
        return walks.or_initial(placement, made["final", number], start, offsets, axis)

    values = list(map(value, range(len(request.outputs))))
    return call.result(values, list(map(final, range(len(request.finals)))))


def _by_segment(stage: Stage) -> Walk:
    """Its initial and final values have an entry for each segment, not for each position."""
    walk, firsts = stage.walk, len(stage.reads)
    line = Port(1, 0, (None,) * walk.lanes)

    def read(role: str, port: Port) -> Port:
        is_per_segment = role == "initial" and port.time is not None
        return line if role == "marks" else port._replace(entry=firsts) if is_per_segment else port

    inputs = (read(role, port) for (role, _), port in zip(stage.reads, walk.inputs, strict=True))
    outputs = tuple(
        x._replace(port=x.port._replace(entry=firsts + 1)) if role == "final" else x
        for (role, _), x in zip(stage.writes, walk.outputs, strict=True)
    )
    return replace(
        walk, inputs=(*inputs, line, line), forward=walk.forward._replace(outputs=outputs)
    )
