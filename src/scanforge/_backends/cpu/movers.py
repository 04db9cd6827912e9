"""Copies between a strided window of an array and a dense tile.

Kernels compute only on elements that lie side by side. Any other operand passes through a tile
that stays in the cache, so a new layout needs no new kernel, only one of these small functions:
`move(array, row_stride, lane_stride, tile, tile_row_stride, rows, lanes)`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Word
from scanforge._backends.cpu.codegen.vectors import pick
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.target import PIECE_BYTES, Target

Pattern = Literal[
    "scattered", "forward", "backward", "repeated", "transposed", "interleaved", "stretched"
]

_MOST_INTERLEAVED_ROWS = 7


class Mover(NamedTuple):
    itemsize: int
    to_tile: bool
    pattern: Pattern
    # The rows that are interleaved, or the lanes that an element is stretched over.
    ways: int = 0


def choose(itemsize: int, to_tile: bool, row_stride: int, lane_stride: int, rows: int) -> Mover:
    """The fastest mover for windows with these strides and at most `rows` rows."""
    if PIECE_BYTES % itemsize:
        return Mover(itemsize, to_tile, "scattered")
    along_lanes: dict[int, Pattern] = {itemsize: "forward", -itemsize: "backward"}
    if lane_stride in along_lanes:
        return Mover(itemsize, to_tile, along_lanes[lane_stride])
    if lane_stride == 0 and to_tile:
        return Mover(itemsize, to_tile, "repeated")
    if abs(row_stride) != itemsize or rows == 1:
        return Mover(itemsize, to_tile, "scattered")
    is_dense = lane_stride == rows * itemsize
    if is_dense and rows <= _MOST_INTERLEAVED_ROWS and rows * itemsize % PIECE_BYTES:
        return Mover(itemsize, to_tile, "interleaved", rows)
    return Mover(itemsize, to_tile, "transposed")


@functools.cache
def address(mover: Mover, target: Target) -> int:
    return compiler.load(build(mover, target))["move"]


def build(mover: Mover, target: Target) -> Module:
    module = Module(target)
    writer = _Writer(Function(module, "move", 7), mover)
    whole, piece = (size // mover.itemsize for size in (target.vector_bytes, PIECE_BYTES))
    # Each attempt returns if the window is large enough for it.
    if mover.pattern in ("transposed", "interleaved"):
        writer.turn_rows_forward()
    if mover.pattern == "interleaved":
        writer.try_interleaved(whole)
    elif mover.pattern == "stretched":
        writer.try_stretched(piece)
    elif mover.pattern != "scattered":
        attempt = writer.try_transposed if mover.pattern == "transposed" else writer.try_rows
        for width in sorted({whole, piece}, reverse=True):
            attempt(width)
    writer.one_by_one()
    return module


class _Writer:
    def __init__(self, code: Function, mover: Mover):
        self.code = code
        self.mover = mover
        self.array, self.row_stride, self.lane_stride = code.arguments[:3]
        self.tile, self.tile_row_stride, self.rows, self.lanes = code.arguments[3:]
        # LLVM has no good vectors of odd or 128-bit lanes, so such an element is several lanes.
        self.parts = mover.itemsize // math.gcd(mover.itemsize, WORD)
        self.lane = f"i{8 * mover.itemsize // self.parts}"

    def turn_rows_forward(self) -> None:
        backward = self.row_stride < 0
        last = backward.choose(self.rows - 1, 0)
        self.array, self.tile = self._in_array(last, 0), self._in_tile(last, 0)
        self.tile_row_stride = backward.choose(-self.tile_row_stride, self.tile_row_stride)
        self.row_stride = self.code.constant(self.mover.itemsize)

    def one_by_one(self) -> None:
        code, few = self.code, 4

        def move(row: Word, lane: Word) -> None:
            source, target = self._directed(self._in_array(row, lane), self._in_tile(row, lane))
            self._store(target, self._load(source, 1), 1)

        with (
            self._attempt(self.lanes >= few),
            code.loop(0, self.rows) as row,
            self._cover(self.lanes, few) as lane,
        ):
            for i in range(few):
                move(row, lane + i)
        with code.loop(0, self.lanes) as lane, code.loop(0, self.rows) as row:
            move(row, lane)

    def try_rows(self, width: int) -> None:
        with (
            self._attempt(self.lanes >= width),
            self.code.loop(0, self.rows) as row,
            self._cover(self.lanes, width) as lane,
        ):
            lowest, count, picks = lane, width, list(range(width))
            if self.mover.pattern == "backward":
                lowest, picks = lane + (width - 1), picks[::-1]
            elif self.mover.pattern == "repeated":
                count, picks = 1, [0] * width
            source, target = self._directed(self._in_array(row, lowest), self._in_tile(row, lane))
            self._store(target, self._pick([self._load(source, count)], count, picks), width)

    def try_interleaved(self, width: int) -> None:
        """A few rows whose elements alternate in one stretch of the array."""
        rows = self.mover.ways
        total = rows * width
        fits = self.rows.equals(rows) & (self.lanes >= width)
        with self._attempt(fits), self._cover(self.lanes, width) as lane:
            stretch = self._in_array(0, lane)
            places = [self._in_tile(row, lane) for row in range(rows)]
            if self.mover.to_tile:
                mixed = self._load(stretch, total)
                for row, place in enumerate(places):
                    self._store(place, self._pick([mixed], total, range(row, total, rows)), width)
            else:
                picks = [row * width + i for i in range(width) for row in range(rows)]
                apart = [self._load(place, width) for place in places]
                self._store(stretch, self._pick(apart, width, picks), total)

    def try_stretched(self, width: int) -> None:
        """Adjacent elements, each of which fills a row of a tile without gaps."""
        lanes = self.mover.ways
        with self._attempt(self.rows >= width), self._cover(self.rows, width) as row:
            picks = [i // lanes for i in range(width * lanes)]
            stretched = self._pick([self._load(self._in_array(row, 0), width)], width, picks)
            self._store(self._in_tile(row, 0), stretched, width * lanes)

    def try_transposed(self, width: int) -> None:
        """Squares of one piece a side, as many at once as a vector has pieces."""
        side = PIECE_BYTES // self.mover.itemsize
        with (
            self._attempt((self.rows >= side) & (self.lanes >= width)),
            self._cover(self.lanes, width) as lane,
            self._cover(self.rows, side) as row,
        ):
            in_tile = [self._in_tile(row + i, lane) for i in range(side)]
            in_array = [
                [self._in_array(row, lane + j) for j in range(i, width, side)] for i in range(side)
            ]
            if self.mover.to_tile:
                pieces = [[self._load(place, side) for place in places] for places in in_array]
                vectors = [self._pick(parts, side, range(width)) for parts in pieces]
                for place, vector in zip(in_tile, self._transpose(vectors, width), strict=True):
                    self._store(place, vector, width)
            else:
                vectors = self._transpose([self._load(place, width) for place in in_tile], width)
                for places, vector in zip(in_array, vectors, strict=True):
                    for place, start in zip(places, range(0, width, side), strict=True):
                        piece = self._pick([vector], width, range(start, start + side))
                        self._store(place, piece, side)

    def _transpose(self, vectors: list[str], width: int) -> list[str]:
        side = len(vectors)
        half = side // 2
        zipped = [i // side * side + i % side // 2 + i % 2 * width for i in range(width)]
        for _ in range(side.bit_length() - 1):
            vectors = [
                self._pick([a, b], width, [i + offset for i in zipped])
                for a, b in zip(vectors[:half], vectors[half:], strict=True)
                for offset in (0, half)
            ]
        return vectors

    @contextmanager
    def _attempt(self, fits: Word) -> Iterator[None]:
        with self.code.when(fits):
            yield
            self.code.leave()

    @contextmanager
    def _cover(self, size: Word, step: int) -> Iterator[Word]:
        """The last step overlaps the one before it: copying twice is harmless and needs no mask."""
        with self.code.loop(0, size, step) as start:
            yield start.at_most(size - step)

    def _directed(self, in_array: Word, in_tile: Word) -> tuple[Word, Word]:
        return (in_array, in_tile) if self.mover.to_tile else (in_tile, in_array)

    def _in_array(self, row: Word | int, lane: Word | int) -> Word:
        return self.array + self.row_stride * row + self.lane_stride * lane

    def _in_tile(self, row: Word | int, lane: Word | int) -> Word:
        across = self.code.constant(self.mover.itemsize) * lane
        return self.tile + self.tile_row_stride * row + across

    def _type(self, count: int) -> str:
        return f"<{count * self.parts} x {self.lane}>"

    def _load(self, place: Word, count: int) -> str:
        return self.code.read_memory(self._type(count), place)

    def _store(self, place: Word, vector: str, count: int) -> None:
        self.code.write_memory(self._type(count), place, vector)

    def _pick(self, vectors: Sequence[str], count: int, picks: Sequence[int]) -> str:
        lanes = [element * self.parts + part for element in picks for part in range(self.parts)]
        return pick(self.code, self.lane, vectors, count * self.parts, lanes)
