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

_PATIENCE_SECONDS = 60
_IMPORT = """
import time
import numpy

print(flush=True)
input()
start = time.perf_counter()
import scanforge
print(time.perf_counter() - start)
"""
_FIRST_CALL = """
import os, time
import {libraries}
from scanforge._bench.cases import Case
from scanforge._bench.contenders.ours import public_call

print(flush=True)
os.environ["SCANFORGE_CACHE_DIR"] = input()
call, x = public_call({case!r}), {make_input}
start = time.perf_counter()
call(*[x] * {arity})
{wait}
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""
_FIRST_STEP = """
import os, time
from scanforge._bench.cases import Case
from scanforge._bench.steps.first_call import prepared

call = prepared({device!r}, {case!r})
print(flush=True)
os.environ["SCANFORGE_CACHE_DIR"] = input()
start = time.perf_counter()
call()
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""
_LIBRARIES = {"cpu": "numpy, ml_dtypes", "cuda": "torch"}
_MAKE_INPUT = {
    "cpu": "numpy.ones({case.shape}, '{case.dtype}')",
    "cuda": "torch.ones({case.shape}).to(torch.{case.dtype}).cuda()",
}
_WAIT = {"cpu": "", "cuda": "torch.cuda.synchronize()"}


class Startup:
    """Processes that have done their slow, untimed imports, and wait for their turn."""

    def __init__(self, device: str, case: Case):
        self._stages = {stage: _start(script) for stage, script in _scripts(device, case).items()}
        for child in self._stages.values():
            assert child.stdout
            child.stdout.readline()

    def measure(self) -> dict[str, Timing]:
        try:
            with tempfile.TemporaryDirectory() as empty_cache:
                return {stage: _finish(child, empty_cache) for stage, child in self._stages.items()}
        except ChildProcessError as error:
            return {OURS: failure(error)}
        finally:
            for child in self._stages.values():
                with child:
                    child.kill()


def _scripts(device: str, case: Case) -> dict[str, str]:
    if case.model:
        return {"first call, compiling": _FIRST_STEP.format(device=device, case=case)}
    first_call = _FIRST_CALL.format(
        libraries=_LIBRARIES[device],
        case=case,
        make_input=_MAKE_INPUT[device].format(case=case),
        arity=len(operands(case)),
        wait=_WAIT[device],
    )
    return {
        "import, after NumPy": _IMPORT,
        "first call, compiling": first_call,
        "first call, from disk": first_call,
    }


def _start(script: str) -> subprocess.Popen[str]:
    search_path = [str(Path(scanforge.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        text=True,
    )


def _finish(child: subprocess.Popen[str], cache: str) -> Timing:
    try:
        seconds, errors = child.communicate(f"{cache}\n", _PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"stopped after {_PATIENCE_SECONDS} s") from None
    if child.returncode:
        raise ChildProcessError(errors.strip().rpartition("\n")[2])
    return Timing(status="ok", seconds=round(float(seconds), 6))
