"""What only the host can check of the GPU kernels: AMD's wavefronts, and every access."""

import os
import subprocess
import sys

import gpu_emulator
import gpu_memory_checks
import numpy as np
import pytest
import reference
import small_tiles
from targets import TorchTarget

import scanforge as sf


@pytest.mark.parametrize("chain", small_tiles.CHAINS)
def test_wavefronts_of_64_change_no_bit(chain):
    target = TorchTarget("emulator")

    def results(wavefront):
        with gpu_emulator.emulating(wavefront=wavefront), small_tiles.shrunk(chain):
            for shape in [(9, 1), (7001, 1), (300, 24)]:
                x = reference.sample(shape)
                yield target.check_scan("logcumsumexp", x, 0, reverse=True)
            yield target.gradient(lambda x: sf.logcumsumexp(x, 0), x)

    for narrow, wide in zip(list(results(32)), list(results(64)), strict=True):
        assert narrow.tobytes() == wide.tobytes()


def test_the_other_schedules_with_wavefronts_of_64():
    with gpu_emulator.emulating(wavefront=64), small_tiles.shrunk("one look"):
        gpu_memory_checks.check_scans()
        gpu_memory_checks.check_maps()
        gpu_memory_checks.check_walks()


def test_a_wait_that_would_never_end_is_reported():
    class Uncleared(gpu_emulator.Emulator):
        """Its first block draws the second ticket."""

        def bind(self, kernel, blocks, threads, shared_bytes, words, constants, cleared_bytes=0):
            run = super().bind(kernel, 1, threads, shared_bytes, words, constants)
            scratch = np.zeros(cleared_bytes, "uint8")
            scratch[0] = 1
            return lambda given, stream: run([*given[:-1], scratch.ctypes.data], stream)

    with gpu_emulator.running_on(Uncleared()), pytest.raises(AssertionError, match="waits"):
        sf.cumsum(np.ones(30_000, "float32"))


def test_no_access_strays():
    def sanitized(*arguments):
        asan = subprocess.check_output(["c++", "-print-file-name=libasan.so"], text=True).strip()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "LD_PRELOAD": asan,
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
        command = [sys.executable, gpu_memory_checks.__file__, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    result = sanitized()
    assert result.returncode == 0, result.stderr[-3000:]
    assert "heap-buffer-overflow" in sanitized("--read-too-far").stderr
