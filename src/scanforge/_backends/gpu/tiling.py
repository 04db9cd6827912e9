"""Cuts a scan's lines into runs, teams and tiles. See `team.cuh`."""

from __future__ import annotations

import functools
from typing import NamedTuple

from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.images import (
    AXIS,
    LANE,
    SHORTEST_ROW,
    Known,
    Triple,
    bank_conflicts,
)
from scanforge._backends.gpu.tuning import CROWD, Setting, Work, most_flat_lanes
from scanforge._dtypes import BY_NAME
from scanforge._expr.program import Storage
from scanforge._layout import ceil_div

WARP = 32
# With shorter runs, a team would spend its time on combining them.
_SHORTEST_RUN = 7
# With fewer blocks than this, a smaller tile keeps more of a GPU busy.
_ENOUGH_BLOCKS = 1024


class Cut(NamedTuple):
    """How a line is cut. This alone fixes the order of combination."""

    run: int
    # A team has `width` threads in each of `warps` warps.
    width: int
    warps: int

    @property
    def steps(self) -> int:
        return self.run * self.width * self.warps


class Tiling(NamedTuple):
    cut: Cut
    # A tile has `stack` times `lanes` lines, which its teams take in rounds.
    stack: int
    lanes: int
    teams: int

    @property
    def threads(self) -> int:
        return self.teams * self.cut.width * self.cut.warps

    @property
    def rounds(self) -> int:
        return ceil_div(self.stack * self.lanes, self.teams)

    @property
    def first_warp(self) -> tuple[Triple, ...]:
        return _first_warp(self.cut, self.stack, self.lanes)

    def halved(self) -> Tiling:
        """With fewer lines, which changes no bit."""
        stack, lanes = (ceil_div(self.stack, 2), self.lanes)
        if self.stack == 1:
            lanes = ceil_div(lanes, 2)
        return _tiling(self.cut, stack, lanes, self.teams)

    def describe(self, arguments: Arguments, known: Known, regions: tuple[int, int]) -> None:
        run, width, warps = self.cut
        arguments.int32("teams.width_bits", width.bit_length() - 1, fixed=True)
        arguments.int32("teams.run", run, known.extents[AXIS])
        arguments.divisor("teams.warps", warps, warps == 1 or not known.one_step)
        arguments.divisor("teams.lanes", self.lanes, known.extents[LANE])
        arguments.int32("teams.count", self.teams)
        arguments.int32("teams.rounds", self.rounds, warps > 1)
        arguments.int32("teams.first_region", regions[0], fixed=True)
        arguments.int32("teams.region_bytes", regions[1], known.threads)


