"""`sf.scan` of Dask arrays: checked and traced on stand-ins, with a graph for each walk."""

from __future__ import annotations

from typing import Any

from scanforge._calls.arguments import Placement
from scanforge._calls.loop.arguments import Given
from scanforge._calls.loop.call import OUTSIDE, bind
from scanforge._calls.restrictions import Offsets, on_host
from scanforge._libraries.dask import arrays, walks
from scanforge._libraries.dask.arrays import Lazy, is_lazy
from scanforge._libraries.dask.planning import as_configured, as_graphs, lazy_types
from scanforge._libraries.dask.scans import StandIns


def scan(given: Given) -> tuple[Any, Any]:
    names, given.lazy_types = given.names, lazy_types()
    stand_ins = StandIns({"where", "segments", *(name.partition("[")[0] for name in names)})
    given.values = list(map(stand_ins.swap, map(as_graphs, given.values), names))
    for name in ("where", "segments", "offsets"):
        setattr(given, name, stand_ins.swap(as_graphs(getattr(given, name)), name))
    call = bind(given)
    plan, placement = call.runner.plan, call.runner.placement
    loop = plan.loop

    values = call.runner.operands(given, list(map(_outside, call.step.outside)))
    values = list(map(stand_ins.restore, values))
    offsets = None
    if given.offsets is not None:
        offsets = Offsets(Placement(()), on_host(given.offsets), (loop.length,), 0).array
    elif loop.marks is not None:
        values[loop.marks] = walks.marks(stand_ins.restore(given.segments), loop.reverse, -1)
    inputs = list(zip(values, loop.operands, strict=True))[len(loop.finals) :]
    cuts = {x.chunks[own.time] for x, own in inputs if is_lazy(x) and own.time is not None}
    times = arrays.merged({sizes for sizes in cuts if sum(sizes) == loop.length}, loop.length)

    results: dict[int, Lazy] = {}
    roles = {loop.marks: "marks", loop.firsts: "firsts", loop.lasts: "lasts"}
    values = [roles.get(number) if x is None else x for number, x in enumerate(values)]
    for part in plan.parts:
        read = [values[n] if index is None else values[n][index] for n, index in part.inputs]
        graph = walks.WalkGraph(part.walk, part.extent, read, times, offsets)
        results.update(zip(part.results, graph.results(placement), strict=True))
    for place in range(0 if offsets is None else len(loop.finals)):
        start = stand_ins.restore(given.values[place])
        results[place] = walks.or_initial(placement, results[place], start, offsets, loop.axis)
    return call.result([as_configured(results[place]) for place in sorted(results)])


def _outside(value: Any) -> Any:
    if not isinstance(value, lazy_types()):
        return value
    arrays.model(lazy := as_graphs(value), OUTSIDE)
    return lazy
