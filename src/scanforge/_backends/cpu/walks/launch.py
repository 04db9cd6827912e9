"""Compiles a walk's code for a layout, and writes the driver's plan."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

from scanforge._backends.base import Launch
from scanforge._backends.cpu import planning, target
from scanforge._backends.cpu.codegen.ir import WORD
from scanforge._backends.cpu.runtime import compiler, pool
from scanforge._backends.cpu.walks import choice, driver, passes, services, transfers
from scanforge._backends.cpu.walks.driver import Access, Plan, Role
from scanforge._backends.cpu.walks.frame import Frame, Operand, Variant, rows_of
from scanforge._backends.cpu.walks.graphs import graph_of
from scanforge._backends.cpu.walks.transfers import Loop
from scanforge._expr.walk import INTERVAL, WalkProgram
from scanforge._layout import Dim, WalkLayout, ceil_div

_NEVER_DIRECT = 1 << 62


def launch(
    program: WalkProgram, layout: WalkLayout, shared: tuple[bool, ...], summing_strip: int
) -> Launch:
    """For an arranged layout. `summing_strip` is 0 unless strips sum their lanes."""
    steps = max(layout.time.size, 1) * math.prod(dim.size for dim in layout.lanes)
    cost = (graph_of(program).step.operations + len(shared)) * steps

    def plan(threads: int) -> list[int]:
        variant = choice.variant(program, layout, shared, 1 if summing_strip else threads)
        frame, functions = _compiled(variant)
        strip = summing_strip or choice.free_strip(frame, layout, threads)
        return _Planner(frame, layout, strip).words(functions, cost, threads)

    words = len(shared) + sum(source.scalars for source in program.sources)
    return pool.shared().launch(plan, words, planning.useful_threads(cost))


@functools.cache
def _compiled(variant: Variant) -> tuple[Frame, Mapping[str, int]]:
    frame = Frame(variant)
    return frame, compiler.load(passes.build(frame, target.host()))


class _Planner:
    def __init__(self, frame: Frame, layout: WalkLayout, strip: int):
        self._frame = frame
        self._walk = frame.variant.program.walk
        self._layout = layout
        self._strip = strip
        self._steps = choice.tile_steps(frame, layout, strip)
        # What follows the accesses.
        self._tables: list[int] = []

        # A shared array has an element for each strip, not for each lane.
        *outer, lanes = layout.lanes
        pairs = zip(lanes.strides, frame.variant.shared, strict=True)
        strides = tuple(stride if is_shared else stride * strip for stride, is_shared in pairs)
        self._loops = [Dim(ceil_div(lanes.size, strip), strides), *outer[::-1]]

    def words(self, functions: Mapping[str, int], cost: int, threads: int) -> list[int]:
        frame, width = self._frame, self._frame.variant.width
        plan = Plan(
            begin=functions["begin"],
            advance=functions["advance"],
            end=functions["end"],
            length=self._layout.time.size,
            tile_steps=self._steps,
            direction=-1 if self._walk.back else 1,
            lanes=self._layout.lanes[-1].size,
            strip_lanes=self._strip,
            group_lanes=width,
            bytes_to_clear=frame.bytes_to_clear,
            records=frame.scratch.size,
            record_bytes=frame.record.size,
            sizes=self._table([loop.size for loop in self._loops]),
            loops=len(self._loops),
        )
        bounds = [sum(x.role < role for x in frame.operands) for role in range(len(Role) + 1)]
        accesses = [self._access(*numbered) for numbered in enumerate(frame.operands)]
        scratch = planning.Scratch(0)
        scratch.reserve(frame.scratch.size + self._strip // width * frame.record.size)
        job = planning.plan_job(driver.address(target.host()), self._loops, cost, threads, scratch)
        return [*itertools.chain(job, planning.NO_PREMAP, plan, bounds, *accesses, self._tables)]

    def _table(self, words: Sequence[int]) -> int:
        """How far from the plan they lie."""
        head = len(Plan._fields) + len(Role) + 1 + len(self._frame.operands) * len(Access._fields)
        self._tables += words
        return WORD * (head + len(self._tables) - len(words))

    def _access(self, place: int, operand: Operand) -> Access[int]:
        frame, layout, host = self._frame, self._layout, target.host()
        kind, _, word, port, form, _, is_input = operand
        is_word, itemsize = word >= len(layout.cores), form.encoding.storage.itemsize
        time = lane = offset = 0
        if is_word:
            type, parts = form.encoding.storage
            itemsize, loops = type.itemsize, [Loop(WORD, type.itemsize, parts, 0, 0)]
        else:
            time = layout.time.strides[word]
            sizes = zip(layout.cores[word], form.strides, form.shape, strict=True)
            loops = [Loop(*one, 0, 0) for one in sizes]
        if form.lanes > 1:
            lane = layout.lanes[-1].strides[word]
            loops.append(Loop(lane, itemsize, 0, 0, 1))
        if self._walk.reverse and kind != "save" and port.entry is None:
            offset, time = (layout.time.size - 1) * time, -time

        is_direct = port.entry is None and all(
            x.in_array == x.in_tile or x.fixed == 1 for x in loops
        )
        rows = rows_of(operand, self._steps) if port.entry is None else 1
        loops.insert(0, Loop(time, form.size, 0, 1, 0))
        needs_none = is_direct and layout.lanes[-1].size % form.lanes == 0
        transfer = (
            []
            if needs_none
            else transfers.record(loops, itemsize, is_input, rows, form.lanes, host)
        )
        return Access(
            word,
            int(is_word),
            int(is_input),
            offset,
            time,
            lane,
            INTERVAL.bit_length() - 1 if kind == "save" else 0,
            form.lanes if is_direct else _NEVER_DIRECT,
            int(0 < abs(time) < abs(lane)),
            frame.tiles[place].offset,
            form.size,
            self._table([0 if is_word else loop.strides[word] for loop in self._loops]),
            self._table(transfer),
            *self._entries(port.entry),
            *self._tally(place, operand),
        )

    def _entries(self, picker: int | None) -> tuple[int, int]:
        if picker is None:
            return 0, 0
        place = self._frame.places["input", picker]
        return place, services.entry_reader(
            self._frame.operands[place].form.encoding, target.host()
        )

    def _tally(self, place: int, operand: Operand) -> tuple[int, int, int, int]:
        if place not in self._frame.tallies:
            return 0, 0, 0, 0
        (encoding, shape, width), offset = self._frame.tallies[place]
        own = services.for_tallies(encoding.dtype, width, operand.form.encoding, target.host())
        return offset, math.prod(shape), own["drop_idle"], own["add_up"]
