"""Sums an output over a block's lanes: by shuffles in each warp, and then through shared memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from scanforge._backends.gpu import render
from scanforge._backends.gpu.render import Statement
from scanforge._backends.gpu.tiling import WARP
from scanforge._backends.gpu.walks import shuffles
from scanforge._backends.gpu.walks.arrays import Arrays, loaded, split, stored
from scanforge._backends.gpu.walks.tiles import Buffer, Tiles
from scanforge._expr import numbers
from scanforge._expr.encoding import Encoding
from scanforge._expr.numbers import Number
from scanforge._expr.walk import Walk


def over_warp(
    tiles: Tiles,
    buffer: Buffer,
    terms: Sequence[tuple[Number, int]],
    first: str,
    team: int,
    condition: str,
) -> list[Statement]:
    """Each term comes with its distance in entries from the address `first`."""
    size = buffer.type.itemsize
    first += f" + threadIdx.x / WARP * {tiles.steps * buffer.entries * size:d}"
    for bit in shuffles.bits_below(WARP, team):
        pairs = list(zip(terms[::2], terms[1::2], strict=False))
        gaps = {high - low for (_, low), (_, high) in pairs}
        if len(terms) % 2 or len(gaps) > 1:
            terms = [(shuffles.folded(numbers.add, term, [bit]), at) for term, at in terms]
            condition += f" && !(threadIdx.x & {bit:d})"
        else:
            terms = [(shuffles.traded(numbers.add, a, b, bit), at) for (a, at), (b, _) in pairs]
            first += f" + (threadIdx.x & {bit:d} ? {gaps.pop() * size:d} : 0)"
    write = Encoding(buffer.type).write
    return [
        x for term, at in terms for x in stored(write(term), f"{first} + {at * size}", condition)
    ]


def writer(tiles: Tiles, walk: Walk, arrays: Arrays) -> str:
    """The method that adds up the warps' sums, and writes the block's."""
    lines = []
    for buffer in tiles.sums:
        array, encoding = arrays.outputs[buffer.number], Encoding(buffer.type)
        size = buffer.type.itemsize
        starts = range(0, tiles.threads // WARP * tiles.steps, tiles.steps)
        places = (f"{buffer.offset + at * buffer.entries * size} + k * {size}" for at in starts)
        elements = (loaded(encoding.storage, f"shared_at({place})") for place in places)
        total = functools.reduce(numbers.add, (encoding.read(x, buffer.type) for x in elements))
        step, *index = split("k", (tiles.steps, *array.core))
        address = array.address(f"(window.position + {step})", None, index)
        exists = f"{step} >= window.first && {step} < window.end"
        lines += shared_out(tiles, buffer, stored(array.encoding.write(total), address, exists))
    return "\n  ".join(["DEVICE void write_sums(const Window& window) {", *lines]) + "\n}"


def shared_out(tiles: Tiles, buffer: Buffer, statements: Sequence[Statement]) -> list[str]:
    """A loop in which the block's threads take each number `k` of a buffer's tile."""
    count = tiles.steps * buffer.entries
    return [
        "#pragma unroll 4",
        f"for (int turn = 0; turn < {-(-count // tiles.threads):d}; turn++) {{",
        "const u32 k = threadIdx.x % THREADS + turn * THREADS;",
        f"if (k >= {count:d}) break;",
        *render.lines_of(statements),
        "}",
    ]
