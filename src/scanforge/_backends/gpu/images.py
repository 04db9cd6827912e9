"""Where a tile's operands lie in shared memory, and how they get there. See `tile.cuh`."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.render import item_name, literal
from scanforge._expr.program import Operands, Storage
from scanforge._layout import Dim, ceil_div

STACK, AXIS, LANE = range(3)
PIECE = 16
# Shorter rows would be little but edges.
SHORTEST_ROW = 32
_BANKS = 128
# From this many on, operands that are alike are moved in a loop.
_MANY_ALIKE = 4
# Of padded rows. Each is worth a kernel of its own, whose addresses then cost no arithmetic.
_COMMON_PITCHES = (80, 144, 272)
# One number for each of the stack, the axis and the lanes.
Triple = tuple[int, ...]


def rounded_up(size: int, unit: int = PIECE) -> int:
    return ceil_div(size, unit) * unit


class Known(NamedTuple):
    """What is the same for a whole class of shapes, and so may be a constant of their kernel."""

    extents: tuple[bool, ...] = (False, False, False)
    threads: bool = False
    one_step: bool = False


class Grid(NamedTuple):
    """An array's dimensions, and the tiles that cover the last three."""

    batch: tuple[Dim, ...]
    dims: tuple[Dim, Dim, Dim]
    extents: Triple
    threads: int
    # The order of the tiles, as in `tile.cuh`.
    bundle: int
    turns: int

    @classmethod
    def of(
        cls, batch: tuple[Dim, ...], dims: tuple[Dim, Dim, Dim], extents: Triple, threads: int
    ) -> Grid:
        """With its tiles in the order of memory."""
        grid = cls(batch, dims, extents, threads, 1, 1)
        return grid._replace(bundle=grid.counts[LANE], turns=grid.counts[AXIS])

    @property
    def counts(self) -> Triple:
        return tuple(ceil_div(d.size, e) for d, e in zip(self.dims, self.extents, strict=True))

    @property
    def strips(self) -> int:
        stacks, _, across = self.counts
        return stacks * across * math.prod(dim.size for dim in self.batch)

    @property
    def tickets(self) -> int:
        """The tiles, and the gaps in the last bundle."""
        return self.turns * rounded_up(self.strips, self.bundle)

    def describe(self, arguments: Arguments, known: Known) -> None:
        stacks, steps, across = self.counts
        is_row = known.extents[LANE] and self.extents[LANE] == 1
        for d, dim in enumerate(self.dims):
            arguments.int64(f"grid.size[{d}]", dim.size, d == AXIS and known.extents[AXIS])
        for d, extent in enumerate(self.extents):
            arguments.int32(f"grid.extent[{d}]", extent, known.extents[d])
        arguments.int32("grid.threads", self.threads, known.threads)
        arguments.int32("grid.strips", self.strips)
        arguments.int32("grid.steps", steps, known.one_step)
        arguments.divisor("grid.bundle", self.bundle, known.one_step and is_row and across == 1)
        arguments.divisor("grid.turns", self.turns, known.one_step)
        arguments.divisor("grid.across", across, is_row and across == 1)
        arguments.divisor("grid.stacks", stacks)
        for d, dim in enumerate(reversed(self.batch)):
            arguments.divisor(f"grid.batch[{d}]", dim.size)
        arguments.end_struct()


def split_batch(batch: Sequence[Dim], operands: int) -> tuple[tuple[Dim, ...], Dim]:
    """The longest dimension comes last. Each of the two has at least one of size 1."""
    rest, single = list(batch), Dim(1, (0,) * operands)
    longest = rest.pop(max(range(len(rest)), key=lambda d: (rest[d].size, d))) if rest else single
    return tuple(rest) or (single,), longest


class Access(NamedTuple):
    """What a kernel's code knows of an operand."""

    view: int
    motion: str
    is_reread: bool
    # The input whose image an output takes over.
    holder: int | None
    # How many operands, from this one on, its code moves.
    moves: int = 1

    def declaration(self, operand: int, storage: Storage) -> str:
        holder = "void" if self.holder is None else f"A{self.holder}"
        access = f"{self.view}, {self.motion}, {literal(self.is_reread)}, {holder}, {self.moves}"
        arguments = f"{item_name(storage)}, {operand}, {access}"
        return f"typedef Array<{arguments}> A{operand};"


class _View(NamedTuple):
    # Of the batch, fastest first, and of the tile's dimensions.
    strides: tuple[int, ...]
    layout: _Layout
    storage: Storage


