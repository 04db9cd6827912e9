"""A dense input, in any order of dimensions, needs no temporary array of its own size."""

import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from reference import sample
from targets import describe

import scanforge as sf

SHAPE = (128, 128, 128)
SLACK = sample(SHAPE).nbytes // 5  # less than an array of bools


def peak_bytes(target, call):
    call()  # compiles
    if target.name == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_allocates_only_its_result(target, call):
    assert call().nbytes <= peak_bytes(target, call) < call().nbytes + SLACK


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=describe)
@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_a_scan_in_any_order(kernel_target, order, axis):
    x = kernel_target.array(sample(SHAPE).transpose(order))
    assert_allocates_only_its_result(kernel_target, lambda: sf.cumsum(x, axis))


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda x: sf.logcumsumexp(x, 0, reverse=True, exclusive=True), id="reverse"),
        pytest.param(lambda x: sf.cumsum(x, 1, dtype="float64", include_initial=True), id="dtype"),
        pytest.param(sf.isfinite, id="isfinite"),
        pytest.param(lambda x: sf.all_finite([x, x]), id="all_finite"),
        pytest.param(lambda x: sf.nextafter(x, x[0]), id="nextafter"),
        pytest.param(lambda x: sf.ulp_distance(x, 1.0), id="ulp_distance"),
    ],
)
def test_options_and_other_functions(kernel_target, call):
    x = kernel_target.array(sample(SHAPE).transpose(2, 0, 1))
    assert peak_bytes(kernel_target, lambda: call(x)) < call(x).nbytes + SLACK


@pytest.mark.parametrize("axis", [0, 2])
def test_a_scan_in_place_allocates_nothing_of_its_size(kernel_target, axis):
    x = kernel_target.array(sample(SHAPE), writable=True)
    assert peak_bytes(kernel_target, lambda: sf.cumsum(x, axis, out=x)) < SLACK


@pytest.mark.parametrize("gate", [0.5, sample(128)], ids=["scalar", "one for each channel"])
def test_a_gate_is_broadcast_without_a_copy(kernel_target, gate):
    a = kernel_target.array(gate) if isinstance(gate, np.ndarray) else gate
    b = kernel_target.array(sample(SHAPE))
    assert_allocates_only_its_result(kernel_target, lambda: sf.linear_recurrence(a, b, 1))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "options",
    [
        {"where": sample(128, "bool"), "segments": np.arange(128) // 9},
        {"offsets": np.array([0, 9, 128])},
    ],
    ids=describe,
)
def test_options_along_the_axis_are_broadcast_without_a_copy(kernel_target, options):
    x = kernel_target.array(sample(SHAPE))
    options = {name: kernel_target.array(value) for name, value in options.items()}
    assert_allocates_only_its_result(kernel_target, lambda: sf.cumsum(x, 1, **options))
