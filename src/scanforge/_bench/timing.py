"""Medians within a time budget."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from scanforge._bench.cases import Array
from scanforge._bench.devices.base import Call, Stopwatch

_MOST_REPEATS = 200
_CALLS_PER_BATCH = 20


def median_seconds(stopwatch: Stopwatch, budget: float, at_least: int) -> tuple[float, int]:
    """The median and the number of runs. A slow call may overrun the budget to get three."""
    samples: list[float] = []
    start = time.perf_counter()
    while len(samples) < _MOST_REPEATS:
        samples.append(stopwatch())
        allowed = budget if len(samples) >= 3 else 4 * budget
        if len(samples) >= at_least and time.perf_counter() - start > allowed:
            break
    return statistics.median(samples), len(samples)


def back_to_back(call: Call, finish: Callable[[Array], None]) -> Stopwatch:
    """Times a call as a loop feels it: on the host's clock, with warm caches."""

    def run() -> float:
        finish(call())
        start = time.perf_counter()
        for _ in range(_CALLS_PER_BATCH - 1):
            call()
        finish(call())
        return (time.perf_counter() - start) / _CALLS_PER_BATCH

    return run
