"""The graph of a walk: its lanes in parallel, and chunk after chunk along the time."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
from dask.array import core
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from scanforge._calls.arguments import Placement
from scanforge._calls.loop.arguments import NUMBERS
from scanforge._calls.split_segments import Stretch, aligned, along, edge, stretches
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.walk import WalkRule
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.scalars import converted
from scanforge._engine.walk import Extent
from scanforge._expr.graph import Value, ordered
from scanforge._expr.walk import Output, Pass, Port, Walk, argument, state
from scanforge._layout import Shape
from scanforge._libraries.dask import arrays, tasks
from scanforge._libraries.dask.arrays import Chunks, Lazy, is_lazy
from scanforge._operators.marks import HIGHEST, LOWEST

Index = tuple[int, ...]


def marks(ids: Any, reverse: bool, axis: int) -> Lazy:
    """Only of the end at which a walk in that direction enters a segment."""
    ids = ids if is_lazy(ids) else core.from_array(ids, -1, asarray=False)
    axis %= ids.ndim
    rest = ids[along(axis, slice(1, None) if reverse else slice(-1))]
    parts = [~ids[edge(axis, reverse)], rest]
    begins = ids != core.concatenate(parts[::-1] if reverse else parts, axis).rechunk(ids.chunks)
    return begins.astype(np.uint8) * np.uint8(HIGHEST if reverse else LOWEST)


def or_initial(placement: Placement, final: Lazy, start: Any, offsets: Any, axis: int) -> Lazy:
    """The final values, with `start` for the empty segments."""
    adapter, device, is_filled = placement.adapter, placement.device, np.diff(offsets) > 0
    if is_filled.all():
        return final
    if isinstance(start, NUMBERS):
        start = adapter.from_host(converted(np.array(start), final.dtype), device, exact=True)
    line = aligned(is_filled, final.ndim, axis % final.ndim)
    line = arrays.chunked(adapter.from_host(line, device, exact=True), final.chunks)
    return core.elemwise(np.where, line, final, arrays.chunked(start, final.chunks))


class WalkGraph:
    def __init__(
        self,
        walk: Walk,
        extent: Extent,
        inputs: Sequence[Any],
        times: tuple[int, ...],
        offsets: npt.NDArray[np.int64] | None,
    ):
        """`times` are the chunks' lengths.

        An input that follows from offsets is its name: "marks", "firsts" or "lasts".
        """
        self._walk = walk
        self._times = times
        self._stretches = None if offsets is None else stretches(offsets, times, walk.reverse)
        self._given = tuple(x if isinstance(x, Scalar | str) else None for x in inputs)
        placed = [(inputs[i], walk.inputs[i]) for i, own in enumerate(self._given) if own is None]
        lazy = [(x.chunks, port.lanes) for x, port in placed if is_lazy(x)]
        self._lanes = tuple(
            arrays.merged({chunks[d] for chunks, own in lazy if (d := own[lane]) is not None}, size)
            for lane, size in enumerate(extent.lanes)
        )
        self._arrays = [(arrays.chunked(x, self._chunks(p, x.shape)), p) for x, p in placed]
        described = [x.name for x, _ in self._arrays], repr(self._given)
        self._name = f"scan-{tokenize(repr(walk), described, times, self._lanes, offsets)}"
        self._extent = extent

    def results(self, placement: Placement) -> Iterator[Lazy]:
        lines = itertools.product(*(range(len(sizes)) for sizes in self._lanes))
        variants = [_carrying(self._walk, is_first) for is_first in (True, False)]
        walks = [(tuple(ordered(walk.values())), walk) for walk in variants]
        layer = dict(task for line in lines for task in self._line_tasks(line, walks))
        graph = HighLevelGraph.from_collections(self._name, layer, [x for x, _ in self._arrays])
        for place, output in enumerate(self._walk.outputs):
            yield self._result(placement, graph, place, output)

    def _chunks(self, port: Port, shape: Shape) -> Chunks:
        cut = dict(zip(port.lanes, self._lanes, strict=True))
        if port.entry is None:
            cut[port.time] = self._times
        return tuple(cut.get(dim, (size,)) for dim, size in enumerate(shape))

    def _in_order(self) -> range:
        return range(len(self._times))[:: -1 if self._walk.reverse else 1]

    def _line_tasks(
        self, line: Index, walks: Sequence[tuple[tuple[Value, ...], Walk]]
    ) -> Iterator[tuple[Any, Any]]:
        lanes, before = tuple(map(operator.getitem, self._lanes, line)), None
        for position in self._in_order():
            indices = [_index(port, position, line) for _, port in self._arrays]
            own = [(x, index) for (x, _), index in zip(self._arrays, indices, strict=True)]
            task = _Task(
                *walks[before is not None],
                Extent(self._times[position], lanes),
                self._given,
                tuple(itertools.starmap(arrays.chunk_shape, own)),
                self._stretches[position] if self._stretches else None,
            )
            key = self._name, position, *line
            yield key, (task, list(itertools.starmap(arrays.key_of, own)), before)
            # The next chunk waits for the state alone, so that the outputs can be let go.
            before = f"state_of_{self._name}", position, *line
            yield before, (operator.itemgetter(slice(len(self._walk.outputs), None)), key)

    def _result(self, placement: Placement, graph: Any, place: int, output: Output) -> Lazy:
        port = output.port
        chunks = list(self._chunks(port, self._extent.shape(port, output.value.shape)))
        if self._stretches and port.entry is not None and port.time is not None:
            chunks[port.time] = tuple(x.finished.stop - x.finished.start for x in self._stretches)

        def task(index: Index) -> Index:
            position = self._in_order()[-1] if port.time is None else index[port.time]
            return position, *(index[dim] for dim in port.lanes if dim is not None)

        meta = arrays.meta(placement, port.rank, output.dtype)
        return arrays.picked(graph, self._name, place, tuple(chunks), meta, task)


def _index(port: Port, position: int, line: Index) -> Index:
    places = {port.time: position, **dict(zip(port.lanes, line, strict=True))}
    return tuple(places.get(dim, 0) for dim in range(port.rank))


def _carrying(walk: Walk, is_first: bool) -> Walk:
    """It also writes its whole state, unrounded. Unless it is the first, it starts from such."""
    starts, nexts, outputs = walk.forward
    lanes = tuple(range(walk.lanes))
    ranks = [walk.lanes + len(start.shape) for start in starts]
    ports = [Port(rank, None, lanes, tuple(range(walk.lanes, rank))) for rank in ranks]
    outputs += tuple(
        Output(port, state(number, start.type, start.shape), start.type)
        for number, (port, start) in enumerate(zip(ports, starts, strict=True))
    )
    if is_first:
        return replace(walk, forward=Pass(starts, nexts, outputs))
    starts = tuple(argument(n, x.type, x.shape) for n, x in enumerate(starts, len(walk.inputs)))
    return replace(walk, inputs=(*walk.inputs, *ports), forward=Pass(starts, nexts, outputs))


@dataclass(frozen=True, repr=False)
class _Task:
    """One chunk of a walk, without its arrays. It is pickled, and runs on a worker."""

    # Each after its arguments, so that pickle need not recurse through a deep graph.
    nodes: tuple[Value, ...]
    walk: Walk
    extent: Extent
    # For each input: a Scalar, the name of what follows from offsets, or None for a chunk.
    given: tuple[Scalar | str | None, ...]
    # What Dask declares for each chunk.
    shapes: tuple[Shape, ...]
    stretch: Stretch | None

    def __call__(self, chunks: Arrays, before: Arrays | None) -> Arrays:
        placement = Placement(("a chunk", chunk) for chunk in chunks)
        chunks = [tasks.dense(placement, chunk) for chunk in chunks]
        tasks.check_shapes(chunks, self.shapes)
        walk, extent, stretch, rest = self.walk, self.extent, self.stretch, iter(chunks)
        inputs = [next(rest) if x is None else x for x in self.given]
        if stretch:
            extent = extent._replace(entries=len(stretch.offsets) - 1)
            inputs = self._with_segments(placement, stretch, inputs)
        results = WalkRule(walk, extent).run(placement.adapter, [*inputs, *(before or ())])
        return tuple(
            x[along(port.time or 0, stretch.own_finished)]
            if stretch and port.entry is not None
            else x
            for x, (port, _, _) in zip(results, walk.outputs, strict=True)
        )

    def _with_segments(self, placement: Placement, stretch: Stretch, inputs: Arrays) -> list[Array]:
        offsets, marks = stretch.opened(placement, (self.extent.length,), 0)

        def own(x: Any, port: Port) -> Any:
            if isinstance(x, str):
                return (
                    marks if x == "marks" else offsets.numbers((x == "lasts") != self.walk.reverse)
                )
            return x if port.entry is None else x[along(port.time or 0, stretch.segments)]

        return list(map(own, inputs, self.walk.inputs))