class Images(NamedTuple):
    accesses: tuple[Access, ...]
    views: tuple[_View, ...]
    offsets: tuple[int, ...]
    end: int

    def describe(self, arguments: Arguments, grid: Grid, known: Known) -> None:
        for index, view in enumerate(self.views):
            _describe_view(arguments, f"views[{index}]", view, grid, known)
        for index, offset in enumerate((*self.offsets, 0)):
            arguments.int32(f"images[{index}]", offset)


def argument_fields(accesses: Sequence[Access]) -> str:
    views = max((access.view for access in accesses), default=0) + 1
    return f"View views[{views}]; int images[{len(accesses) + 1}];"


def place_images(
    grid: Grid, operands: Operands, staged: Collection[int], warp: tuple[Triple, ...], start: int
) -> Images:
    """Of the `staged` operands, from byte `start` on. `warp` has a warp's first places."""
    views: dict[_View, int] = {}
    accesses, offsets = [], []
    # The inputs whose images are whole and that no output has taken, with their layouts.
    spare: dict[int, _Layout] = {}
    whole = tuple(d.size == extent for d, extent in zip(grid.dims, grid.extents, strict=True))
    for operand, storage in enumerate(operands.arrays):
        strides = tuple(
            dim.strides[operand] if extent > 1 else 0
            for dim, extent in zip(grid.dims, grid.extents, strict=True)
        )
        shape = _Shape(grid.extents, whole, strides, storage)
        is_input = operand < len(operands.inputs)
        fits = (i for i in spare if operands.arrays[i].itemsize == storage.itemsize)
        holder = None if is_input or operand not in staged else next(fits, None)
        if holder is not None and operands.arrays[holder].type.bits < storage.type.bits:
            holder = None  # it may not be aligned for these wider parts
        offsets.append(start)
        if operand not in staged:
            layout = _Layout((), (0, 0, 0), "SCATTERED")
        elif holder is not None:
            layout = shape.within(spare.pop(holder).pitches)
        else:
            layout = _best_layout(shape, warp)
            # A piece before it, for its skew, and one after, for reads that go beyond a row.
            start += rounded_up(layout.size(storage)) + 2 * PIECE
        if (
            is_input
            and operand in staged
            and all(s or e == 1 for s, e in zip(strides, grid.extents, strict=True))
        ):
            spare[operand] = layout
        dims = (*grid.batch[::-1], *grid.dims)
        view = _View(tuple(d.strides[operand] * (d.size > 1) for d in dims), layout, storage)
        is_reread = operand in staged and any(d.size > 1 and not d.strides[operand] for d in dims)
        number = views.setdefault(view, len(views))
        accesses.append(Access(number, layout.motion, is_reread, holder))
    grouped = _grouped(accesses, staged, len(operands.inputs))
    return Images(tuple(grouped), tuple(views), tuple(offsets), start)


def _grouped(accesses: Sequence[Access], staged: Collection[int], inputs: int) -> Iterator[Access]:
    def likeness(operand: int) -> Hashable:
        view, motion, is_reread, holder, _ = accesses[operand]
        held = None if holder is None else (operand - holder, accesses[holder].view)
        return view, motion, is_reread, held, operand in staged, operand < inputs

    for _, operands in itertools.groupby(range(len(accesses)), likeness):
        first, *others = alike = [accesses[operand] for operand in operands]
        if len(alike) < _MANY_ALIKE:
            yield from alike
        else:
            yield first._replace(moves=len(alike))
            yield from (access._replace(moves=0) for access in others)


class _Loop(NamedTuple):
    """Over one or more of a tile's dimensions, fastest first."""

    dims: tuple[int, ...]
    length: int
    stride: int


class _Layout(NamedTuple):
    # Fastest first.
    loops: tuple[_Loop, ...]
    pitches: Triple
    motion: str

    def size(self, storage: Storage) -> int:
        return storage.itemsize + sum((x.length - 1) * self.pitches[x.dims[0]] for x in self.loops)


