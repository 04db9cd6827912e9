"""What a GPU would allocate and compile for the benchmark's steps. No kernel runs."""

import gpu_emulator
import pytest
import torch

import scanforge as sf
from scanforge._backends.gpu.runtime import Runtime
from scanforge._engine import devices, walk


class Noting(Runtime):
    """Notes the kernels that are only asked for once another walk has been waited for."""

    def __init__(self):
        self.prepared, self.late, self.bound = set(), set(), set()

    def prepare(self, kernel):
        if self.bound and kernel not in self.prepared:
            self.late.add(kernel)
        self.prepared.add(kernel)

    def bind(self, kernel, *sizes):
        self.bound |= {kernel} & self.prepared
        return lambda words, stream: None


def leaf(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, requires_grad=True)


def gated(h, x):
    h = h + sf.math.sigmoid(x[0]) * (x[1] - h)
    return h, h


CALLS = {
    "whole": lambda: sf.scan(gated, 0.0, (leaf(2, 100, 40), leaf(2, 100, 40)), 1)[1],
    "cut and packed": lambda: sf.scan(
        gated, 0.0, (leaf(8192, 40), leaf(8192, 40)), offsets=torch.tensor([0, 99, 8192])
    )[1],
    "a combine in chunks": lambda: sf.associative_scan(
        lambda a, b: a @ b, leaf(2, 1024, 4, 4), 1, identity=torch.eye(4), core_ndim=2
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_kernels_of_both_passes_compile_at_once(name):
    with gpu_emulator.running_on(runtime := Noting()):
        result = CALLS[name]()
        result.backward(torch.empty_like(result))
    assert len(runtime.bound) > 1 and runtime.bound == runtime.prepared and not runtime.late


def test_a_backward_pass_from_one_result_of_two_compiles_at_once():
    with gpu_emulator.running_on(runtime := Noting()):
        _, states = sf.associative_scan(
            lambda a, b: (b[0] @ a[0], b[0] @ a[1] + b[1]),
            (leaf(2, 1024, 4, 4), leaf(2, 1024, 4, 1)),
            1,
            identity=(torch.eye(4), 0.0),
            core_ndim=2,
        )
        runtime.bound.clear()
        guessed = set(runtime.prepared)
        states.backward(torch.empty_like(states))
    assert len(runtime.prepared - guessed) > 1 and not runtime.late


def test_no_backward_pass_compiles_unless_one_is_recorded():
    with gpu_emulator.running_on(runtime := Noting()), torch.no_grad():
        CALLS["whole"]()
    assert len(runtime.prepared) == 1


# mamba-ssm 2.3.2 peaks at a little over five arrays like `u` on each of these shapes.
@pytest.mark.parametrize("shape", [(8, 2048, 1536), (4, 4096, 4096), (1, 8192, 2048)])
def test_a_selective_scan_needs_at_most_half_as_much_memory_again(shape, monkeypatch):
    (batch, length, channels), scratch, arrays = shape, [], []
    runner, run = devices.runner, walk.run

    def noted(*arguments):
        results = run(*arguments)
        arrays.extend(x.nbytes for x in results)
        return results

    monkeypatch.setattr(walk, "run", noted)
    monkeypatch.setattr(
        devices, "runner", lambda x, *rest: scratch.append(x.scratch_bytes) or runner(x, *rest)
    )
    u, delta, z = (leaf(batch, channels, length, dtype=torch.bfloat16) for _ in range(3))
    B, C = (leaf(batch, 16, length, dtype=torch.bfloat16) for _ in range(2))
    inputs = u, delta, leaf(channels, 16), B, C, leaf(channels), z, leaf(channels)
    with gpu_emulator.running_on(Noting()):
        y = sf.selective_scan(*inputs, delta_softplus=True)
        torch.autograd.grad(y, inputs, torch.empty_like(y))
    assert 4 * u.nbytes < sum(arrays) + max(scratch) <= 1.5 * 5 * u.nbytes
