"""A peer that hangs or crashes costs its own figure and no more."""

import os
import time
from dataclasses import replace

import pytest

from scanforge._bench import workers
from scanforge._bench.cases import Case
from scanforge._bench.measure import Settings

CASE = Case("grid", "cumsum", "float32", "flat", (8,), 0)


class TroubledBench:
    """Each peer does what its name says."""

    def __init__(self, settings, on_turn):
        self.peers, self.on_turn, self.given_up = settings.peers, on_turn, {}

    def measure(self, case):
        if case.name == "no reference":
            raise RuntimeError("nor this")
        for peer in self.peers:
            if (case, peer) not in self.given_up:
                self.on_turn(peer)
                if peer == "hangs":
                    time.sleep(600)
                if peer == "crashes":
                    os._exit(1)
                raise RuntimeError("an illegal memory access")
        return {peer: timing["note"] for (_, peer), timing in self.given_up.items()}

    def prepare(self, case):
        raise RuntimeError("no peer's fault")


def test_a_worker_outlives_its_peers(monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 2)
    worker = workers.Worker(Settings("cpu", ("hangs", "crashes", "faults")), TroubledBench)
    try:
        assert worker.run("measure", CASE) == {
            "hangs": "TimeoutError: stopped after 2 s",
            "crashes": "ChildProcessError: its process died",
            "faults": "ChildProcessError: RuntimeError: an illegal memory access",
        }
        with pytest.raises(ChildProcessError, match=r"cannot prepare cumsum.*no peer's fault"):
            worker.run("prepare", CASE)
        timings = worker.measure(replace(CASE, name="no reference"))["timings"]
        assert timings["scanforge"]["note"].endswith("nor this")
        assert len(worker.measure(CASE)) == 3
    finally:
        worker.close()
