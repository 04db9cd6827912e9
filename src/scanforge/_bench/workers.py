"""Running the cases, in this process or in several."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from scanforge._bench.cases import Case
from scanforge._bench.measure import Bench, Settings
from scanforge._bench.results import OURS, Record, Timing, failure, new_record

# A GPU stays busy for a moment after a process has left it.
_SETTLING_SECONDS = 0.1
# For one contender to compile one case, or to be timed on it beyond its budget.
_PATIENCE_SECONDS = 90.0


def measure_here(settings: Settings, cases: Sequence[Case]) -> Iterator[tuple[Case, Record]]:
    bench = Bench(settings)
    for case in cases:
        yield case, bench.measure(case)


def measure_in_workers(
    settings: Settings, cases: Sequence[Case], jobs: int, on_prepared: Callable[[], object]
) -> Iterator[tuple[Case, Record]]:
    """All workers compile at once, each taking the next case; then each times its own, alone.

    Timing in the process that compiled spares loading every peer's kernels a second time.
    """
    workers = [Worker(settings) for _ in range(min(jobs, len(cases)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def prepare(case: Case) -> Worker:
        worker = idle.get()
        try:
            with suppress(ChildProcessError):  # `measure` meets it again, and reports it
                worker.run("prepare", case)
        finally:
            idle.put(worker)
        return worker

    threads = ThreadPoolExecutor(len(workers))
    try:
        owners = {case: threads.submit(prepare, case) for case in cases}
        for prepared in as_completed(owners.values()):
            prepared.result()
            on_prepared()
        for worker in workers:
            for case in cases:
                if owners[case].result() is worker:
                    yield case, worker.measure(case)
            worker.close()  # the only way to get JAX's memory back
            time.sleep(_SETTLING_SECONDS)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


class Worker:
    """A `Bench` in a process that is replaced when a contender hangs or brings it down."""

    def __init__(self, settings: Settings, make_bench: Callable[..., Bench] = Bench):
        self._settings, self._make_bench = settings, make_bench
        self._patience = _PATIENCE_SECONDS + 5 * (settings.budget or 0)
        self._given_up: dict[tuple[Case, str], Timing] = {}
        self._is_closed = False
        self._start()

    def run(self, method: str, case: Case) -> Any:
        while True:
            contender = None
            try:
                self._pipe.send((method, case, self._given_up))
                while True:
                    if not self._pipe.poll(self._patience if contender else None):
                        raise TimeoutError(f"stopped after {self._patience:.0f} s")
                    kind, content = self._pipe.recv()
                    if kind == "done":
                        return content
                    if kind == "error":
                        raise ChildProcessError(content)
                    contender = content
            except (OSError, EOFError) as error:
                reason = error if str(error) else ChildProcessError("its process died")
                if not self._is_closed:
                    self._stop()
                    self._start()
                if contender is None or self._is_closed:
                    raise ChildProcessError(f"cannot {method} {case}: {reason}") from None
                self._given_up[case, contender] = failure(reason)

    def measure(self, case: Case) -> Record:
        """A failure costs this case, and not the rest of the run."""
        try:
            record: Record = self.run("measure", case)
        except ChildProcessError as error:
            record = new_record(case)
            record["timings"][OURS] = failure(error)
        return record

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        arguments = self._make_bench, self._settings, far_end
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()

    def _stop(self) -> None:
        # An orderly exit would spend seconds on taking the peers' compilers apart.
        self._process.kill()
        self._process.join()


def _serve(make_bench: Callable[..., Bench], settings: Settings, pipe: Connection) -> None:
    _follow_parent()
    bench = make_bench(settings, lambda contender: pipe.send(("turn", contender)))
    while True:
        method, case, given_up = pipe.recv()
        bench.given_up |= given_up
        try:
            pipe.send(("done", getattr(bench, method)(case)))
        except Exception as error:  # a fault on the GPU, which ends all work in this process
            pipe.send(("error", failure(error)["note"]))


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()
