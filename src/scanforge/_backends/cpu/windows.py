"""How a kernel reaches a window of rows and lanes in an operand: in place, or through a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import movers, target, tuning
from scanforge._backends.cpu.codegen.interleaved import (
    Interleave,
    load_elements,
    load_repeated,
    store_elements,
)
from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._expr.program import Element, Storage

T = TypeVar("T", int, Word)


class Access(NamedTuple, Generic[T]):
    """An operand's part of a plan. `mover` is 0 if the operand is used in place."""

    row_stride: T
    lane_stride: T
    mover: T
    tile: T
    # From one row to the next, wherever the kernel finds them.
    pitch: T
    # How many adjacent lanes count as one, for the mover and for `lane_stride`.
    bundle: T


def plan_access(
    storage: Storage,
    is_input: bool,
    strides: tuple[int, int],
    shape: tuple[int, int],
    scratch: Scratch,
    gapless: bool = False,
) -> Access[int]:
    """For windows of at most `shape`. If `gapless`, each row must follow the last directly."""
    (row_stride, lane_stride), (rows, lanes), itemsize = strides, shape, storage.itemsize
    if is_direct(itemsize, strides, shape, gapless):
        return Access(row_stride, lane_stride, 0, 0, lanes * itemsize if gapless else row_stride, 1)
    pitch = lanes * itemsize
    if not gapless and pitch % tuning.ALIASING_BYTES == 0:
        pitch += tuning.CACHE_LINE_BYTES
    if gapless and is_input and strides == (itemsize, 0) and rows > 1:
        mover = movers.Mover(itemsize, True, "stretched", lanes)
    else:
        mover = movers.choose(itemsize, is_input, row_stride, lane_stride, rows)
    tile = scratch.reserve(rows * pitch)
    return Access(row_stride, lane_stride, movers.address(mover, target.host()), tile, pitch, 1)


def plan_repetition(row_stride: int) -> Access[int]:
    return Access(row_stride, 0, 0, 0, row_stride, 1)


def is_direct(
    itemsize: int, strides: tuple[int, int], shape: tuple[int, int], gapless: bool = False
) -> bool:
    (row_stride, lane_stride), (rows, lanes) = strides, shape
    rows_fit = not gapless or rows == 1 or row_stride == lanes * itemsize
    return rows_fit and (lanes == 1 or lane_stride == itemsize)


class Window:
    """The part of one operand that starts at `corner`. If it `repeats`, a row is one element."""

    def __init__(
        self,
        code: VectorFunction,
        storage: Storage,
        access: Access[Word],
        scratch: Word,
        corner: Word,
        repeats: bool = False,
    ):
        self.code = code
        self.storage = storage
        self.access = access
        self.scratch = scratch
        self.corner = corner
        self.repeats = repeats
        self._is_tiled = access.mover.differs(0)
        self._start = self._is_tiled.choose(scratch + access.tile, corner)

    def shifted(self, rows: Integer, lanes: Integer) -> Window:
        corner = self.corner + self.access.row_stride * rows + self.access.lane_stride * lanes
        return Window(self.code, self.storage, self.access, self.scratch, corner, self.repeats)

    def move(self, rows: Integer, lanes: Integer, first_lane: Integer = 0) -> None:
        """Fill an input's tile, or empty an output's."""
        access = self.access
        with self.code.when(self._is_tiled):
            array = self.corner + access.lane_stride * first_lane
            strides = access.row_stride, access.lane_stride
            tile = self.address(0, first_lane)
            bundles = self.code.constant(lanes) // access.bundle
            self.code.call(access.mover, array, *strides, tile, access.pitch, rows, bundles)

    def address(self, row: Integer, lane: Integer) -> Word:
        across = self.code.constant(self.storage.itemsize) * lane
        return self._start + self.access.pitch * row + across

    def load(self, spot: Spot, pattern: Interleave) -> list[Element]:
        code, storage = self.code, self.storage
        if self.repeats:
            return [load_repeated(code, storage, self.address(spot.row, 0))] * pattern.vectors
        return load_elements(code, storage, self.address(spot.row, spot.lane), spot.extent, pattern)


@contextmanager
def opened(
    inputs: Sequence[Window], outputs: Sequence[Window], rows: Integer, lanes: Integer
) -> Iterator[None]:
    for window in inputs:
        window.move(rows, lanes)
    yield
    for window in outputs:
        window.move(rows, lanes)


class Spot(NamedTuple):
    """A stretch of one row, the same in several windows."""

    row: Integer
    lane: Integer
    extent: Extent

    def load(self, windows: Sequence[Window]) -> Sequence[Element]:
        return self.load_interleaved(windows, Interleave())[0]

    def store(self, windows: Sequence[Window], elements: Sequence[Element]) -> None:
        self.store_interleaved(windows, Interleave(), [elements])

    def load_interleaved(
        self, windows: Sequence[Window], pattern: Interleave
    ) -> list[Sequence[Element]]:
        """For each vector of the pattern, an element from each window."""
        loaded = [window.load(self, pattern) for window in windows]
        return [[vectors[i] for vectors in loaded] for i in range(pattern.vectors)]

    def store_interleaved(
        self, windows: Sequence[Window], pattern: Interleave, vectors: Sequence[Sequence[Element]]
    ) -> None:
        for w, elements in zip(windows, zip(*vectors, strict=True), strict=True):
            address = w.address(self.row, self.lane)
            store_elements(w.code, w.storage, address, self.extent, pattern, elements)
