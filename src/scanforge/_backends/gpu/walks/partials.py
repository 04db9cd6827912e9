"""Sums over lanes: a walk writes partial sums to scratch memory, and a second kernel adds them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.base import Run
from scanforge._backends.gpu import render, source
from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.images import PIECE, rounded_up
from scanforge._backends.gpu.runtime import Kernel, Runtime, checked_blocks
from scanforge._backends.gpu.walks.arrays import Grid, arrays_of
from scanforge._dtypes import FLOAT64, DType
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import leaf
from scanforge._expr.walk import WalkProgram
from scanforge._layout import Dim, WalkLayout, ceil_div, resized

_THREADS = 256
_MOST_THREADS = 1024
_ENOUGH_BLOCKS = 512


class Partial(NamedTuple):
    """`copies` arrays, whose sum is the output with this `word`."""

    word: int
    offset: int
    type: DType
    result: DType
    copies: int
    # Fastest first, with the output's strides.
    dims: Sequence[tuple[int, int]]

    @property
    def items(self) -> int:
        return math.prod(size for size, _ in self.dims)

    @property
    def end(self) -> int:
        return self.offset + rounded_up(self.copies * self.items * self.type.itemsize)

    def bind(self, runtime: Runtime) -> Run:
        copies, count = self.copies, self.items
        if _is_deep(copies, count):
            threads, columns, apart = _MOST_THREADS, 1, (1, copies)
        else:
            threads, columns, apart = _THREADS, _THREADS, (count, 1)
        while columns > max(1, threads // copies) and columns * _ENOUGH_BLOCKS > count:
            columns //= 2
        arguments, (sizes, strides) = Arguments(), zip(*self.dims or [(1, 0)], strict=True)
        for number in (copies, count, *apart, *sizes, *strides):
            arguments.int64("", number)
        arguments.int32("columns", columns)
        arguments.int32("rows", threads // columns)
        kernel = _kernel(self.type, self.result, len(sizes))
        blocks = checked_blocks(ceil_div(count, columns))
        return runtime.bind_later(kernel, blocks, threads, threads * PIECE, 2, arguments.packed)


def _is_deep(copies: int, count: int) -> bool:
    """Whether each item's copies lie side by side, and a whole block adds them."""
    return copies >= _MOST_THREADS and count <= _ENOUGH_BLOCKS


def with_sums(runtime: Runtime, walk: Run, partials: Sequence[Partial]) -> Run:
    """It takes the walk's words, and then the address of the partial sums."""
    adders = [(partial, partial.bind(runtime)) for partial in partials if partial.items]

    def run(words: Sequence[int], stream: int) -> None:
        *own, scratch = words
        for partial in partials:
            own[partial.word] = scratch + partial.offset
        walk(own, stream)
        for partial, add in adders:
            add((scratch + partial.offset, words[partial.word]), stream)

    return run


def _summed(program: WalkProgram, layout: WalkLayout) -> dict[int, int]:
    """The word of each output that is summed, by its number."""
    outputs = arrays_of(program, len(layout.lanes) - 1).outputs
    return {
        number: array.number
        for number, array in enumerate(outputs)
        if array.port.entry is None
        if any(dim.size > 1 and not dim.strides[array.number] for dim in layout.lanes)
    }


def unrounded(program: WalkProgram, layout: WalkLayout) -> WalkProgram:
    """The program whose summed outputs have the types that they are computed in."""
    walk, summed = program.walk, _summed(program, layout)
    if not summed:
        return program
    outputs = tuple(
        x._replace(dtype=x.value.type) if n in summed else x for n, x in enumerate(walk.outputs)
    )
    if walk.back:
        return program._replace(
            walk=dataclasses.replace(walk, back=walk.back._replace(outputs=outputs))
        )
    forward = walk.forward._replace(outputs=outputs)
    return program._replace(walk=dataclasses.replace(walk, forward=forward))


def redirected(program: WalkProgram, layout: WalkLayout, lanes: int) -> tuple[Grid, list[Partial]]:
    """A block of this many lanes sums over them what has a time. Else each lane has a copy."""
    dims, cores = [layout.time, *layout.lanes], list(layout.cores)
    partials: list[Partial] = []
    block_strides: list[int | None] = [None] * len(cores)
    for number, word in _summed(program, layout).items():
        output, last = program.walk.outputs[number], len(dims) - 1
        has_time = output.port.time is not None
        in_block = lanes > 1 and has_time and not dims[last].strides[word]
        sizes = [dim.size for dim in dims] + list(output.value.shape)
        sizes[0] = sizes[0] if has_time else 1
        sizes[last] = ceil_div(sizes[last], lanes) if in_block else sizes[last]
        old = [dim.strides[word] for dim in dims] + list(cores[word])
        summed = [dim for dim in range(last, 0, -1) if not old[dim]]
        kept = [dim for dim in reversed(range(len(old))) if dim not in summed]
        # A block writes its sums with the core fastest, and then the time.
        kept.sort(key=lambda dim: (dim <= last, dim > 0) if in_block else abs(old[dim]))
        new, stride = [0] * len(old), output.value.type.itemsize
        copies, count = (math.prod(sizes[dim] for dim in part) for part in (summed, kept))
        for dim in (*summed, *kept) if _is_deep(copies, count) else (*kept, *summed):
            new[dim], stride = stride, stride * sizes[dim]
        if in_block:
            block_strides[word], new[last] = new[last], 0
        dims = [Dim(x.size, resized(x.strides, word, new[k])) for k, x in enumerate(dims)]
        cores[word] = tuple(new[last + 1 :])
        place = word, partials[-1].end if partials else 0, output.value.type, output.dtype
        own = [(sizes[dim], old[dim]) for dim in kept if sizes[dim] != 1]
        partials.append(Partial(*place, copies, own))
    layout = layout._replace(time=dims[0], lanes=tuple(dims[1:]), cores=tuple(cores))
    return Grid(layout, lanes, block_strides), partials


@functools.cache
def _kernel(type: DType, result: DType, rank: int) -> Kernel:
    partial = Encoding(type).storage
    total = partial._replace(type=FLOAT64) if type.is_inexact else partial
    parts = tuple(leaf(f"total.part[{k}]", total.type) for k in range(total.parts))
    rounded = Encoding(result).write(tuple(part.cast(partial.type) for part in parts))
    names = map(render.item_name, (partial, total, Encoding(result).storage))
    members = [
        *source.traits(**dict(zip(("Partial", "Total", "Result"), names, strict=True))),
        render.function("Result rounded(Total total)", rounded),
    ]
    operator = render.struct_of("Op", members)
    return source.assemble(["sums"], {"RANK": rank}, [operator], "add_up<Op>", _MOST_THREADS)
