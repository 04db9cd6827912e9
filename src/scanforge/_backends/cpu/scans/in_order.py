"""The schedule for a left fold: each line is walked from its start, one element at a time.

Lines go side by side in vectors, and groups of them to threads. A line on its own is a scalar loop.
Nothing is regrouped, so every layout gives the same bits.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.base import Launch
from scanforge._backends.cpu import nest, planning, target, tuning, windows
from scanforge._backends.cpu.codegen.ir import Integer, Module, Reader, Word
from scanforge._backends.cpu.codegen.states import load_state, state_bytes, store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import round_up
from scanforge._backends.cpu.runtime import compiler, pool
from scanforge._backends.cpu.scans.products import combine_branching
from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.windows import Access, Spot, Window
from scanforge._expr.program import ScanProgram
from scanforge._layout import ScanLayout, ceil_div

T = TypeVar("T", int, Word)

# Fewer lines than this do not repay moving them into a vector.
_FEWEST_LANES = 4


class _Plan(NamedTuple, Generic[T]):
    """Followed by an `Access` for each array, and loops that count lanes."""

    length: T
    lanes: T
    group_lanes: T
    # How many rows the tiles hold, and for how many a vector's state stays in registers.
    window_rows: T
    band_rows: T
    # Whether the arrays pass through tiles, which move in bursts.
    is_tiled: T
    # Where the group's states lie in a thread's scratch.
    states: T


def launch(program: ScanProgram, layout: ScanLayout) -> Launch:
    planner = Planner(program, layout)
    words = len(planner.operands.arrays) + planner.operands.scalars
    return pool.shared().launch(planner.plan, words, planning.useful_threads(planner.cost))


class Planner:
    def __init__(self, program: ScanProgram, layout: ScanLayout, places: Sequence[int] = ()):
        """`places` tells which word holds each array's address, unless they come in order."""
        self.program, self.axis = program, layout.axis
        self.operands = operands = program.operands
        self.places = tuple(places or range(len(operands.arrays)))
        self.dims = [*layout.batch, layout.lanes]
        state = program.identity()
        self.state_bytes = state_bytes(state, 1)
        register = target.host().vector_bytes // max(part.type.itemsize for part in state)
        is_wide = layout.lanes.size >= _FEWEST_LANES
        self.lane_dim = (
            len(self.dims) - 1 if is_wide else planning.innermost_of(self.dims, register)
        )
        self.lanes = lanes = self.dims[self.lane_dim]
        filled = min(register, 1 << lanes.size.bit_length() - 1)
        self.width = filled if lanes.size >= _FEWEST_LANES else 1
        inputs = range(len(operands.inputs) if self.width > 1 else 0)
        self.repeated = tuple(i for i in inputs if not lanes.strides[i])
        self.is_tiled = self.width > 1 and any(
            lanes.strides[i] != storage.itemsize and i not in self.repeated
            for i, storage in enumerate(operands.inputs + operands.outputs)
        )
        self.lines = math.prod(dim.size for dim in self.dims)
        self.element_bytes = planning.element_bytes(operands)
        self.cost = self.lines * self.axis.size * self.element_bytes
        self.cost *= tuning.HEAVY_COST if program.heavy or self.width == 1 else 1

    def plan(self, threads: int) -> list[int]:
        group_lanes, window_rows, band_rows = self._shape(threads)
        scratch = planning.Scratch()
        states = scratch.reserve(round_up(group_lanes, self.width) * self.state_bytes)
        accesses = list(self._accesses(window_rows, group_lanes, scratch))
        loops = [nest.tiled(dim, 1, (0,)) for dim in self.dims]
        loops[self.lane_dim] = nest.tiled(self.lanes, group_lanes, (1,))
        kernel = _kernel(self.program, self.width, self.repeated, self.places)
        job = planning.plan_job(kernel, loops, self.cost, threads, scratch)
        sizes = self.axis.size, self.lanes.size, group_lanes, window_rows, band_rows
        plan = _Plan(*sizes, int(self.is_tiled), states)
        return [*itertools.chain(job, planning.NO_PREMAP, plan, *accesses, nest.describe(loops))]

    def _shape(self, threads: int) -> tuple[int, int, int]:
        """The lanes of a group, and the rows of a window and of a band."""
        length, lanes, width = self.axis.size, self.lanes.size, self.width
        if width == 1:
            return 1, length, length
        is_tiled = self.is_tiled
        rows, widest = length, tuning.STRIP_STATE_BYTES // self.state_bytes
        if is_tiled:
            rows = min(length, tuning.TRANSPOSED_ROWS)
            widest = min(widest, tuning.TILE_BYTES // 2 // (rows * self.element_bytes))
        strips = max(ceil_div(lanes, max(widest, 1)), ceil_div(threads, self.lines // lanes))
        group_lanes = min(lanes, round_up(ceil_div(lanes, strips), width))
        if group_lanes <= width:
            return group_lanes, rows, rows
        fitting = tuning.BAND_BYTES // (group_lanes * self.element_bytes)
        band = tuning.MOST_BAND_ROWS if is_tiled else min(max(fitting, 1), tuning.MOST_BAND_ROWS)
        return group_lanes, rows, band

    def _accesses(self, rows: int, lanes: int, scratch: planning.Scratch) -> Iterator[Access[int]]:
        operands = self.operands
        kinds = (
            (operands.inputs, True, rows),
            (operands.outputs, False, rows),
            (operands.line_inputs, True, 1),
            (operands.line_outputs, False, 1),
        )
        described = ((one, reads, height) for storages, reads, height in kinds for one in storages)
        for i, (storage, is_input, height) in enumerate(described):
            strides = self.axis.strides[i], self.lanes.strides[i]
            if i in self.repeated:
                yield windows.plan_repetition(strides[0])
            else:
                yield windows.plan_access(storage, is_input, strides, (height, lanes), scratch)


@functools.cache
def _kernel(
    program: ScanProgram, width: int, repeated: tuple[int, ...], places: tuple[int, ...]
) -> int:
    return compiler.load(build(program, width, repeated, places, target.host()))["kernel"]


def build(
    program: ScanProgram, width: int, repeated: Sequence[int], places: Sequence[int], target: Target
) -> Module:
    """The `repeated` inputs have one element for all the lanes of a vector."""
    module = Module(target)
    code, operands = VectorFunction(module, "kernel", 6, width), program.operands
    description, words = map(Reader, code.arguments[:2])
    scratch, _, *items = code.arguments[2:]
    plan = description.record(_Plan)
    accesses = [description.record(Access) for _ in operands.arrays]
    addresses = words.words(len(set(places)))
    origin = [*(addresses[place] for place in places), code.constant(0)]
    code.scalars = words.words(operands.scalars)
    with (
        nest.walk(description, origin, *items) as (_, (*corners, lane)),
    ):
        described = enumerate(zip(operands.arrays, accesses, corners, strict=True))
        arrays = (Window(code, s, a, scratch, c, i in repeated) for i, (s, a, c) in described)
        lanes = code.constant(1) if width == 1 else plan.group_lanes.at_most(plan.lanes - lane)
        _Group(code, program, plan, arrays, lanes, scratch + plan.states).write()
    return module


class _Group:
    """Lines that are walked side by side."""

    def __init__(
        self,
        code: VectorFunction,
        program: ScanProgram,
        plan: _Plan[Word],
        arrays: Iterator[Window],
        lanes: Word,
        states: Word,
    ):
        self.code, self.program, self.plan = code, program, plan
        self.lanes, self.states, self.like = lanes, states, program.identity()
        self.inputs, self.outputs, self.line_inputs, self.line_outputs = (
            [next(arrays) for _ in storages] for storages in program.operands[:4]
        )

    def write(self) -> None:
        code, program, plan = self.code, self.program, self.plan
        with windows.opened(self.line_inputs, (), 1, self.lanes), self._vectors() as (spot, place):
            store_state(code, place, program.start(spot.load(self.line_inputs)))
        with code.loop(0, plan.length, plan.window_rows) as begin:
            self._walk(begin)
        if self.line_outputs:
            with (
                windows.opened((), self.line_outputs, 1, self.lanes),
                self._vectors() as (spot, place),
            ):
                state = load_state(code, self.like, place)
                spot.store(self.line_outputs, program.end(state, spot.load(self.line_inputs)))

    def _window(self, begin: Word) -> tuple[Word, Word]:
        """The lowest row and the number of rows, from the first in scan order."""
        rows = self.plan.window_rows.at_most(left := self.plan.length - begin)
        return left - rows if self.program.reverse else begin, rows

    def _walk(self, begin: Word) -> None:
        code, program, band = self.code, self.program, self.plan.band_rows
        lowest, rows = self._window(begin)
        inputs, outputs = ([w.shifted(lowest, 0) for w in ws] for ws in (self.inputs, self.outputs))
        goes_on = begin + rows < self.plan.length
        following = self._window(goes_on.choose(begin + rows, 0))[0], goes_on.choose(0, self.lanes)
        upcoming = [w.shifted(*following) for w in (*self.inputs, *self.outputs) if not w.repeats]
        with (
            windows.opened(inputs, outputs, rows, self.lanes),
            code.loop(0, rows, band) as first,
            self._vectors() as (corner, place),
        ):
            state = StateVariable(code, load_state(code, self.like, place))
            with code.loop(first, rows.at_most(first + band)) as step:
                spot = corner._replace(row=rows - 1 - step if program.reverse else step)
                self._prefetch(upcoming, step, corner.lane)
                elements, before = spot.load(inputs), state.get()
                after = combine_branching(code, program, before, program.lift(elements))
                spot.store(outputs, program.emit(before, after, elements))
                state.set(after)
            store_state(code, place, state.get())

    def _prefetch(self, upcoming: Sequence[Window], step: Word, lane: Integer) -> None:
        """As much of the next window as a step uses of this one, from each lane's line in turn."""
        code, width = self.code, self.code.width
        if width > 1:
            with code.when(self.plan.is_tiled.differs(0)):
                for window in upcoming:
                    place = window.shifted(step & -width, (step & width - 1) + lane).corner
                    code.prefetch(place, width * window.storage.itemsize)

    @contextmanager
    def _vectors(self) -> Iterator[tuple[Spot, Word]]:
        """Loop over the lanes: each vector's place in the first row, and its state's address."""
        width = self.code.width
        with self.code.loop(0, self.lanes, width) as lane:
            present = self.lanes if width == 1 else self.lanes - lane
            place = self.states + lane * state_bytes(self.like, 1)
            yield Spot(0, lane, Extent(present, width)), place
