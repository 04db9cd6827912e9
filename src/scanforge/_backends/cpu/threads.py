"""How many threads a call may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator

_chosen = 0
# Called after each change, for native code that cannot ask.
followers: list[Callable[[], None]] = []


def get_num_threads() -> int:
    return _chosen or _default()


def set_num_threads(n: int) -> None:
    global _chosen
    _chosen = n
    for follow in followers:
        follow()


@functools.cache
def _default() -> int:
    return default_count()


# A child is often given cores of its own.
os.register_at_fork(after_in_child=_default.cache_clear)
os.register_at_fork(after_in_child=followers.clear)


def default_count() -> int:
    """The cores that this process may use, and no more than OMP_NUM_THREADS."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    with contextlib.suppress(ValueError):  # OpenMP allows a list: one count per level of nesting
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    limits += cgroup_quotas("/sys/fs/cgroup", _read("/proc/self/cgroup"))
    return min(limit for limit in limits if limit > 0)


def cgroup_quotas(root: str, memberships: str) -> Iterator[int]:
    """The quotas, in cores, of the process's control groups and of their ancestors."""
    for membership in memberships.splitlines():
        controllers, _, path = membership.partition(":")[2].partition(":")
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{root}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        steps = path.rstrip("/").split("/")
        for depth in range(len(steps)):
            folder = mount + "/".join(steps[: depth + 1])
            fields = " ".join(_read(f"{folder}/{name}") for name in files).split()
            if len(fields) == 2 and all(field.isdigit() for field in fields):
                yield math.ceil(int(fields[0]) / int(fields[1]))


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
