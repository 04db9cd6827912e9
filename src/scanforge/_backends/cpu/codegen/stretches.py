"""Moves a stretch of adjacent elements, of which only some may exist, to and from registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Variable, Word
from scanforge._backends.cpu.codegen.vectors import (
    lane_type,
    literal,
    mangled,
    pick,
    shuffle,
    splat,
)
from scanforge._expr.program import Storage

# For each register, the equally long runs of a stretch's numbers that it holds.
Registers = Sequence[Sequence[range]]


def _filler(storage: Storage) -> int:
    """Bytes of a number that is neither tiny nor above 1, so that products take no rare path."""
    if storage.type.kind == "int":
        return -1
    return {(2, 1): 0x3B, (4, 2): 0x3E}.get((storage.type.itemsize, storage.parts), 0x3F)


class Extent(NamedTuple):
    """The first `present` of `size` elements exist, or the last if `from_end`.

    No other is touched. `present` is positive, and may exceed `size`.
    """

    present: Word
    size: int
    from_end: bool = False
    # If so, `present` is from half of `size` to all of it, and the second half of the stretch
    # stands for the last elements. Some are then there twice, but none is missing: no mask.
    overlaps: bool = False


class Stretch:
    """A register is padded to a power of two: LLVM takes any other apart where branches meet."""

    def __init__(self, code: Function, storage: Storage, address: Word, extent: Extent):
        self._code = code
        self._storage = storage
        self._address = address
        self._extent = extent
        self._lane = lane_type(storage.type)
        self._numbers = extent.size * storage.parts
        self._padded = padded(self._numbers)
        self._suffix = f"{mangled(storage.type, self._padded)}.p0"

    def load(self, registers: Registers) -> list[str]:
        """Elements that do not exist are made of `_filler`."""
        code, length = self._code, self._run_length(registers[0])
        places = [[i for run in runs for i in run] for runs in registers]
        size = padded(len(places[0]))
        variables = [Variable(code, self._type(size)) for _ in registers]

        def whole() -> None:
            for variable, runs in zip(variables, registers, strict=True):
                loaded = [code.read_memory(self._type(length), at) for at in self._starts(runs)]
                picks = _filled(range(len(places[0])), size)
                variable.set(pick(code, self._lane, loaded, length, picks))

        def part() -> None:
            loaded = self._load_part()
            for variable, picks in zip(variables, places, strict=True):
                variable.set(pick(code, self._lane, [loaded], self._padded, _filled(picks, size)))

        self._transfer(whole, part)
        return [variable.read() for variable in variables]

    def store(self, registers: Registers, values: Sequence[str]) -> None:
        code, length = self._code, self._run_length(registers[0])
        size = padded(sum(map(len, registers[0])))

        def whole() -> None:
            for value, runs in zip(values, registers, strict=True):
                for i, address in enumerate(self._starts(runs)):
                    picks = range(i * length, (i + 1) * length)
                    taken = shuffle(code, self._type(size), value, value, picks)
                    code.write_memory(self._type(length), address, taken)

        def part() -> None:
            picks = [0] * self._padded
            for register, runs in enumerate(registers):
                for lane, place in enumerate(i for run in runs for i in run):
                    picks[place] = register * size + lane
            self._store_part(pick(code, self._lane, values, size, picks))

        self._transfer(whole, part)

    def _transfer(self, whole: Callable[[], None], part: Callable[[], None]) -> None:
        if self._extent.overlaps:
            whole()
        elif self._numbers < self._padded and self._code.target.has_masks:
            part()
        else:
            self._code.either(self._extent.present >= self._extent.size, whole, part)

    def _run_length(self, runs: Sequence[range]) -> int:
        return min(len(runs[0]), self._numbers // 2) if self._extent.overlaps else len(runs[0])

    def _starts(self, runs: Sequence[range]) -> Iterator[Word]:
        extent, storage = self._extent, self._storage
        for number in (i for run in runs for i in run[:: self._run_length(runs)]):
            address = self._address + number * storage.type.itemsize
            if extent.overlaps and number >= self._numbers // 2:
                address += (extent.present - extent.size) * storage.itemsize
            yield address

    def _load_part(self) -> str:
        code, type = self._code, self._type(self._padded)
        size = self._padded * self._storage.type.itemsize
        filler = code.assign(f"bitcast <{size} x i8> splat (i8 {_filler(self._storage)}) to {type}")
        if code.target.can_mask_loads(self._storage.type.itemsize):
            arguments = (
                code.pointer(self._address),
                "i32 1",
                self._mask(self._extent.present),
                f"{type} {filler}",
            )
            return code.intrinsic(type, f"masked.load.{self._suffix}", *arguments)
        buffer = self._buffer()
        code.write_memory(type, buffer, filler)
        self._copy_part(buffer, self._address)
        return code.read_memory(type, buffer)

    def _store_part(self, value: str) -> None:
        code, type = self._code, self._type(self._padded)
        if code.target.has_masks:  # AVX2's masked stores take dozens of cycles on AMD
            # If LLVM 22 can tell that there is one lane, it stores it wider than it should be.
            mask = self._mask(code.word(f'call i64 asm "", "=r,0"(i64 {self._extent.present})'))
            arguments = f"{type} {value}", code.pointer(self._address), "i32 1", mask
            code.intrinsic("void", f"masked.store.{self._suffix}", *arguments)
        else:
            buffer = self._buffer()
            code.write_memory(type, buffer, value)
            self._copy_part(self._address, buffer)

    def _buffer(self) -> Word:
        return self._code.stack_memory(self._padded * self._storage.type.itemsize)

    def _copy_part(self, target: Word, source: Word) -> None:
        (count, size, from_end, _), itemsize = self._extent, self._storage.itemsize
        skipped = (count - size) * -itemsize if from_end else 0
        copy = _byte_copier(self._code.module)
        self._code.call(copy, target + skipped, source + skipped, count * itemsize)

    def _mask(self, present: Word) -> str:
        code, size, storage = self._code, self._padded, self._storage
        order = range(self._extent.size)[:: -1 if self._extent.from_end else 1]
        ranks = [rank for rank in order for _ in range(storage.parts)]
        bits = max(storage.type.bits, 8 if size < 256 else 16)
        lane, limit = f"i{bits}", present.at_most(self._extent.size).name
        if bits < 64:
            limit = code.assign(f"trunc i64 {limit} to {lane}")
        padding = [-1] * (size - len(ranks))
        compared = f"{literal(lane, ranks + padding)}, {splat(code, lane, limit, size)}"
        return f"<{size} x i1> " + code.assign(f"icmp ult <{size} x {lane}> {compared}")

    def _type(self, count: int) -> str:
        return f"<{count} x {self._lane}>"


def padded(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _filled(picks: Sequence[int], size: int) -> list[int | None]:
    return [*picks, *[None] * (size - len(picks))]


def _byte_copier(module: Module) -> Function:
    """`copy_bytes(target, source, count)`. LLVM's own stand-in for a mask is a branch a lane."""
    for function in module.functions:
        if function.symbol == "copy_bytes":
            return function
    code = Function(module, "copy_bytes", 3, keeps_registers=True)
    target, source, count = code.arguments

    def move(size: int, offset: Word | int) -> None:
        # No vectors: LLVM would end the function by clearing the caller's upper halves.
        type = f"i{8 * size}"
        code.write_memory(type, target + offset, code.read_memory(type, source + offset))

    for size in WORD, 4, 2, 1:
        with code.when(count >= size):
            if size == WORD:
                with code.loop(0, count - size, size) as offset:
                    move(size, offset)
            else:
                move(size, 0)
            move(size, count - size)
            code.leave()
    return code
