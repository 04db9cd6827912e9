"""Running the cases, in this process or in several."""

from __future__ import annotations

import functools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

from scanforge._bench.cases import Case
from scanforge._bench.measure import Bench, Settings
from scanforge._bench.results import Record

# A GPU stays busy for a moment after a process has left it.
_SETTLING_SECONDS = 0.1


def measure_here(settings: Settings, cases: Sequence[Case]) -> Iterator[tuple[Case, Record]]:
    bench = Bench(settings)
    for case in cases:
        yield case, bench.measure(case)


def measure_in_workers(
    settings: Settings, cases: Sequence[Case], jobs: int, on_prepared: Callable[[], object]
) -> Iterator[tuple[Case, Record]]:
    """All workers compile their shares at once; then each in turn times its own, alone.

    Timing in the process that compiled spares loading every peer's kernels a second time.
    """
    context = multiprocessing.get_context("spawn")
    shares = {
        ProcessPoolExecutor(1, context, _follow_parent): cases[first::jobs]
        for first in range(min(jobs, len(cases)))
    }
    already_running = set(multiprocessing.active_children())
    try:
        pending = [
            worker.submit(_prepare, settings, case)
            for worker, share in shares.items()
            for case in share
        ]
        for prepared in as_completed(pending):
            prepared.result()
            on_prepared()
        for worker, share in shares.items():
            for case in share:
                yield case, worker.submit(_measure, settings, case).result()
            worker.shutdown()  # the only way to get JAX's memory back
            time.sleep(_SETTLING_SECONDS)
    finally:
        for process in set(multiprocessing.active_children()) - already_running:
            process.kill()


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()


_bench = functools.cache(Bench)


def _prepare(settings: Settings, case: Case) -> None:
    try:
        _bench(settings).prepare(case)
    except Exception as error:  # a fault on the GPU, which ends all work in this process
        error.add_note(f"while compiling {case}")
        raise


def _measure(settings: Settings, case: Case) -> Record:
    return _bench(settings).measure(case)
