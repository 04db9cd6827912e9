"""Short and medium lines: a program takes a stack of lines from end to end, a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from scanforge._backends.gpu.dialects import Portable
from scanforge._backends.gpu.geometry import (
    AXIS,
    LANE,
    STACK,
    Geometry,
    batch_names,
    ceil_div,
    name_batch,
    take_largest,
)
from scanforge._backends.gpu.mailbox import Mailbox, Scratch
from scanforge._backends.gpu.routine import Routine, Stage
from scanforge._backends.gpu.scan_tile import ScanTile, ScanVariant
from scanforge._backends.gpu.source import Kernel
from scanforge._backends.gpu.tuning import Tile
from scanforge._dtypes import INT32, INT64
from scanforge._expr.graph import Value, leaf
from scanforge._expr.program import ScanProgram, State
from scanforge._layout import ScanLayout


def measure(layout: ScanLayout, tile: Tile) -> Geometry:
    stack, batch = take_largest(layout.batch, len(layout.axis.strides))
    named = name_batch(batch)
    counts = {name: dim.size for name, dim in named.items()}
    counts[STACK] = ceil_div(stack.size, tile.stack)
    counts[LANE] = ceil_div(layout.lanes.size, tile.columns)
    counts["program"] = math.prod(counts.values())
    counts["tile"] = ceil_div(layout.axis.size, tile.piece)
    return Geometry(named | {STACK: stack, AXIS: layout.axis, LANE: layout.lanes}, counts)


def build(variant: ScanVariant, dialect: Portable) -> Routine:
    scratch = Scratch()
    if not variant.outward:
        return Routine([Stage(_scan_kernel(variant, None), _programs)])

    def slots(geometry: Geometry) -> int:
        return _programs(geometry) * (geometry.counts["tile"] - 1) * variant.tile.teams

    def programs_with_carries(geometry: Geometry) -> int:
        return _programs(geometry) if slots(geometry) else 0

    carries = Mailbox(scratch, dialect, variant.outward.identity(), slots)
    stages = [
        Stage(_carries_kernel(variant, variant.outward, carries), programs_with_carries),
        Stage(_scan_kernel(variant, carries), _programs),
    ]
    return Routine(stages, scratch)


def _programs(geometry: Geometry) -> int:
    return geometry.counts["program"]


class _Walk:
    def __init__(self, variant: ScanVariant, program: ScanProgram, *, scratch: bool):
        self._variant, self._program = variant, program
        self.source, self.teams = source, _ = variant.new_source(scratch=scratch)
        self.tiles = source.count("tile")
        names = [*batch_names(variant.batch_rank), STACK, LANE]
        self._origin = source.unravel(source.let("tl.program_id(0)"), names)
        for dim, extent in ((STACK, variant.tile.stack), (LANE, variant.tile.columns)):
            self._origin[dim] = source.let(f"{self._origin[dim]}.to(tl.int64) * {extent}")
        source.line("step = tl.full([], 0, tl.int32)")
        start = self._tile_at("step").lines.start(program)
        self.carry = tuple(leaf(source.spread(x, self.teams.shape), x.type) for x in start)

    @contextmanager
    def steps(self, count: str) -> Iterator[tuple[ScanTile, list[list[Value]]]]:
        """A loop over tiles and their inputs. Its variable, `step`, counts in scan order."""
        source, program = self.source, self._program
        reads_ahead = self._variant.tile.reads_ahead
        if reads_ahead:
            loaded = self._tile_at("step").load(program)
        # A while loop, because Triton 3.6's interpreter cannot run a range under NumPy 2.4.
        with source.block(f"while step < {count}"):
            tile = self._tile_at("step")
            if reads_ahead:
                following = self._tile_at("(step + 1)", f"step + 1 < {count}").load(program)
                yield tile, loaded
                for variable, value in zip(chain(*loaded), chain(*following), strict=True):
                    source.line(f"{variable.attr} = {value.attr}")
            else:
                yield tile, tile.load(program)
            source.line("step += 1")

    def advance(self, state: State) -> None:
        """Makes the last member's `state` the carry."""
        state = self.teams.from_last(state, self._program.reverse)
        names = [self.source.spread(part, self.teams.shape) for part in state]
        for variable, name in zip(self.carry, names, strict=True):
            self.source.line(f"{variable.attr} = {name}")

    def slot(self, boundary: str) -> Value:
        """Where the state after the outward scan's tile number `boundary` is kept."""
        first = f"tl.program_id(0).to(tl.int64) * ({self.tiles} - 1) + {boundary}"
        return self.source.value(first, INT64) * self.teams.shape[0] + self.teams.team.cast(INT64)

    def _tile_at(self, step: str, exists: str = "") -> ScanTile:
        index = f"({self.tiles} - 1 - {step})" if self._program.reverse else step
        first = self.source.let(f"{index}.to(tl.int64) * {self._variant.tile.piece}")
        return ScanTile(self._variant, self.teams, self._origin | {AXIS: first}, exists)


def _scan_kernel(variant: ScanVariant, outward_carries: Mailbox | None) -> Kernel:
    walk = _Walk(variant, variant.program, scratch=outward_carries is not None)
    with walk.steps(walk.tiles) as (tile, loaded):
        outward_carry = None
        if variant.outward and outward_carries:
            boundary = walk.source.let(f"{walk.tiles} - 2 - step")
            place = walk.slot(boundary), leaf(boundary, INT32) >= 0
            start = tile.lines.start(variant.outward)
            outward_carry = outward_carries.request_one(walk.teams, place, start)
        run = tile.deal(loaded, outward_carry)
        walk.advance(tile.write(run, lambda: walk.carry, f"step == {walk.tiles} - 1"))
    return walk.source.finish(variant.tile.warps)


def _carries_kernel(variant: ScanVariant, outward: ScanProgram, carries: Mailbox) -> Kernel:
    walk = _Walk(variant, outward, scratch=True)
    with walk.steps(f"{walk.tiles} - 1") as (tile, loaded):
        total = tile.total(outward, tile.deal(loaded, None))
        state = outward.combine(walk.carry, total)
        carries.put(walk.teams, [(walk.slot("step"), walk.teams.is_last(outward.reverse))], [state])
        walk.advance(state)
    return walk.source.finish(variant.tile.warps)
