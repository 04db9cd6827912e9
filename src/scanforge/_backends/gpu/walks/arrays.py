"""A walk's arrays as a kernel sees them: their strides, and the addresses of their elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.base import Run
from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.render import Statement, type_name
from scanforge._backends.gpu.runtime import Kernel, Runtime, checked_blocks
from scanforge._dtypes import INT64, DType
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value, intrinsic, leaf, ordered, scalar
from scanforge._expr.numbers import Number
from scanforge._expr.program import Element, Storage
from scanforge._expr.walk import Port, WalkProgram
from scanforge._layout import Shape, Strides, WalkLayout, ceil_div, dense_strides

_MOST_ARGUMENT_BYTES = 32764


class Array(NamedTuple):
    # Among the launch's words.
    number: int
    port: Port
    encoding: Encoding
    core: Shape
    # Where its strides begin among the arguments, as `place.cuh` lists them, and its lane's is.
    slot: int
    lane_slot: int

    def address(self, time: str | None, lane: str | None, index: Sequence[str]) -> str:
        slots = (self.slot, *range(self.lane_slot, self.lane_slot + len(index) + 1))
        terms = zip((time, lane, *index), slots, strict=True)
        offsets = "".join(f" + {at} * args.strides[{slot:d}]" for at, slot in terms if at)
        return f"place.origin({self.number:d}, {self.slot:d}){offsets}"

    def entry_offset(self, entry: Value) -> Value:
        return entry.cast(INT64) * leaf(f"args.strides[{self.slot:d}]", INT64)


class Arrays:
    def __init__(self, program: WalkProgram, outer: int):
        walk, self._program = program.walk, program
        cores = {x.attr: x.shape for x in ordered(walk.values()) if x.op == "argument"}
        given = [n for n, source in enumerate(program.sources) if not source.by_value]
        shapes = [
            *(cores.get(number, (1,) * len(walk.inputs[number].core)) for number in given),
            *(output.value.shape for output in walk.outputs),
            *(walk.starts[number].shape for number, _ in walk.saved),
        ]
        self.all: list[Array] = []
        slot = 0
        for number, ((port, encoding), core) in enumerate(zip(program.arrays, shapes, strict=True)):
            self.all.append(Array(number, port, encoding, core, slot, slot + outer + 2))
            slot += outer + 3 + len(core)
        self.inputs = dict(zip(given, self.all, strict=False))
        self.outputs = self.all[len(given) :][: len(walk.outputs)]
        saves = self.all[len(given) + len(walk.outputs) :]
        self.saves = {number: x for (number, _), x in zip(walk.saved, saves, strict=True)}
        # The inputs that a step reads.
        self.used = {*cores, *(x.port.entry for x in self.all)}
        self.words = len(self.all) + sum(source.scalars for source in program.sources)
        self.constants = {
            "WORDS": self.words,
            "FIRST_SCALAR": len(self.all),
            "OUTER": outer,
            "STRIDES": slot,
        }

    def by_value(self, number: int, type: DType) -> Number:
        sources = self._program.sources
        first, encoding = sum(x.scalars for x in sources[:number]), sources[number].encoding
        part, parts = encoding.storage
        return encoding.read(tuple(scalar(first + k, part) for k in range(parts)), type)


@functools.lru_cache(256)
def arrays_of(program: WalkProgram, outer: int) -> Arrays:
    return Arrays(program, outer)


class Grid(NamedTuple):
    """Each block has `lanes` adjacent lanes along the last dimension of `layout.lanes`."""

    layout: WalkLayout
    lanes: int
    # Where an array has one entry for each block, its stride between those. Else None.
    block_strides: Sequence[int | None]
    # Whether the walk goes on from another slice of the time, and whether another goes on from it.
    resumes: bool = False
    pauses: bool = False

    @property
    def blocks(self) -> Shape:
        """Fastest first."""
        *outer, last = self.layout.lanes
        return ceil_div(last.size, self.lanes), *(dim.size for dim in outer[::-1])

    @property
    def places(self) -> int:
        return math.prod(self.blocks)

    def strides(self, array: int) -> Strides:
        time, (*outer, last), cores = self.layout[:3]
        lane, block = last.strides[array], self.block_strides[array]
        between = lane * self.lanes if block is None else block
        others = (dim.strides[array] for dim in outer[::-1])
        return time.strides[array], between, *others, lane, *cores[array]

    def bind(
        self, runtime: Runtime, kernel: Kernel, blocks: int, threads: int, shared: int, words: int
    ) -> Run:
        arguments = Arguments()
        arguments.int64("length", self.layout.time.size)
        arguments.int64("lanes", self.layout.lanes[-1].size)
        arguments.int64("spacing", self.layout.spacing)
        for array in range(len(self.block_strides)):
            for stride in self.strides(array):
                arguments.int64("stride", stride)
        for size in self.blocks:
            arguments.divisor("size", checked_blocks(size))
        arguments.int32("places", checked_blocks(self.places))
        arguments.int32("blocks", blocks)
        arguments.int32("resumes", self.resumes)
        arguments.int32("pauses", self.pauses)
        if 8 * words + len(arguments.packed) > _MOST_ARGUMENT_BYTES:
            raise ValueError(
                "the step has more arrays and numbers than fit a GPU kernel's 32 KiB of arguments; "
                "stack some of them into one array"
            )
        return runtime.bind_later(kernel, blocks, threads, shared, words, arguments.packed)


def pointer(text: str) -> Value:
    """Nodes only pass it on, so its type means nothing."""
    return leaf(f"({text})", INT64)


def loaded(storage: Storage, address: str) -> Element:
    name, size = f"load<{type_name(storage.type)}>", storage.type.itemsize
    return tuple(
        intrinsic(name, storage.type, pointer(f"{address} + {k * size:d}"))
        for k in range(storage.parts)
    )


def stored(element: Element, address: str, condition: str = "true") -> list[Statement]:
    return [
        Statement(
            f"if ({condition}) store<{type_name(part.type)}>"
            f"({address} + {k * part.type.itemsize:d}, {{}});",
            [part],
        )
        for k, part in enumerate(element)
    ]


def loaded_entry(array: Array, address: str, entry: Value, exists: Value) -> Element:
    """For a port with an `entry`. Zero bits are 0 in every encoding."""
    (type, parts), offset = array.encoding.storage, array.entry_offset(entry)
    name, is_wanted = f"load_if<{type_name(type)}>", exists & (entry.cast(INT64) >= 0)
    return tuple(
        intrinsic(name, type, is_wanted, pointer(address), offset + k * type.itemsize)
        for k in range(parts)
    )


def stored_entry(
    array: Array, element: Element, address: str, entry: Value, exists: Value
) -> list[Statement]:
    offset, is_wanted = array.entry_offset(entry), exists & (entry.cast(INT64) >= 0)
    return [
        Statement(
            f"if ({{}}) store<{type_name(part.type)}>({address} + {{}}, {{}});",
            [is_wanted, offset + k * part.type.itemsize, part],
        )
        for k, part in enumerate(element)
    ]


def assigned(pairs: Sequence[tuple[Number, Number]]) -> list[Statement]:
    """All at once, since a new value may be another field's old one."""
    parts = list(enumerate(pair for both in pairs for pair in zip(*both, strict=True)))
    return [
        *(Statement(f"{type_name(x.type)} new{k} = {{}};", [x]) for k, (_, x) in parts),
        *(Statement(f"{field.attr} = new{k};") for k, (field, _) in parts),
    ]


def dense_offset(shape: Shape, index: Sequence[str], type: DType) -> str:
    """What to add to a dense array's address."""
    pitches = dense_strides(shape, range(len(shape)), type.itemsize)
    return "".join(f" + {at} * {pitch:d}" for at, pitch in zip(index, pitches, strict=True))


def split(number: str, shape: Shape) -> list[str]:
    """The index of a dense array's element."""
    pitches = dense_strides(shape, range(len(shape)), 1)
    return [f"(int)({number} / {x:d} % {n:d})" for x, n in zip(pitches, shape, strict=True)]
