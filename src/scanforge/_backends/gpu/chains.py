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
_MOST_WORDS = 20


class SlotWords(NamedTuple):
    state: int
    levels: int


class Chain(NamedTuple):
    """It fixes the order of combination, so it must not depend on the batch."""

    # How many totals each member of a team takes; 0 if each tile waits for its predecessor alone.
    looks: int = 0
    group: int = 1
    groups: int = 1

    @property
    def sums_apart(self) -> bool:
        return self.groups > WARP


def chain_for(grid: Grid, setting: Setting, position_bytes: int, members: int, words: int) -> Chain:
    """Groups wait for one another in turn, so each must take longer to read than such a wait."""
    steps = grid.counts[AXIS]
    step_bytes = grid.extents[AXIS] * grid.dims[LANE].size * position_bytes
    if steps <= _FEW_TILES or step_bytes >= setting.relay_kib * 1024:
        return Chain(0, 1, steps)
    wanted, looks = min(steps, setting.group_kib * 1024 / step_bytes), 1
    while looks * members < wanted and looks < setting.most_looks and 2 * looks * words <= _MOST_WORDS:
        looks *= 2
    return Chain(looks, looks * members, ceil_div(steps, looks * members))


def bundled(grid: Grid, chain: Chain, setting: Setting, tile_bytes: int) -> Grid:
    """Takes turns among enough strips that a tile's predecessors are mostly done."""
    across = grid.counts[LANE]
    wanted = rounded_up(ceil_div(setting.bundle_kib * 1024, tile_bytes), across)
    bundles = ceil_div(grid.strips, wanted)
    return grid._replace(bundle=rounded_up(ceil_div(grid.strips, bundles), across))


class Scratch(NamedTuple):
    # For each kernel: where its counter, its totals and its carries are.
    offsets: Sequence[tuple[int, int, int]]
    # The checkpoints follow what must start as zeros.
    zeroed: int
    size: int


def scratch_for(grid: Grid, chain: Chain, kernels: Sequence[SlotWords], checkpoint: int) -> Scratch:
    steps, lines = grid.counts[AXIS], grid.strips * grid.extents[LANE]
    offsets, end = [], 0
    for state, levels in kernels:
        totals = 8 * lines * steps * state * bool(chain.looks)
        carries = 8 * lines * chain.groups * ((1 + chain.sums_apart) * state + levels)
        offsets.append((end, end + _COUNTER_BYTES, end + _COUNTER_BYTES + totals))
        end += rounded_up(_COUNTER_BYTES + totals + carries, _COUNTER_BYTES)
    return Scratch(offsets, end, end + grid.strips * steps * grid.threads * checkpoint)


def describe(arguments: Arguments, chain: Chain, offsets: Sequence[int], checkpoints: int) -> None:
    counter, totals, carries = offsets
    arguments.int64("counter", counter)
    arguments.int64("chain.totals", totals)
    arguments.int64("chain.carries", carries)
    arguments.int64("chain.checkpoints", checkpoints)
    arguments.divisor("chain.group", chain.group, fixed=True)
    arguments.int32("chain.groups", chain.groups)
