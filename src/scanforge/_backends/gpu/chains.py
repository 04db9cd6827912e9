"""How the tiles of long lines take turns, and their scratch memory. See `chain.cuh`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from scanforge._backends.gpu.arguments import Arguments
from scanforge._backends.gpu.images import AXIS, LANE, Grid, ceil_div, rounded_up
from scanforge._backends.gpu.tiling import WARP
from scanforge._backends.gpu.tuning import Setting

# A ticket counter has a line of the cache to itself.
_COUNTER_BYTES = 128
# So few tiles may as well wait for one another in turn.
_FEW_TILES = 4
# That a member reads at once.
_MOST_WORDS = 24
_REGIONS = ("counter", "link_totals", "span_carries", "tile_totals", "tile_carries")


class SlotWords(NamedTuple):
    state: int
    levels: int


class Chain(NamedTuple):
    """But for the lags, it fixes the order of combination, so it must not depend on the batch."""

    # How many totals each member of a team takes; 0 if each link waits for its predecessor alone.
    looks: int = 0
    span: int = 1
    links: int = 1
    carry_lag: int = 0
    result_lag: int = 0

    @property
    def spans(self) -> int:
        return ceil_div(self.links, self.span)

    @property
    def sums_apart(self) -> bool:
        return self.spans > WARP


def chain_for(
    grid: Grid, setting: Setting, position_bytes: int, members: int, words: int
) -> tuple[Grid, Chain]:
    """Also puts the tiles in order. A team has `members`, and a state has `words`."""
    steps, across = grid.counts[AXIS], grid.counts[LANE]
    tile_bytes = grid.extents[AXIS] * grid.extents[LANE] * position_bytes
    looks = 1
    wanted = min(steps, setting.group * (setting.row_groups if members == WARP else 1))
    while looks * members < wanted and 2 * looks * words <= _MOST_WORDS and looks < 16:
        looks *= 2

    if steps > setting.most_chained:
        # Strips take turns by group: a group is soon complete, and neighbours are read together.
        groups = ceil_div(steps, min(looks * members, wanted))
        grid = grid._replace(places=ceil_div(steps, groups), turns=groups)
        # A small array has no use for a lag of most of its tiles.
        lags = (kib * 1024 // tile_bytes for kib in (setting.carry_lag_kib, setting.result_lag_kib))
        first, second = (min(lag, grid.tickets // 2) + 1 for lag in lags)
        return grid, Chain(looks, looks * members, groups, first, first + second + grid.places)

    # With enough strips taking turns, a tile's predecessors are mostly done.
    bundles = ceil_div(grid.strips, rounded_up(setting.bundle_kib * 1024 // tile_bytes + 1, across))
    grid = grid._replace(bundle=rounded_up(ceil_div(grid.strips, bundles), across))
    if steps <= _FEW_TILES or across * tile_bytes >= setting.relay_kib * 1024:
        return grid, Chain(0, 1, steps)
    return grid, Chain(looks, looks * members, steps)


class Scratch(NamedTuple):
    # For each kernel, where its `_REGIONS` are.
    offsets: Sequence[Sequence[int]] = ((0,) * len(_REGIONS),)
    # The checkpoints follow what must start as zeros.
    zeroed: int = 0
    size: int = 0

    def describe(self, arguments: Arguments, grid: Grid, chain: Chain, kernel: int, second_tile: int) -> None:
        for name, offset in zip(_REGIONS, self.offsets[kernel], strict=True):
            arguments.int64(f"chain.{name}", offset)
        arguments.int64("chain.checkpoints", self.zeroed)
        arguments.divisor("chain.span", chain.span, fixed=True)
        arguments.int32("chain.links", chain.links)
        arguments.int32("chain.spans", chain.spans)
        arguments.int32("chain.tickets", grid.tickets)
        arguments.int32("chain.carry_lag", chain.carry_lag)
        arguments.int32("chain.result_lag", chain.result_lag)
        arguments.int32("chain.second_tile", second_tile)


def scratch_for(grid: Grid, chain: Chain, kernels: Sequence[SlotWords], checkpoint: int) -> Scratch:
    """`checkpoint` is the bytes that each thread saves."""
    steps, lines = grid.counts[AXIS], grid.strips * grid.extents[LANE]
    offsets: list[list[int]] = []
    end = 0
    for state, levels in kernels:
        tiles = steps * bool(chain.result_lag)
        words = (
            chain.links * state * bool(chain.looks),
            chain.spans * (state + levels + state * chain.sums_apart) * (chain.spans > 1),
            tiles * state,
            tiles * (state + levels),
        )
        offsets.append([])
        for size in (_COUNTER_BYTES, *(8 * count * lines for count in words)):
            offsets[-1].append(end)
            end += rounded_up(size, _COUNTER_BYTES)
    return Scratch(offsets, end, end + grid.strips * steps * grid.threads * checkpoint)
