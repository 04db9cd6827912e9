"""Copies between an array and a tile of any rank, as loops around a mover."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import movers
from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Reader, Word
from scanforge._backends.cpu.target import Target

T = TypeVar("T", int, Word)


class Loop(NamedTuple, Generic[T]):
    """It runs `fixed + per_step * steps + per_lane * lanes` times. Only one term is not 0."""

    in_array: T
    in_tile: T
    fixed: T
    per_step: T
    per_lane: T


_LOOP_BYTES = WORD * len(Loop._fields)


def record(
    loops: Sequence[Loop[int]], itemsize: int, to_tile: bool, steps: int, lanes: int, host: Target
) -> list[int]:
    """For loops given in the tile's order, and at most so many steps and lanes."""

    def size(loop: Loop[int]) -> int:
        return loop.fixed + loop.per_step * steps + loop.per_lane * lanes

    outer: list[Loop[int]] = []
    for loop in loops:
        if size(loop) == 1:
            continue
        if outer and outer[-1][:2] == (loop.fixed * loop.in_array, loop.fixed * loop.in_tile):
            loop = Loop(loop.in_array, loop.in_tile, *(n * loop.fixed for n in outer.pop()[2:]))
        outer.append(loop)
    once = Loop(0, 0, 1, 0, 0)
    across = outer.pop() if outer and outer[-1].in_tile == itemsize else once
    outer.sort(key=lambda loop: -abs(loop.in_array))
    rows = outer.pop() if outer else once
    mover = movers.choose(itemsize, to_tile, rows.in_array, across.in_array, size(rows))
    return [movers.address(mover, host), len(outer), *itertools.chain(across, rows, *outer[::-1])]


def write(module: Module) -> Function:
    """`transfer(record, array, tile, steps, lanes)`"""
    code = Function(module, "nest", 6)
    depth, given, array, tile, steps, lanes = code.arguments

    def read(number: Word | int) -> tuple[Loop[Word], Word]:
        loop = Reader(given + 2 * WORD + code.constant(number) * _LOOP_BYTES).record(Loop)
        return loop, loop.fixed + loop.per_step * steps + loop.per_lane * lanes

    with code.when(depth.equals(0)):
        (across, length), (rows, count) = read(0), read(1)
        strides = rows.in_array, across.in_array
        code.call(code.load(given), array, *strides, tile, rows.in_tile, count, length)
        code.leave()
    loop, size = read(depth + 1)
    with code.loop(0, size) as index:
        corners = array + index * loop.in_array, tile + index * loop.in_tile
        code.call(code, depth - 1, given, *corners, steps, lanes)

    entry = Function(module, "transfer", 5)
    entry.call(code, entry.load(entry.arguments[0] + WORD), *entry.arguments)
    return entry
