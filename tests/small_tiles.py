"""Tiles so small that a few thousand elements cross every kind of seam."""

import contextlib
from unittest import mock

from scanforge._backends.gpu import tiling, tuning
from scanforge._engine.devices import forget_plans

# Tiles of rows have two warps and runs of up to 3. Those of columns have 4 members to a warp.
_SMALL = {"threads": 64, "longest_run": 3, "row_bytes": 32, "lead_kib": 2}
CHAINS = {
    # Each tile waits for its predecessor, and past 32 of them the recent ones are summed apart.
    "relayed": {"relay_kib": 0},
    "one look": {"relay_kib": 10**9, "most_looks": 1, "most_words": 1},
    "several looks": {"relay_kib": 10**9, "most_looks": 4, "most_words": 3, "bundle_kib": 1},
}


@contextlib.contextmanager
def shrunk(chain):
    table = tuning.setting_for

    def setting_for(*work):
        return table(*work)._replace(**_SMALL, **CHAINS[chain])

    forget_plans()
    with mock.patch.object(tuning, "setting_for", setting_for):
        yield
    forget_plans()


@contextlib.contextmanager
def crowded():
    """Tiles take as many short lines as they do in a large array."""
    forget_plans()
    with mock.patch.object(tiling, "_ENOUGH_BLOCKS", 1):
        yield
    forget_plans()