@functools.lru_cache(1024)
def _first_warp(cut: Cut, stack: int, lanes: int) -> tuple[Triple, ...]:
    threads = (divmod(thread, cut.width) for thread in range(min(WARP, stack * lanes * cut.width)))
    return tuple((line // lanes, member * cut.run, line % lanes) for line, member in threads)


def _tiling(cut: Cut, stack: int, lanes: int, most_teams: int) -> Tiling:
    in_warp = WARP // cut.width
    return Tiling(cut, stack, lanes, ceil_div(min(stack * lanes, most_teams), in_warp) * in_warp)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def usual_lanes(work: Work, setting: Setting) -> int:
    """Of a tile that takes only some. Its narrowest operand must still move in rows."""
    return max(setting.row_bytes // work.itemsize, SHORTEST_ROW // work.least_itemsize)


def tile_in_order(work: Work, setting: Setting, batch: int, length: int, lanes: int) -> Tiling:
    """A thread for each line."""
    positions = max(setting.tile_bytes // work.position_bytes, 1)
    lines = setting.threads if batch * lanes >= setting.threads * _ENOUGH_BLOCKS else WARP
    lines = min(lines, positions)
    across = min(lanes, lines)
    stack = min(batch, lines // across)
    return _tiling(Cut(min(length, positions // (stack * across)), 1, 1), stack, across, lines)


def tile(work: Work, setting: Setting, batch: int, length: int, lanes: int) -> Tiling:
    """`batch` is the size of the one dimension before the axis that a tile may span."""
    cut, across = _cut(work, setting, length, lanes)
    if length > cut.steps or cut.warps > 1:
        return _tiling(cut, 1, across, across)
    # Whole lines: as many as fit.
    teams = max(setting.threads // cut.width, 1)
    lines = max(setting.tile_bytes * 7 // 8 // (work.position_bytes * length), across)
    lines = min(lines, max(batch * lanes // _ENOUGH_BLOCKS, teams // 2, across))
    if lines > teams:
        teams = max(teams, across) if lines < 2 * teams else teams
        lines -= lines % teams
    if lanes > lines:
        row = usual_lanes(work, setting)
        across = lines - lines % row if lines > row else across
        return _tiling(cut, 1, across, teams)
    return _tiling(cut, min(batch, lines // lanes), lanes, teams)


@functools.lru_cache(1024)
def _cut(work: Work, setting: Setting, length: int, lanes: int) -> tuple[Cut, int]:
    """Also how many adjacent lines a tile takes at least."""
    may_be_flat = setting.may_be_flat and lanes <= most_flat_lanes(setting.threads)
    is_padded = lanes * work.itemsize % 32 == 0 or not may_be_flat
    room = setting.tile_bytes * 8 // (8 + is_padded)
    positions = max(room // work.position_bytes, WARP)
    longest = max(positions // setting.threads, min(_SHORTEST_RUN, positions // WARP))
    longest = min(longest, setting.longest_run)
    threads = max(min(setting.threads, positions // longest), WARP)

    across = min(lanes, usual_lanes(work, setting), threads // setting.narrowest)
    # All lanes together are one stretch of memory, whatever their number.
    may_be_flat &= lanes <= most_flat_lanes(threads)
    if may_be_flat and (lanes < 2 * across or lanes * work.itemsize % 32):
        across = lanes
    # Lines that share a warp should be adjacent, so that they use different banks.
    width = max(WARP // (across & -across), setting.narrowest)
    if is_padded and across * work.itemsize >= setting.row_bytes:
        width = max(min(threads // across, WARP), setting.narrowest)
        width = 1 << width.bit_length() - 1
    while width > setting.narrowest and 2 * across * width > 3 * threads:
        width //= 2
    in_warps = ceil_div(across * width, WARP)
    warps = max(round(threads / WARP / in_warps), 1)
    if across * width > CROWD:
        positions = positions * setting.crowded_bytes // setting.tile_bytes
    longest = max(min(positions // (across * width * warps), setting.longest_run), 1)

    members = ceil_div(length, longest)
    if members <= width:
        # One thread to a row of whole pieces would meet others in the same bank.
        is_aligned_row = lanes == 1 and length * work.itemsize % 16 == 0
        fewest = min(setting.fewest, length // 8) if is_aligned_row else 1
        width, warps = _power_of_two(max(members, fewest)), 1
    elif members <= width * warps:
        if lanes == 1:
            members = max(members, length * work.position_bytes // setting.short_run_bytes)
        warps = min(ceil_div(members, width), warps)
    tiles = ceil_div(length, longest * width * warps)
    shortest = ceil_div(length, tiles * width * warps)
    if width * warps == 1:
        return Cut(shortest, 1, 1), across

    def cost(run: int) -> float:
        """Reads of shared memory, and threads that are idle or tiles that are extra."""
        cut = Cut(run, width, warps)
        row = across * work.itemsize
        if across < lanes or (lanes > 1 and row % 64 == 0):
            row += 16  # its image is padded
        line = length * row + 16 * (length * row % 32 == 0)
        places = _first_warp(cut, 1 if tiles > 1 else WARP, across)
        offsets = tuple(s * line + a * row + b * work.itemsize for s, a, b in places)
        conflicts = bank_conflicts(offsets, _storage(work.itemsize))
        return conflicts + 4 * ceil_div(length, cut.steps) / tiles + 2 * run / shortest

    runs = range(max(shortest - 8, 1) if tiles > 1 else shortest, shortest + 4)
    limit = min(max(longest, shortest + 3 * (tiles == 1)), setting.longest_run)
    return Cut(min((run for run in runs if run <= limit), key=cost), width, warps), across


def _storage(itemsize: int) -> Storage:
    return Storage(BY_NAME[f"uint{8 * min(itemsize, 8)}"], ceil_div(itemsize, 8))
