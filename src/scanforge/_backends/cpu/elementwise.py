"""The kernel of an elementwise program. Its items are windows of rows and lanes."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target, tuning, windows
from scanforge._backends.cpu.codegen.ir import Module, Reader, Word
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.runtime import compiler, pool
from scanforge._backends.cpu.windows import Access, Spot, Window
from scanforge._dtypes import BOOL
from scanforge._expr.graph import Value
from scanforge._expr.program import MapProgram, Operands, Storage
from scanforge._layout import Dim, ceil_div

T = TypeVar("T", int, Word)


class _Tiling(NamedTuple, Generic[T]):
    rows: T
    lanes: T
    window_rows: T
    window_lanes: T
    # Whether rows are so short that a window is better treated as one long row.
    gapless: T


class _Kernel(NamedTuple):
    address: int
    width: int
    operands: Operands
    windowed: tuple[Storage, ...]


def launch(program: MapProgram, dims: tuple[Dim, ...]) -> Launch:
    kernel = _kernel(program)
    operands = kernel.operands
    cost = math.prod(dim.size for dim in dims) * planning.element_bytes(operands)
    plan = functools.partial(_plan, kernel, dims, cost)
    words = len(operands.arrays) + operands.scalars
    return pool.shared().launch(plan, words, planning.useful_threads(cost))


@functools.cache
def _kernel(program: MapProgram) -> _Kernel:
    operands, host = program.operands, target.host()
    address = compiler.load(build(program, host))["kernel"]
    return _Kernel(address, _width(operands, host), operands, _windowed(program))


def _windowed(program: MapProgram) -> tuple[Storage, ...]:
    """The operands that have an element at every position: all but a shared output."""
    is_shared = program.reduces or program.scatters
    return program.operands.inputs if is_shared else program.operands.arrays


def _width(operands: Operands, host: target.Target) -> int:
    """Enough to fill a register with the narrowest operand, but at most four with the widest."""
    sizes = [storage.itemsize for storage in operands.arrays]
    return host.vector_bytes // max(min(*sizes, 8), max(sizes) // 4)


def _plan(kernel: _Kernel, dims: tuple[Dim, ...], cost: int, threads: int) -> list[int]:
    operands = kernel.operands
    *outer, lanes = dims
    outer = outer or [Dim(1, lanes.strides)]
    transposed = _transposed_dim(outer, lanes)
    row_dim = planning.innermost_of(outer, kernel.width) if transposed is None else transposed
    rows = outer[row_dim]
    strides = zip(rows.strides, lanes.strides, strict=True)
    described = list(zip(kernel.windowed, strides, strict=False))

    gapless = rows.size > 1 and lanes.size < kernel.width
    whole = rows.size, lanes.size
    in_place = all(windows.is_direct(s.itemsize, pair, whole, gapless) for s, pair in described)
    budget = tuning.BYTES_PER_TURN if in_place else tuning.TILE_BYTES
    window_rows = 1
    if transposed is not None:
        window_rows, budget = min(rows.size, tuning.TRANSPOSED_ROWS), tuning.TRANSPOSED_BYTES
    elements = budget // planning.element_bytes(operands)
    window_lanes = planning.round_up(ceil_div(elements, window_rows), kernel.width)
    window_lanes = min(lanes.size, window_lanes)
    window_rows = min(rows.size, max(window_rows, elements // window_lanes))

    scratch, shape = planning.Scratch(), (window_rows, window_lanes)
    accesses = [
        windows.plan_access(storage, i < len(operands.inputs), pair, shape, scratch, gapless)
        for i, (storage, pair) in enumerate(described)
    ]
    loops = [
        *(nest.tiled(dim, 1, (0, 0)) for dim in outer),
        nest.tiled(lanes, window_lanes, (0, 1)),
    ]
    loops[row_dim] = nest.tiled(rows, window_rows, (1, 0))
    job = planning.plan_job(kernel.address, loops, cost, threads, scratch)
    tiling = _Tiling(*whole, *shape, int(gapless))
    return [*itertools.chain(job, planning.NO_PREMAP, tiling, *accesses, nest.describe(loops))]


def _transposed_dim(outer: list[Dim], lanes: Dim) -> int | None:
    """An outer dimension along which some operand runs faster than it does along the lanes."""
    faster = [
        (abs(stride), index)
        for index, dim in enumerate(outer)
        for stride, lane_stride in zip(dim.strides, lanes.strides, strict=True)
        if 0 < abs(stride) < abs(lane_stride)
    ]
    return min(faster)[1] if faster else None


def build(program: MapProgram, host: target.Target) -> Module:
    module, operands = Module(host), program.operands
    code = VectorFunction(module, "kernel", 6, _width(operands, host))
    plan, words = map(Reader, code.arguments[:2])
    scratch, _, first, stop = code.arguments[2:]
    storages = _windowed(program)
    tiling = plan.record(_Tiling)
    accesses = [plan.record(Access) for _ in storages]
    origin = [*words.words(len(operands.arrays)), code.constant(0), code.constant(0)]
    code.scalars = words.words(operands.scalars)

    with nest.walk(plan, origin, first, stop) as (_, at):
        *corners, row, lane = at
        rows = tiling.window_rows.at_most(tiling.rows - row)
        lanes = tiling.window_lanes.at_most(tiling.lanes - lane)
        described = zip(storages, accesses, corners, strict=False)
        found = [Window(code, s, access, scratch, corner) for s, access, corner in described]
        inputs, outputs = found[: len(operands.inputs)], found[len(operands.inputs) :]
        with windows.opened(inputs, outputs, rows, lanes):
            gapless = tiling.gapless.differs(0)
            shape = gapless.choose(1, rows), gapless.choose(rows * lanes, lanes)
            _write_window(code, program, inputs, outputs, corners[-1], *shape)
    return module


def _write_window(
    code: VectorFunction,
    program: MapProgram,
    inputs: list[Window],
    outputs: list[Window],
    shared: Word,
    rows: Word,
    lanes: Word,
) -> None:
    with code.loop(0, rows) as row, code.loop(0, lanes, code.width) as lane:
        for window in inputs:
            ahead = window.address(row, lane) + tuning.PREFETCH_BYTES
            code.prefetch(ahead, code.width * window.storage.itemsize)
        spot = Spot(row, lane, Extent(lanes - lane, code.width))
        results = program.apply(spot.load(inputs))
        if program.reduces:
            _write_reduction(code, results[0][0], lanes - lane, shared)
        elif program.scatters:
            for index, byte in results:
                _write_scatter(code, index, byte, lanes - lane, shared)
        else:
            spot.store(outputs, results)


def _write_reduction(code: VectorFunction, results: Value, lanes: Word, verdict: Word) -> None:
    """Clear the byte at `verdict`, and stop, if one of the first `lanes` lanes is 0."""
    zeros = f"{code.vector(BOOL)} {code.name(results.equals(0))}"
    packed = code.assign(f"bitcast {zeros} to i{code.width}")
    mask = code.word(f"{'zext' if code.width < 64 else 'bitcast'} i{code.width} {packed} to i64")
    with code.when(mask.differs(0)), code.when(mask.trailing_zeros() < lanes):
        code.write(f"store atomic i8 0, {code.pointer(verdict)} monotonic, align 1")
        code.leave()


def _write_scatter(
    code: VectorFunction, index: Value, byte: Value, writers: Word, array: Word
) -> None:
    indices, values = (f"{code.vector(part.type)} {code.name(part)}" for part in (index, byte))
    with code.loop(0, writers.at_most(code.width)) as lane:
        place = code.word(f"extractelement {indices}, i64 {lane}")
        with code.when(place >= 0):
            value = code.assign(f"extractelement {values}, i64 {lane}")
            code.write_memory("i8", array + place, value)
