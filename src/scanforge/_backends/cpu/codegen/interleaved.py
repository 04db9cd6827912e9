"""Loads and stores interleaved elements, which belong to several vectors in turn.

That is a transposition, for which LLVM would choose shuffles across whole registers. Those are
slow without AVX-512, so the loads and stores move 16-byte pieces and the shuffles stay inside them.
Narrow integers travel together in 32-bit words, and come apart by shifts.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.stretches import Extent, Registers, Stretch, padded
from scanforge._backends.cpu.codegen.vectors import VectorFunction, lane_type, pick, splat
from scanforge._backends.cpu.target import PIECE_BYTES
from scanforge._dtypes import UINT32
from scanforge._expr.graph import Value, leaf
from scanforge._expr.program import Element, Storage


class Interleave(NamedTuple):
    """Each of `vectors` vectors gets `run` adjacent elements at its turn."""

    vectors: int = 1
    run: int = 1


def load_elements(
    code: VectorFunction, storage: Storage, address: Word, extent: Extent, pattern: Interleave
) -> list[Element]:
    shuffler = _shuffler(code, storage, extent.size, pattern)
    numbers = shuffler.separate(Stretch(code, storage, address, extent).load(shuffler.registers))
    return [tuple(numbers[i : i + storage.parts]) for i in range(0, len(numbers), storage.parts)]


def load_repeated(code: VectorFunction, storage: Storage, address: Word) -> Element:
    """One element, in every lane."""
    type, lane = storage.type, lane_type(storage.type)
    parts = (code.read_memory(lane, address + i * type.itemsize) for i in range(storage.parts))
    return tuple(leaf(splat(code, lane, part, code.width), type) for part in parts)


def store_elements(
    code: VectorFunction,
    storage: Storage,
    address: Word,
    extent: Extent,
    pattern: Interleave,
    elements: Sequence[Element],
) -> None:
    shuffler = _shuffler(code, storage, extent.size, pattern)
    values = shuffler.join([part for element in elements for part in element])
    Stretch(code, storage, address, extent).store(shuffler.registers, values)


def _shuffler(
    code: VectorFunction, storage: Storage, size: int, pattern: Interleave
) -> _Picker | _Transposer | _Unzipper:
    columns, itemsize = pattern.vectors * storage.parts, storage.type.itemsize
    in_words = itemsize < 4 <= min(columns * itemsize, code.target.vector_bytes // code.width)
    in_pieces = itemsize >= 4 and columns > 1 and not code.target.has_masks
    fills_pieces = code.width * max(itemsize, 4) >= PIECE_BYTES
    if pattern.run == 1 and fills_pieces and (in_words or in_pieces):
        return _Transposer(code, storage, columns)
    is_whole = (
        pattern.run == 1 and size == pattern.vectors * code.width and columns == padded(columns)
    )
    vector_bytes = code.width * itemsize
    spans_registers = vector_bytes <= code.target.vector_bytes < vector_bytes * columns
    if code.target.has_masks and is_whole and itemsize >= 4 and spans_registers:
        return _Unzipper(code, storage, columns)
    return _Picker(code, storage, size, pattern)


class _Picker:
    """Any pattern, with shuffles of LLVM's choice. Lanes that get nothing repeat the first."""

    def __init__(self, code: VectorFunction, storage: Storage, size: int, pattern: Interleave):
        self._code = code
        self._type = storage.type
        self._size = padded(size * storage.parts)
        self.registers: Registers = [[range(size * storage.parts)]]
        vectors, run = pattern
        self._places = [
            [i * storage.parts + part for i in range(size) if i // run % vectors == turn]
            for turn, part in itertools.product(range(vectors), range(storage.parts))
        ]

    def separate(self, loaded: Sequence[str]) -> list[Value]:
        code, lane = self._code, lane_type(self._type)
        filled = (places + places[:1] * (code.width - len(places)) for places in self._places)
        return [leaf(pick(code, lane, loaded, self._size, picks), self._type) for picks in filled]

    def join(self, numbers: Sequence[Value]) -> list[str]:
        code = self._code
        picks: list[int | None] = [None] * self._size
        for vector, places in enumerate(self._places):
            for lane, place in enumerate(places):
                picks[place] = vector * code.width + lane
        names = [code.name(number) for number in numbers]
        return [pick(code, lane_type(self._type), names, code.width, picks)]


class _Unzipper:
    """For AVX-512: rounds that part even from odd numbers, in whole registers.

    Each round takes one instruction for a register. LLVM's own choice takes up to four times more.
    """

    def __init__(self, code: VectorFunction, storage: Storage, columns: int):
        self._code = code
        self._type = storage.type
        self._lanes = lanes = code.target.vector_bytes // storage.type.itemsize
        self.registers: Registers = [
            [range(start, start + lanes)] for start in range(0, code.width * columns, lanes)
        ]
        self._rounds = len(self.registers).bit_length() - 1
        # Narrow columns share a register. The last round puts them there one after the other.
        sharing = lanes // code.width
        self._order = [i for column in range(sharing) for i in range(column, lanes, sharing)]

    def separate(self, loaded: Sequence[str]) -> list[Value]:
        lanes, width = self._lanes, self._code.width
        for left in reversed(range(self._rounds)):
            pairs = list(zip(loaded[::2], loaded[1::2], strict=True))
            halves = (
                [2 * i + odd for i in (range(lanes) if left else self._order)] for odd in (0, 1)
            )
            loaded = [self._pick(pair, lanes, picks) for picks in halves for pair in pairs]
        columns = (range(start, start + width) for start in range(0, lanes, width))
        return [
            leaf(self._pick([x], lanes, picks), self._type) for picks in columns for x in loaded
        ]

    def join(self, numbers: Sequence[Value]) -> list[str]:
        lanes, count = self._lanes, len(self.registers)
        names = [self._code.name(number) for number in numbers]
        vectors = [
            self._pick(names[i::count], self._code.width, range(lanes)) for i in range(count)
        ]
        for done in range(self._rounds):
            places = range(lanes) if done else [*map(self._order.index, range(lanes))]
            zipped = [place + second for place in places for second in (0, lanes)]
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            halves = zipped[:lanes], zipped[lanes:]
            vectors = [self._pick(pair, lanes, picks) for pair in pairs for picks in halves]
        return vectors

    def _pick(self, vectors: Sequence[str], count: int, picks: Sequence[int]) -> str:
        return pick(self._code, lane_type(self._type), vectors, count, picks)


class _Transposer:
    """A stretch as a matrix, with a row for each lane and a column for each vector."""

    def __init__(self, code: VectorFunction, storage: Storage, columns: int):
        self._code = code
        self._type = storage.type
        self._word = storage.type if storage.type.itemsize >= 4 else UINT32
        self._per_word = self._word.itemsize // self._type.itemsize
        self._narrow = f"<{code.width * self._per_word} x {lane_type(self._type)}>"
        # With AVX-512 any shuffle of two registers is one instruction: a piece is a register.
        self._piece = code.width if code.target.has_masks else PIECE_BYTES // self._word.itemsize
        words = columns // self._per_word
        self._side = min(words, self._piece)
        squares, run = words // self._side, self._piece * self._per_word
        pieces = [range(i, i + run) for i in range(0, code.width * columns, run)]
        self.registers: Registers = [
            pieces[row * squares + square :: words]
            for square, row in itertools.product(range(squares), range(self._side))
        ]

    def separate(self, loaded: Sequence[str]) -> list[Value]:
        code = self._code
        words = [code.assign(f"bitcast {self._narrow} {x} to {self._words}") for x in loaded]
        columns = [column for square in self._squares(words) for column in self._unzip(square)]
        return [number for column in columns for number in self._unpack(column)]

    def join(self, numbers: Sequence[Value]) -> list[str]:
        code, count = self._code, self._per_word
        columns = [self._pack(numbers[i : i + count]) for i in range(0, len(numbers), count)]
        rows = [row for square in self._squares(columns) for row in self._zip(square)]
        return [code.assign(f"bitcast {self._words} {row} to {self._narrow}") for row in rows]

    @property
    def _words(self) -> str:
        return self._code.vector(self._word)

    def _squares(self, vectors: list[str]) -> list[list[str]]:
        return [vectors[i : i + self._side] for i in range(0, len(vectors), self._side)]

    def _unzip(self, vectors: list[str]) -> list[str]:
        for _ in range(self._side.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            halves = (range(odd, 2 * self._piece, 2) for odd in (0, 1))
            vectors = [self._shuffle(pair, picks) for picks in halves for pair in pairs]
        return vectors

    def _zip(self, vectors: list[str]) -> list[str]:
        piece, half = self._piece, self._side // 2
        zipped = [i // 2 + i % 2 * piece for i in range(2 * piece)]
        for _ in range(self._side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self._shuffle(p, h) for p in pairs for h in (zipped[:piece], zipped[piece:])]
        return vectors

    def _shuffle(self, pair: Sequence[str], picks: Sequence[int]) -> str:
        """The same shuffle in every piece."""
        width, piece = self._code.width, self._piece
        lanes = [
            i // piece * width + at + i % piece for at in range(0, width, piece) for i in picks
        ]
        return pick(self._code, lane_type(self._word), pair, width, lanes)

    def _unpack(self, words: str) -> list[Value]:
        if self._per_word == 1:
            return [leaf(words, self._type)]
        code, bits, size = self._code, self._type.bits, self._code.width * self._per_word
        narrow = code.assign(f"bitcast {self._words} {words} to {self._narrow}")
        numbers = []
        for i in range(self._per_word):
            name = pick(code, lane_type(self._type), [narrow], size, range(i, size, self._per_word))
            code.at_top_of_word[name] = code.name(leaf(words, UINT32) >> i * bits << 32 - bits)
            numbers.append(leaf(name, self._type))
        return numbers

    def _pack(self, numbers: Sequence[Value]) -> str:
        code, count, bits = self._code, self._per_word, self._type.bits
        if count == 1:
            return code.name(numbers[0])
        numbers = [code.expand(x) if x.op == "composite" else x for x in numbers]
        if all(number.op == "cast" and number.args[0].type is UINT32 for number in numbers):
            fields = ((x.args[0] & (1 << bits) - 1) << i * bits for i, x in enumerate(numbers))
            return code.name(functools.reduce(operator.or_, fields))
        picks = [i * code.width + lane for lane in range(code.width) for i in range(count)]
        narrow = pick(code, lane_type(self._type), [*map(code.name, numbers)], code.width, picks)
        return code.assign(f"bitcast {self._narrow} {narrow} to {self._words}")
