"""A nest of loops of any depth, whose iterations are numbered so that threads can share them.

Each loop advances every coordinate by a stride. The coordinates are the operands' addresses,
followed by any indices that a kernel wants to know.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from scanforge._backends.cpu.codegen.ir import WORD, Reader, Word
from scanforge._layout import Dim, ceil_div


def describe(dims: Sequence[Dim]) -> list[int]:
    """The words that `walk` reads, for loops given slowest first."""
    loops = [dim for dim in dims if dim.size > 1] or dims[:1]
    return [len(loops), *(word for dim in reversed(loops) for word in (dim.size, *dim.strides))]


def tiled(dim: Dim, step: int, indices: tuple[int, ...]) -> Dim:
    """The loop over every `step`th position. `indices` are the strides of the extra coordinates."""
    return Dim(ceil_div(dim.size, step), tuple(stride * step for stride in dim.strides + indices))


@contextmanager
def walk(
    description: Reader, origin: Sequence[Word], first: Word, stop: Word
) -> Iterator[tuple[Word, list[Word]]]:
    """Loop over a range of iterations, giving each one's number and coordinates."""
    code = first.code
    depth, size, *strides = description.words(2 + len(origin))
    item = code.variable(first)
    with code.repeat_while(lambda: item.get() < stop):
        # Dividing is slow, so it happens only when the innermost loop starts over.
        coordinates = [code.variable(start) for start in origin]
        begin = item.get()
        rest = code.variable(begin // size)
        with code.loop(0, depth - 1) as level:
            outer = Reader(description.address + level * (WORD * (1 + len(origin))))
            outer_size, *outer_strides = outer.words(1 + len(origin))
            index = rest.get() % outer_size
            rest.set(rest.get() // outer_size)
            for coordinate, stride in zip(coordinates, outer_strides, strict=True):
                coordinate.set(coordinate.get() + index * stride)
        zeroth = begin - begin % size
        item.set(stop.at_most(zeroth + size))
        with code.loop(begin, item.get()) as number:
            index = number - zeroth
            yield number, [c.get() + index * s for c, s in zip(coordinates, strides, strict=True)]
