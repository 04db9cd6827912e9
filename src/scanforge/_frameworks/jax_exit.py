"""Lets XLA's pending CPU programs end before Python does.

A custom call that enters Python while it shuts down loses its thread, and XLA then waits for ever.
"""

from __future__ import annotations

import atexit
import functools
import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@functools.cache
def finish_programs_at_exit() -> None:
    atexit.register(_finish_programs, os.getpid())


def _finish_programs(process: int) -> None:
    if os.getpid() != process:  # a forked child has none of XLA's threads
        return
    # Dropped results cannot be waited for. But XLA runs each device's programs in order, and
    # likewise those that span devices, so a last one in each of these queues will do.
    devices = tuple(jax.local_devices(backend="cpu"))
    for group in {devices, *zip(devices)}:
        mesh = Mesh(group, ("devices",))
        with jax.set_mesh(mesh), jax.transfer_guard("allow"):
            sharding = NamedSharding(mesh, PartitionSpec("devices"))
            (~jax.device_put(np.zeros(len(group), bool), sharding)).block_until_ready()
