"""`sf.scan` of Dask arrays: checked and traced on stand-ins, with a graph for each walk."""

from __future__ import annotations

from typing import Any

import numpy as np
from dask.array import core

from scanforge._calls.arguments import Placement
from scanforge._calls.loop.arguments import NUMBERS, Given
from scanforge._calls.loop.call import OUTSIDE, Call, bind
from scanforge._calls.restrictions import Offsets, on_host
from scanforge._calls.split_segments import aligned
from scanforge._engine.scalars import converted
from scanforge._libraries.dask import arrays
from scanforge._libraries.dask.arrays import Lazy, is_lazy
from scanforge._libraries.dask.planning import as_configured, as_graphs, lazy_types
from scanforge._libraries.dask.scans import StandIns
from scanforge._libraries.dask.walks import WalkGraph
from scanforge._operators.marks import HIGHEST, LOWEST


def scan(given: Given) -> tuple[Any, Any]:
    names, given.lazy_types = given.names, lazy_types()
    stand_ins = StandIns({"where", "segments", *(name.partition("[")[0] for name in names)})
    given.values = list(map(stand_ins.swap, map(as_graphs, given.values), names))
    for name in ("where", "segments", "offsets"):
        setattr(given, name, stand_ins.swap(as_graphs(getattr(given, name)), name))
    call = bind(given)
    loop = call.plan.loop

    values = call.plan.operands(given, call.placement, list(map(_outside, call.step.outside)))
    values = list(map(stand_ins.restore, values))
    offsets = None
    if given.offsets is not None:
        offsets = Offsets(Placement(()), on_host(given.offsets), (loop.length,), 0).array
    elif loop.marks is not None:
        values[loop.marks] = _marks(stand_ins.restore(given.segments), loop.reverse)
    inputs = list(zip(values, loop.operands, strict=True))[len(loop.finals) :]
    cuts = {x.chunks[own.time] for x, own in inputs if is_lazy(x) and own.time is not None}
    times = arrays.merged({sizes for sizes in cuts if sum(sizes) == loop.length}, loop.length)

    results: dict[int, Lazy] = {}
    for part in call.plan.parts:
        graph = WalkGraph(loop, part, values, times, offsets)
        results.update(zip(part.results, graph.results(call.placement), strict=True))
    if offsets is not None and not np.diff(offsets).all():
        for place in range(len(loop.finals)):
            start = stand_ins.restore(given.values[place])
            results[place] = _or_initial(call, results[place], start, np.diff(offsets) > 0)
    return call.result([as_configured(results[place]) for place in sorted(results)])


def _outside(value: Any) -> Any:
    if not isinstance(value, lazy_types()):
        return value
    arrays.model(lazy := as_graphs(value), OUTSIDE)
    return lazy


def _marks(ids: Any, reverse: bool) -> Lazy:
    """Only of the end at which a walk in that direction enters a segment."""
    ids = ids if is_lazy(ids) else core.from_array(ids, -1, asarray=False)
    parts = (ids[..., 1:], ids[..., -1:]) if reverse else (ids[..., :1], ids[..., :-1])
    begins = ids != core.concatenate(parts, -1).rechunk(ids.chunks)
    return begins.astype(np.uint8) * np.uint8(HIGHEST if reverse else LOWEST)


def _or_initial(call: Call, final: Lazy, start: Any, is_filled: Any) -> Lazy:
    adapter, device, loop = call.placement.adapter, call.placement.device, call.plan.loop
    if isinstance(start, NUMBERS):
        start = adapter.from_host(converted(np.array(start), final.dtype), device, exact=True)
    line = aligned(is_filled, final.ndim, loop.axis % final.ndim)
    line = arrays.chunked(adapter.from_host(line, device, exact=True), final.chunks)
    return core.elemwise(np.where, line, final, arrays.chunked(start, final.chunks))
