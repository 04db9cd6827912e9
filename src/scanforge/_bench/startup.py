"""The cost of the import and of a first call, each in a new process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import scanforge
from scanforge._bench.cases import Case
from scanforge._bench.inputs import operands
from scanforge._bench.results import OURS, Timing, failure

_SCRIPT = """
import time
import numpy

start = time.perf_counter()
import scanforge
print(time.perf_counter() - start)

{make_input}
start = time.perf_counter()
scanforge.{case.function}(*[x] * {arity}, **{case.keywords})
{wait}
print(time.perf_counter() - start)
"""
_MAKE_INPUT = {
    "cpu": "import ml_dtypes; x = numpy.ones({case.shape}, '{case.dtype}')",
    "cuda": "import torch; x = torch.ones({case.shape}).to(torch.{case.dtype}).cuda()",
}
_WAIT = {"cpu": "", "cuda": "torch.cuda.synchronize()"}


def measure(device: str, case: Case) -> dict[str, Timing]:
    make_input = _MAKE_INPUT[device].format(case=case)
    arity = len(operands(case))
    script = _SCRIPT.format(case=case, arity=arity, make_input=make_input, wait=_WAIT[device])
    try:
        with tempfile.TemporaryDirectory() as empty_cache:
            first_import, cold = _run(script, empty_cache)
            second_import, cached = _run(script, empty_cache)
    except ChildProcessError as error:
        return {OURS: failure(error)}
    stages = {
        "import, after NumPy": min(first_import, second_import),
        "first call, compiling": cold,
        "first call, from disk": cached,
    }
    return {stage: Timing(status="ok", seconds=round(time, 6)) for stage, time in stages.items()}


def _run(script: str, cache: str) -> list[float]:
    search_path = [str(Path(scanforge.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "SCANFORGE_CACHE_DIR": os.path.join(cache, "scanforge"),
    }
    child = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    if child.returncode:
        raise ChildProcessError(child.stderr.strip().rpartition("\n")[2])
    return [float(line) for line in child.stdout.split()]
