"""The graph of a scan.

Each block is totalled, the totals are joined in a binary tree, and each block is scanned from the
few spans of that tree that cover the blocks before it. So a block waits for nothing after itself,
and can be let go as soon as the scan has passed it. A chain of carries would do that too, but would
add one rounding for each block. Where results keep their order, each state also follows the one
before it, which rounds nothing.

An operator that is not associative has such a chain. So has a recurrence, whose states are wide
enough for it: a block whose gates grow has no use for a total, and is walked from the state before.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from dask.array import core
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from scanforge._calls.arguments import Placement
from scanforge._calls.split_segments import stretches
from scanforge._engine.arrays import Scalar
from scanforge._engine.blocks import Monoid
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import with_item
from scanforge._libraries.dask import arrays, tasks
from scanforge._libraries.dask.arrays import Chunks, Lazy, is_lazy, key_of
from scanforge._libraries.dask.tasks import BlockTask

Key = tuple[Any, ...]
Index = tuple[int, ...]

# Dask may load the branches of a tree in any order, and hold half a line until the other half
# comes. So the span that ends at every fourth block also waits for the one four blocks back.
_PACE = 4


class Operands(NamedTuple):
    """Dask arrays of the scan's rank, whose chunks line up."""

    inputs: Sequence[Lazy | Scalar]
    starts: Sequence[Lazy | Scalar]
    mask: Lazy | None
    ids: Lazy | None
    offsets: npt.NDArray[np.int64] | None


class ScanGraph:
    def __init__(
        self,
        name: str,
        request: ScanRequest,
        identities: Sequence[Scalar],
        operands: Operands,
        chunks: Chunks,
    ):
        self._request, self._operands, self._chunks = request, operands, chunks
        self._axis = axis = request.axis or 0
        self._identities = tuple(identities)
        inputs, starts, mask, ids, offsets = operands
        every = [*inputs, *starts, mask, ids]
        self._arrays = [x for x in every if not isinstance(x, Scalar)]
        self._name = name
        described = [getattr(x, "name", repr(x)) for x in (*every, *identities)]
        self._token = tokenize(repr(request), described, len(inputs), offsets, chunks)
        self._monoid = Monoid.of(request.operator, not (ids is offsets is None), inputs)
        self._stretches = None
        if offsets is not None:
            self._stretches = stretches(offsets, chunks[axis], request.reverse)
        self._in_scan_order = range(len(chunks[axis]))[:: -1 if request.reverse else 1]

    def results(self, placement: Placement) -> tuple[list[Lazy], list[Lazy]]:
        """The outputs and the finals."""
        request, axis = self._request, self._axis
        layer: dict[Key, Any] = {}
        for line in itertools.product(*(range(len(c)) for c in _without(self._chunks, axis))):
            layer.update(self._line_tasks(line))
        dependencies = list(filter(is_lazy, self._arrays))
        graph = HighLevelGraph.from_collections(self._label(), layer, dependencies)

        sizes = list(self._chunks[axis])
        sizes[self._in_scan_order[0]] += request.include_initial
        chunks = _replaced(self._chunks, axis, sizes)
        if len(request.outputs + request.finals) == 1:
            meta = arrays.meta(placement, len(chunks), request.outputs[0])
            return [core.Array(graph, self._label(), chunks, meta=meta)], []
        outputs = [self._picked(placement, graph, i, chunks) for i in range(len(request.outputs))]
        chunks = _without(self._chunks, axis)
        if self._stretches:
            counts = [part.finished.stop - part.finished.start for part in self._stretches]
            chunks = _replaced(self._chunks, axis, counts)
        places = range(len(outputs), len(outputs) + len(request.finals))
        return outputs, [self._picked(placement, graph, place, chunks) for place in places]

    def _label(self, step: str = "") -> str:
        return f"{self._name}{step}-{self._token}"

    def _line_tasks(self, line: Index) -> Iterator[tuple[Key, Any]]:
        """For the blocks that lie behind each other along the axis."""
        request, axis, ids = self._request, self._axis, self._operands.ids
        is_ordered, start = request.operator.order is not None, (self._label("_start"), *line)
        # The keys of the spans so far, which halve in size, like the bits of a counter.
        spans: list[Key] = []
        earlier_ids = pacer = before = None
        for count, position in enumerate(self._in_scan_order, 1):
            index = with_item(line, axis, position)
            task, after = self._task(index), (self._label("_state"), *index)
            chunks = [None if x is None else key_of(x, index) for x in self._arrays]
            chunks.append(earlier_ids)
            is_last = count == len(self._in_scan_order)
            pin = after if is_ordered and not is_last else None
            yield (self._label(), *index), (task.scan, chunks, before, pin)
            if is_last:
                return
            if before is None and not request.operator.sequential:
                yield start, (task.start, chunks)
            if request.operator.sequential:
                yield after, (task.advance, chunks, before)
            elif request.operator.may_grow:
                yield (summary := (self._label("_summary"), *index)), (task.summary, chunks)
                yield after, (functools.partial(task.carry, self._monoid), summary, before or start)
            else:
                spans.append(total := (self._label("_total"), *index))
                yield total, (task.total, chunks)
                if (merged := (count & -count).bit_length()) > 1:
                    key, sets_pace = (self._label("_span"), *index), count % _PACE == 0
                    join = functools.partial(tasks.join, self._monoid)
                    yield key, (join, spans[-merged:], pacer if sets_pace else None)
                    spans[-merged:], pacer = [key], key if sets_pace else pacer
                state = functools.partial(tasks.state_after, self._monoid)
                neighbour = (before or start) if is_ordered else None
                yield after, (state, [start, *spans], neighbour, total)
            before = after
            if ids is not None and self._chunks[axis][position]:
                earlier_ids = (self._label("_ids"), *key_of(ids, index)[1:])
                last_ids = functools.partial(tasks.last_ids, axis, request.reverse)
                yield earlier_ids, (last_ids, key_of(ids, index))

    def _task(self, index: Index) -> BlockTask:
        request, position = self._request, index[self._axis]
        has_finals = self._stretches or position == self._in_scan_order[-1]
        request = request._replace(
            shape=tuple(sizes[i] for sizes, i in zip(self._chunks, index, strict=True)),
            include_initial=request.include_initial and position == self._in_scan_order[0],
            finals=request.finals if has_finals else (),
        )
        inputs, starts = (
            tuple(x if isinstance(x, Scalar) else None for x in group)
            for group in (self._operands.inputs, self._operands.starts)
        )
        shapes = tuple(() if x is None else arrays.chunk_shape(x, index) for x in self._arrays)
        stretch = self._stretches[position] if self._stretches else None
        is_bare = len(self._request.outputs + self._request.finals) == 1
        return BlockTask(request, shapes, inputs, starts, self._identities, stretch, is_bare)

    def _picked(
        self, placement: Placement, graph: HighLevelGraph, place: int, chunks: Chunks
    ) -> Lazy:
        """One of the several results that each block's scan has."""

        def block(index: Index) -> Index:
            has_axis = len(index) == len(self._chunks)
            return index if has_axis else with_item(index, self._axis, self._in_scan_order[-1])

        types = self._request.outputs + self._request.finals
        meta = arrays.meta(placement, len(chunks), types[place])
        return arrays.picked(graph, self._label(), place, chunks, meta, block)


def _without(chunks: Chunks, axis: int) -> Chunks:
    return chunks[:axis] + chunks[axis + 1 :]


def _replaced(chunks: Chunks, axis: int, sizes: Sequence[int]) -> Chunks:
    return (*chunks[:axis], tuple(sizes), *chunks[axis + 1 :])
