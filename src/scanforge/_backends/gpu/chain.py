"""Long lines: many programs share a line, in one pass over memory.

A line is cut into pieces, one for each team, and the tiles that hold them form groups. The program
with ticket p does three jobs:

1. it totals the pieces of tile p;
2. if tile p - lag1 ends a group, it turns that group's totals into carries;
3. it scans tile p - lag2, which is still in the L2 cache, from its carries.

The lags make waits rare. A program waits only for tickets already handed out, so none can hang,
and a tile is stored only after its own total was read, so the scan may be in place.
"""

from __future__ import annotations

import math

from scanforge._backends.gpu.dialects import Portable
from scanforge._backends.gpu.geometry import (
    AXIS,
    LANE,
    Geometry,
    batch_names,
    ceil_div,
    name_batch,
)
from scanforge._backends.gpu.mailbox import Mailbox, Scratch
from scanforge._backends.gpu.routine import Routine, Stage
from scanforge._backends.gpu.scan_tile import ScanTile, ScanVariant
from scanforge._backends.gpu.source import Kernel
from scanforge._backends.gpu.teams import Teams
from scanforge._backends.gpu.tuning import Tile
from scanforge._dtypes import BOOL, INT32, INT64
from scanforge._expr.graph import Value, const, leaf
from scanforge._expr.program import ScanProgram, State, narrow, widen
from scanforge._layout import ScanLayout


