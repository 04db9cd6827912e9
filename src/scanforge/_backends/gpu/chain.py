"""Long lines: many programs share a line, in one pass over memory.

A line is cut into pieces, one for each team, and the tiles that hold them form groups. The program
with ticket p does three jobs:

1. it totals the pieces of tile p;
2. if tile p - lag1 ends a group, it turns that group's totals into carries;
3. it scans tile p - lag2, which is still in the L2 cache, from its carries.

The lags make waits rare. A program waits only for tickets already handed out, so none can hang,
and a tile is stored only after its own total was read, so the scan may be in place. The first
kernel of a round trip has no third job, and does the second at lag2.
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
from scanforge._backends.gpu.mailbox import Mailbox, Place, Scratch
from scanforge._backends.gpu.routine import Routine, Stage
from scanforge._backends.gpu.runs import Prefixes
from scanforge._backends.gpu.scan_tile import ScanTile, ScanVariant
from scanforge._backends.gpu.source import Kernel, Source
from scanforge._backends.gpu.teams import Carry, Teams
from scanforge._backends.gpu.tuning import Tile
from scanforge._dtypes import BOOL, INT32, INT64
from scanforge._expr.graph import Value, leaf
from scanforge._expr.program import ScanProgram, State, narrow, widen
from scanforge._layout import Dim, ScanLayout


def measure(layout: ScanLayout, tile: Tile) -> Geometry:
    # One line takes the same kernel as a batch of them.
    named = name_batch(layout.batch or [Dim(1, (0,) * len(layout.axis.strides))])
    counts = {name: dim.size for name, dim in named.items()}
    counts[LANE] = ceil_div(layout.lanes.size, tile.columns)
    strips = math.prod(counts.values())
    tiles = ceil_div(layout.axis.size, tile.extents[AXIS])
    groups = ceil_div(tiles, tile.members * tile.group_run // tile.stack)
    group_size = ceil_div(tiles, groups)
    tickets = strips * groups * group_size
    lag = max(min(tile.lag, tickets // 2), 1)
    counts |= {"strip": strips, "tile": tiles, "group": groups, "place": group_size}
    # Making carries takes about twice as long as making a total.
    counts |= {"ticket": tickets, "lag1": lag, "lag2": 3 * lag + group_size - 1}
    return Geometry(named | {AXIS: layout.axis, LANE: layout.lanes}, counts)


def build(variant: ScanVariant, dialect: Portable) -> Routine:
    scratch = Scratch()
    stages, outward = [], None
    if variant.outward:
        outward = _Chain(variant, variant.outward, scratch, dialect, None)
        stages.append(Stage(outward.kernel(scans=False), _programs))
    chain = _Chain(variant, variant.program, scratch, dialect, outward)
    stages.append(Stage(chain.kernel(scans=True), _programs))
    return Routine(stages, scratch, zeroed=True)


def _programs(geometry: Geometry) -> int:
    return geometry.counts["ticket"] + geometry.counts["lag2"]


class _Ticket:
    """What a ticket stands for. A strip is `columns` adjacent lines."""

    def __init__(self, variant: ScanVariant, source: Source, lag: str, reverse: bool):
        self._variant, self._source = variant, source
        ticket = source.let(f"ticket - {lag}", "ticket")
        is_issued = f"({ticket} >= 0) & ({ticket} < {source.count('ticket')})"
        batch = batch_names(variant.batch_rank)
        # Strips take turns by group: a group is soon complete, and neighbours are read together.
        indices = source.unravel(ticket, [*batch, "group", LANE, "place"])
        self.group, place, group_size = indices["group"], indices["place"], source.count("place")
        self.ends_group = f"{is_issued} & ({place} == {group_size} - 1)"
        step = source.let(f"{self.group} * {group_size} + {place}", "step")
        last = f"{source.count('tile')} - 1"
        self.exists, self.is_last = (
            source.let(f"{is_issued} & ({step} <= {last})"),
            f"{step} == {last}",
        )
        self._index = source.let(f"{last} - {step}" if reverse else step, "index")
        strip = "0"
        for name in (*batch, LANE):
            strip = f"({strip} * {source.count(name)} + {indices[name]})"
        self._strip = source.value(f"{strip}.to(tl.int64)", INT64)
        self._origin = {name: indices[name] for name in batch}
        self._origin[LANE] = source.let(f"{indices[LANE]}.to(tl.int64) * {variant.tile.columns}")

    def tile(self, teams: Teams) -> ScanTile:
        first = self._source.let(f"{self._index}.to(tl.int64) * {self._variant.tile.extents[AXIS]}")
        return ScanTile(self._variant, teams, self._origin | {AXIS: first}, self.exists)

    def own_slots(self, teams: Teams) -> Value:
        """The slots of the tile's pieces, one for each team."""
        tile = self._strip * self._count("tile") + leaf(self._index, INT32).cast(INT64)
        return tile * self._variant.tile.teams + teams.team.cast(INT64)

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
        # At level k, a group's slot has the total of span^k groups: its own, or those before it.
        self._group_totals = [Mailbox(scratch, dialect, like, groups) for _ in range(tile.levels)]
        self._group_carries = Mailbox(scratch, dialect, widen(like), groups)

    def kernel(self, *, scans: bool) -> Kernel:
        variant, program = self._variant, self._program
        source, teams = variant.new_source(scratch=True)
        counter = f"{self._scratch.address(source, self._counter)}.to(tl.pointer_type(tl.int32))"
        source.line(f"ticket = tl.atomic_add({counter}, 1, sem='relaxed')")
        carries_last = variant.tile.carries_last

        # Both tiles are asked for at once, so that the program waits for memory only once.
        ahead = _Ticket(variant, source, "0", program.reverse)
        fresh = ahead.tile(teams)
        fresh_inputs = fresh.load(program, "evict_last" if scans else "")
        fresh_outward = self._request_outward_carry(teams, ahead)
        if scans:
            last = _Ticket(variant, source, source.count("lag2"), program.reverse)
            cached = last.tile(teams)
            cached_inputs = cached.load(program, "evict_first")
        with source.block(f"if {ahead.exists}"):
            total = fresh.total(program, fresh.deal(fresh_inputs, fresh_outward))
            place = ahead.own_slots(teams), teams.is_last(program.reverse)
            self._totals.put(teams, [place], [total])
        # Only after its own total: later groups need that, and would queue up behind this wait.
        lag = "lag1" if scans else "lag2"
        if not carries_last:
            self._serve_group(source, lag)
        if scans:
            with source.block(f"if {last.exists}"):
                carry = self._request_carry(teams, last)
                run = cached.deal(cached_inputs, self._request_outward_carry(teams, last))
                cached.write(run, carry, last.is_last, "evict_first")
        if carries_last:
            self._serve_group(source, lag)
        return source.finish(variant.tile.warps, variant.tile.registers)

    def _serve_group(self, source: Source, lag: str) -> None:
        behind = _Ticket(self._variant, source, source.count(lag), self._program.reverse)
        with source.block(f"if {behind.ends_group}"):
            self._make_carries(source, behind)

    def _request_carry(self, teams: Teams, place: _Ticket) -> Carry:
        slots = place.own_slots(teams), leaf(place.exists, BOOL)
        return self._carries.request_one(teams, slots, self._program.identity())

    def _request_outward_carry(self, teams: Teams, place: _Ticket) -> Carry | None:
        return self._outward._request_carry(teams, place) if self._outward else None

    def _make_carries(self, source: Source, place: _Ticket) -> None:
        program, tile = self._program, self._variant.tile
        teams = Teams(source, tile.columns, tile.members)
        group = leaf(place.group, INT32)
        piece_count = source.value(f"{source.count('tile')}.to(tl.int64) * {tile.stack}", INT64)
        per_group = source.value(f"{source.count('place')} * {tile.stack}", INT32)
        pieces = []
        for k in range(tile.group_run):
            offset = teams.member * tile.group_run + k
            piece = group.cast(INT64) * per_group.cast(INT64) + offset.cast(INT64)
            in_memory = piece_count - 1 - piece if program.reverse else piece
            wanted = (offset < per_group) & (piece < piece_count)
            pieces.append((place.piece_slots(in_memory, teams.team), wanted))
        totals = self._totals.request(teams, pieces, program.identity())
        prefixes = Prefixes(program, totals())
        *before, total = prefixes.states(teams.before(program, prefixes.total(), False, None))
        own = place.group_slots(group, teams.team), teams.is_last(False)
        carry = self._group_carry(teams, place, own, total)
        self._group_carries.put(teams, [own], [carry])
        carry = narrow(carry, total)
        self._carries.put(teams, pieces, [program.combine(carry, state) for state in before])

    def _group_carry(self, teams: Teams, place: _Ticket, own: Place, total: State) -> State:
        """The carry of a group far back, and the totals since then: groups need not queue up."""
        program, tile = self._program, self._variant.tile
        group, span = leaf(place.group, INT32), teams.members * tile.span_run
        start, reach = widen(place.tile(teams).lines.start(program)), span**tile.levels
        back = place.group_slots(group - reach, teams.team), group >= reach
        carry = self._group_carries.request_one(teams, back, start)
        for level, totals in enumerate(self._group_totals):
            totals.put(teams, [own], [total])
            latest = group if level else group - 1
            steps_back = (span - 1 - k - teams.member * tile.span_run for k in range(tile.span_run))
            earlier = [latest - steps * span**level for steps in steps_back]
            wanted = [(place.group_slots(other, teams.team), other >= 0) for other in earlier]
            run = totals.request(teams, wanted, program.identity())()
            total = teams.total(program, Prefixes(program, run).total(), False)
        return program.combine(carry(), widen(teams.from_last(total, False)))