class _Shape(NamedTuple):
    """One operand's tile in memory. A dimension is `whole` if no tile is ragged along it."""

    extents: Triple
    whole: tuple[bool, ...]
    strides: Triple
    storage: Storage

    @property
    def moving(self) -> list[int]:
        dims = (d for d in (LANE, AXIS, STACK) if self.strides[d])
        return sorted(dims, key=lambda d: abs(self.strides[d]))

    def within(self, pitches: Triple) -> _Layout:
        """The fewest loops that walk both memory and an image with these pitches."""
        loops: list[_Loop] = []
        for d in self.moving:
            loop = _Loop((d,), self.extents[d], self.strides[d])
            if loops and all(self.whole[inner] for inner in loops[-1].dims):
                dims, length, stride = loops[-1]
                if (loop.stride, pitches[d]) == (length * stride, length * pitches[dims[0]]):
                    loop = _Loop((*dims, d), length * loop.length, loops.pop().stride)
            loops.append(loop)
        size, motion = self.storage.itemsize, "SCATTERED"
        if loops and loops[0].stride == pitches[loops[0].dims[0]] == size:
            if len(loops) == 1:
                motion = "FLAT"
            elif len(loops) == 2 and loops[0].length * size >= SHORTEST_ROW:
                motion = "ROWS"
        return _Layout(tuple(loops), pitches, motion)

    def padded(self, after: int, padding: int) -> _Layout:
        """Dense in the order of memory, but for `padding` bytes after that many dimensions."""
        pitches, pitch = [0, 0, 0], self.storage.itemsize
        for index, d in enumerate(self.moving):
            pitches[d] = pitch = pitch + padding * (index == after)
            pitch *= self.extents[d]
        return self.within(tuple(pitches))

    def layouts(self) -> Iterator[_Layout]:
        """The likelier ones first."""
        dense = self.padded(0, 0)
        if dense.motion != "ROWS":
            yield dense
        pitch = self.storage.itemsize
        for after, (inner, outer) in enumerate(itertools.pairwise(self.moving), 1):
            pitch *= self.extents[inner]
            # Pieces that are aligned in memory must be so in the image too.
            skew = (self.strides[outer] - pitch) % PIECE
            is_ragged = (self.strides[outer] | pitch) % PIECE != 0
            for pieces in range(is_ragged, 5):
                layout = self.padded(after, skew + PIECE * pieces)
                if layout.motion == "ROWS" and layout.loops[1].dims[0] == outer:
                    yield layout
            if dense.motion == "SCATTERED":
                yield self.padded(after, max(self.storage.type.itemsize, 4))


@functools.lru_cache(1024)
def _best_layout(shape: _Shape, warp: tuple[Triple, ...]) -> _Layout:
    storage = shape.storage
    least_size = shape.padded(0, 0).size(storage)

    def cost(layout: _Layout) -> float:
        offsets = (sum(map(int.__mul__, place, layout.pitches)) for place in warp)
        cost = bank_conflicts(tuple(offsets), storage) + 8 * layout.size(storage) / least_size
        if layout.motion == "ROWS":
            cost += 3 if layout.loops[1].stride % PIECE else 0.5
        return cost

    return min(shape.layouts(), key=cost)


@functools.lru_cache(4096)
def bank_conflicts(offsets: tuple[int, ...], storage: Storage) -> float:
    """How many times as long as it might a warp takes to read items at these offsets."""
    unit = max(storage.type.itemsize, 4)
    # Wider accesses are served to a part of the warp at a time.
    words = {offset // unit for offset in offsets[: _BANKS // unit]}
    return max(Counter(word % (_BANKS // unit) for word in words).values()) / storage.parts


def _describe_view(arguments: Arguments, name: str, view: _View, grid: Grid, known: Known) -> None:
    (loops, pitches, motion), size, rank = view.layout, view.storage.itemsize, len(grid.batch)
    for d, dim in enumerate(reversed(grid.batch)):
        arguments.int64(f"{name}.batch[{d}]", view.strides[d], dim.size == 1)
    for d, stride in enumerate(view.strides[rank:]):
        arguments.int64(f"{name}.stride[{d}]", stride, d != STACK and stride in (0, size))
    loops += (_Loop((), 1, 0),) * (3 - len(loops))
    for field, (dims, _, stride) in zip(("outer", "middle", "inner"), reversed(loops), strict=True):
        pitch = pitches[dims[0]] if dims else 0
        arguments.int64(f"{name}.{field}.stride", stride)
        arguments.int32(
            f"{name}.{field}.pitch", pitch, pitch in _COMMON_PITCHES and dims == (AXIS,)
        )
        mask = sum(1 << d for d in dims)
        arguments.int32(f"{name}.{field}.dims", mask, known.extents[STACK])
    for d, pitch in enumerate(pitches):
        is_common = d != STACK and pitch in (0, size, *_COMMON_PITCHES)
        arguments.int32(f"{name}.pitch[{d}]", pitch, is_common or (known.extents[d] and not pitch))
    counts = loops[0].length, loops[1].length
    if motion == "ROWS":
        counts = ceil_div(loops[0].length * size, PIECE), 1
    is_known = motion == "ROWS" and loops[0].dims == (LANE,) and known.extents[LANE]
    for index, count in enumerate(counts):
        arguments.divisor(f"{name}.divisors[{index}]", count, is_known)
    arguments.end_struct()