def measure(layout: ScanLayout, tile: Tile) -> Geometry:
    named = name_batch(layout.batch)
    counts = {name: dim.size for name, dim in named.items()}
    counts[LANE] = ceil_div(layout.lanes.size, tile.columns)
    strips = math.prod(counts.values())
    tiles = ceil_div(layout.axis.size, tile.extents[AXIS])
    groups = ceil_div(tiles, tile.group_members * tile.group_run // tile.stack)
    group_size = ceil_div(tiles, groups)
    tickets = strips * groups * group_size
    lag = min(tile.lag, tickets // 2)
    counts |= {"strip": strips, "tile": tiles, "group": groups, "place": group_size}
    counts |= {"ticket": tickets, "lag1": lag, "lag2": 2 * lag + group_size - 1}
    return Geometry(named | {AXIS: layout.axis, LANE: layout.lanes}, counts)


def build(variant: ScanVariant, dialect: Portable) -> Routine:
    scratch = Scratch()
    stages, outward = [], None
    if variant.outward:
        outward = _Chain(variant, variant.outward, scratch, dialect, None)
        stages.append(Stage(outward.kernel(scans=False), lambda g: _programs(g, "lag1")))
    chain = _Chain(variant, variant.program, scratch, dialect, outward)
    stages.append(Stage(chain.kernel(scans=True), lambda g: _programs(g, "lag2")))
    return Routine(stages, scratch, zeroed=True)


def _programs(geometry: Geometry, lag: str) -> int:
    return geometry.counts["ticket"] + geometry.counts[lag]


class _Place:
    """What a ticket stands for. A strip is `columns` adjacent lines."""

    def __init__(self, variant: ScanVariant, teams: Teams, ticket: str, reverse: bool):
        self._variant, self._teams = variant, teams
        source = self._source = teams.source
        batch = batch_names(variant.batch_rank)
        # Strips take turns by group: a group is soon complete, and neighbours are read together.
        indices = source.unravel(ticket, [*batch, "group", LANE, "place"])
        self.group, self.place = indices["group"], indices["place"]
        self.step = source.let(f"{self.group} * {source.count('place')} + {self.place}", "step")
        last = f"{source.count('tile')} - 1"
        self.exists, self.is_last = f"{self.step} <= {last}", f"{self.step} == {last}"
        self._index = source.let(f"{last} - {self.step}" if reverse else self.step, "index")
        strip = "0"
        for name in (*batch, LANE):
            strip = f"({strip} * {source.count(name)} + {indices[name]})"
        self._strip = source.value(f"{strip}.to(tl.int64)", INT64)
        self._origin = {name: indices[name] for name in batch}
        self._origin[LANE] = source.let(f"{indices[LANE]}.to(tl.int64) * {variant.tile.columns}")

    def tile(self, teams: Teams) -> ScanTile:
        first = self._source.let(f"{self._index}.to(tl.int64) * {self._variant.tile.extents[AXIS]}")
        return ScanTile(self._variant, teams, self._origin | {AXIS: first})

    def own_slots(self) -> Value:
        """The slots of the tile's pieces, one for each team."""
        tile = self._strip * self._count("tile") + leaf(self._index, INT32).cast(INT64)
        return tile * self._variant.tile.teams + self._teams.team.cast(INT64)

    def piece_slots(self, piece: Value, column: Value) -> Value:
        tile = self._variant.tile
        in_strip = self._strip * self._count("tile") * tile.stack + piece
        return in_strip * tile.columns + column.cast(INT64)

    def group_slots(self, group: Value, column: Value) -> Value:
        in_strip = self._strip * self._count("group") + group.cast(INT64)
        return in_strip * self._variant.tile.columns + column.cast(INT64)

    def _count(self, name: str) -> Value:
        return leaf(self._source.count(name), INT32).cast(INT64)


class _Chain:
    def __init__(
        self,
        variant: ScanVariant,
        program: ScanProgram,
        scratch: Scratch,
        dialect: Portable,
        outward: _Chain | None,
    ):
        self._variant, self._program, self._outward = variant, program, outward
        self._scratch, self._counter = scratch, scratch.reserve(lambda geometry: 4)
        tile, like = variant.tile, program.identity()

        def pieces(geometry: Geometry) -> int:
            return geometry.counts["strip"] * geometry.counts["tile"] * tile.teams

        def groups(geometry: Geometry) -> int:
            return geometry.counts["strip"] * geometry.counts["group"] * tile.columns

        self._totals = Mailbox(scratch, dialect, like, pieces)
        self._carries = Mailbox(scratch, dialect, like, pieces)
        self._group_totals = Mailbox(scratch, dialect, like, groups)
        self._group_carries = Mailbox(scratch, dialect, widen(like), groups)

    def kernel(self, *, scans: bool) -> Kernel:
        source, teams = self._variant.new_source(scratch=True)
        counter = f"{self._scratch.address(source, self._counter)}.to(tl.pointer_type(tl.int32))"
        source.line(f"ticket = tl.atomic_add({counter}, 1, sem='relaxed')")
        jobs = [("0", self._total), (source.count("lag1"), self._carry)]
        if scans:
            jobs.append((source.count("lag2"), self._scan))
        for lag, job in jobs:
            ticket = source.let(f"ticket - {lag}", "ticket")
            with source.block(f"if ({ticket} >= 0) & ({ticket} < {source.count('ticket')})"):
                job(teams, _Place(self._variant, teams, ticket, self._program.reverse))
        return source.finish(self._variant.tile.warps)

    def _carry_into(self, teams: Teams, place: _Place) -> State:
        wanted = place.own_slots(), const(True, BOOL)
        return self._carries.get(teams, [wanted], self._program.identity())[0]

    def _outward_carry(self, teams: Teams, place: _Place) -> State | None:
        return self._outward._carry_into(teams, place) if self._outward else None

    def _total(self, teams: Teams, place: _Place) -> None:
        program = self._program
        with teams.source.block(f"if {place.exists}"):
            tile = place.tile(teams)
            total = tile.total(program, tile.read(program, self._outward_carry(teams, place)))
            self._totals.put(teams, place.own_slots(), total, teams.is_last(program.reverse))

    def _scan(self, teams: Teams, place: _Place) -> None:
        with teams.source.block(f"if {place.exists}"):
            tile = place.tile(teams)
            run = tile.read(self._program, self._outward_carry(teams, place), "evict_first")
            tile.write(run, self._carry_into(teams, place), place.is_last, "evict_first")

    def _carry(self, teams: Teams, place: _Place) -> None:
        source, program, tile = teams.source, self._program, self._variant.tile
        with source.block(f"if {place.place} == {source.count('place')} - 1"):
            teams = Teams(source, tile.columns, tile.group_members)
            pieces = source.value(f"{source.count('tile')}.to(tl.int64) * {tile.stack}", INT64)
            per_group = source.value(f"{source.count('place')} * {tile.stack}", INT32)
            group = leaf(place.group, INT32)
            wanted = []
            for k in range(tile.group_run):
                offset = teams.member * tile.group_run + k
                piece = group.cast(INT64) * per_group.cast(INT64) + offset.cast(INT64)
                slots = place.piece_slots(
                    pieces - 1 - piece if program.reverse else piece, teams.team
                )
                wanted.append((slots, (offset < per_group) & (piece < pieces)))
            totals = self._totals.get(teams, wanted, program.identity())
            *before, total = teams.scan(program, totals, False, None)
            self._group_totals.put(
                teams, place.group_slots(group, teams.team), total, teams.is_last(False)
            )
            carry = self._group_carry(teams, place)
            for (slots, mask), state in zip(wanted, before, strict=True):
                self._carries.put(teams, slots, program.combine(carry, state), mask)

    def _group_carry(self, teams: Teams, place: _Place) -> State:
        """The carry of the group `span` back, then the totals since: groups need not queue up."""
        program, run = self._program, self._variant.tile.span_run
        group, span = leaf(place.group, INT32), teams.members * run
        earlier = [group - span + teams.member * run + k for k in range(run)]
        wanted = [(place.group_slots(other, teams.team), other >= 0) for other in earlier]
        totals = self._group_totals.get(teams, wanted, program.identity())
        since = teams.from_last(teams.total(program, totals, False), False)
        start = widen(place.tile(teams).lines.start(program))
        back = place.group_slots(group - span, teams.team), group >= span
        carry = program.combine(self._group_carries.get(teams, [back], start)[0], widen(since))
        self._group_carries.put(
            teams, place.group_slots(group, teams.team), carry, teams.is_last(False)
        )
        return narrow(carry, since)
