"""Segments that may begin in one block of a line and end in another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from scanforge._calls.arguments import Placement
from scanforge._calls.restrictions import Offsets
from scanforge._derivatives.rule import Arrays
from scanforge._dtypes import UINT8
from scanforge._engine import elementwise, marks
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape, padded
from scanforge._operators.marks import HIGHEST, LOWEST

_EVERY_BIT = 0xFF


def along(axis: int, index: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, index)


def edge(axis: int, highest: bool) -> tuple[slice, ...]:
    """Indexes one end of a block, and keeps the axis."""
    return along(axis, slice(-1, None) if highest else slice(1))


def aligned(limit: Any, rank: int, axis: int) -> Any:
    """A checked `where` or `segments`, with the rank of the scan."""
    if limit.ndim > 1:
        return limit
    line = limit if limit.ndim else limit[None]
    return line[(*[None] * axis, slice(None), *[None] * (rank - axis - 1))]


def open_marks(placement: Placement, ids: Array, axis: int) -> Array:
    """The marks of a block whose first and last segments both go on in its neighbours."""
    library, spec = placement.adapter, placement.adapter.describe(ids, "segments")
    if spec.shape[axis] < 2 or not spec.size:
        return elementwise.full(spec.shape, Scalar(UINT8, (0,)), library, spec.device)[0]
    found = marks.from_ids(ids, spec, axis)
    for highest in (False, True):
        _open(found, axis, highest)
    return found


def close(found: Array, axis: int, highest: bool, ends_here: Array | bool) -> None:
    """Marks one end of the block as the end of a segment, in the lines where it is one."""
    at = found[edge(axis, highest)]
    at[...] = at | ends_here * (HIGHEST if highest else LOWEST)


def _open(found: Array, axis: int, highest: bool) -> None:
    found[edge(axis, highest)] &= _EVERY_BIT ^ (HIGHEST if highest else LOWEST)


class Stretch(NamedTuple):
    """What one block has of the segments that offsets describe."""

    # The segments that it may touch, and their boundaries within it.
    segments: slice
    offsets: npt.NDArray[np.int64]
    # Those whose final value it gives. Each segment belongs to one block.
    finished: slice
    # Whether a segment goes on beyond its lowest and its highest element.
    is_cut: tuple[bool, bool]

    @property
    def own_finished(self) -> slice:
        """`finished`, counted within `segments`."""
        first = self.segments.start
        return slice(self.finished.start - first, self.finished.stop - first)

    def opened(self, placement: Placement, shape: Shape, axis: int) -> tuple[Offsets, Array]:
        """Its offsets, and marks without the ends of segments that go on."""
        offsets = Offsets(placement, self.offsets, shape, axis)
        found = offsets.marks()
        for highest in (False, True):
            if self.is_cut[highest]:
                _open(found, axis, highest)
        return offsets, found

    def place(
        self,
        placement: Placement,
        request: ScanRequest,
        starts: Arrays,
        identities: Sequence[Scalar],
    ) -> tuple[Array, Arrays, Callable[[Arrays], Arrays]]:
        """The marks, the initial values by position, and what picks out the final values."""
        shape, axis, reverse = request.shape, request.axis or 0, request.reverse
        offsets, found = self.opened(placement, shape, axis)
        starts = [self._own(placement, start, len(shape), axis) for start in starts]
        ends = zip(starts or identities, request.finals, strict=False)
        collectors = [offsets.collector(start, dtype, reverse) for start, dtype in ends]
        finished = along(axis, self.own_finished)

        def collect(finals: Arrays) -> Arrays:
            return [one(final)[finished] for one, final in zip(collectors, finals, strict=True)]

        return found, [offsets.spread(start, reverse) for start in starts], collect

    def _own(self, placement: Placement, start: Any, rank: int, axis: int) -> Any:
        if isinstance(start, Scalar):
            return start
        start = placement.adapter.ops.reshape(start, padded(tuple(start.shape), rank))
        return start if start.shape[axis] == 1 else start[along(axis, self.segments)]


def stretches(offsets: npt.NDArray[np.int64], sizes: Sequence[int], reverse: bool) -> list[Stretch]:
    """One for each block of a line, from the lowest up."""
    count, bounds = len(offsets) - 1, np.cumsum([0, *sizes])
    # A segment belongs to the block that holds its last element in scan order.
    if reverse:
        firsts = np.searchsorted(offsets[:-1], bounds, "left").tolist()
    else:
        firsts = np.searchsorted(offsets[1:], bounds, "right").tolist()
    firsts[0], firsts[-1] = 0, count
    is_cut = (offsets[np.searchsorted(offsets, bounds)] != bounds).tolist()
    found = []
    for i, size in enumerate(sizes):
        first, stop = firsts[i : i + 2]
        low, high = (max(first - 1, 0), stop) if reverse else (first, min(stop + 1, count))
        own = np.clip(offsets[low : high + 1] - bounds[i], 0, size)
        found.append(Stretch(slice(low, high), own, slice(first, stop), (is_cut[i], is_cut[i + 1])))
    return found
