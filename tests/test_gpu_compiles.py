"""Each kind of kernel compiles for each supported GPU, which needs none to be present."""

import os
import re
import subprocess
import sys

import gpu_emulator
import pytest
import torch
from scanforge._backends.gpu.routine import Runtime

import scanforge as sf
from scanforge._backends.gpu import compiler, dialects, driver

TARGETS = {
    "sm_80": compiler.Target("cuda", 80, 32),
    "sm_90": compiler.Target("cuda", 90, 32),
    "sm_100": compiler.Target("cuda", 100, 32),
    "gfx942": compiler.Target("hip", "gfx942", 64),
}


class Compiling(Runtime):
    def __init__(self, target):
        self.target = target
        self.dialect = dialects.NVIDIA if target.backend == "cuda" else dialects.PORTABLE

    def bind(self, kernel, programs, parameters):
        compiled = compiler.compile_with_triton(kernel, self.target)
        assert compiled.kernel.startswith(b"\x7fELF")
        assert compiled.metadata.shared <= 64 * 1024
        if self.target.backend == "cuda":
            hidden = len(re.findall(r"\.param .* kernel_param_", compiled.asm["ptx"]))
            assert 0 <= hidden - len(kernel.signature) <= driver._HIDDEN_ARGUMENTS
        print("compiled")
        return lambda words, stream: None

    def zeroing(self, size):
        return lambda words, stream: None


def call_each_kind_of_kernel():
    sf.cumsum(torch.empty(8, 40, dtype=torch.bfloat16), 1, include_initial=True)
    sf.cumsum(torch.empty(2, 9000, 64, dtype=torch.int32), 1, reverse=True)
    sf.logcumsumexp(torch.empty(8, 2000, dtype=torch.complex64), 1)
    sf.logcumsumexp(torch.empty(2**16, requires_grad=True), 0).sum().backward()
    sf.nextafter(torch.empty(99, 99, dtype=torch.float16).T, torch.empty(99, 99), steps=2)
    sf.linear_recurrence(torch.empty(8), torch.empty(9, 8), 0, offsets=[0, 2, 9])
    sf.nextafter(torch.empty(64, dtype=torch.float8_e4m3fn), 0)
    sf.all_finite(torch.empty(9000, dtype=torch.float8_e5m2))


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_compile(name):
    # In a process of its own: one that has imported Triton for its interpreter cannot compile.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, name]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("compiled") == 13


if __name__ == "__main__":
    with gpu_emulator.running_on(Compiling(TARGETS[sys.argv[1]])):
        call_each_kind_of_kernel()
