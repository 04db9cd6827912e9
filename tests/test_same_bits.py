"""The bits of a result depend on neither the run, the number of threads nor the batch."""

from functools import partial

import numpy as np
import pytest
import torch
from inputs import CROSSINGS, gates, operands_for, options_for
from reference import SCANS, assert_identical, sample
from targets import LENGTH, LONG, ROUTES, TorchTarget, describe
from torch.autograd import forward_ad

import scanforge as sf

# Sums are tested in float64: a narrower result would round a change of order away.
OPERATIONS = [("cumsum", "float64"), ("logcumsumexp", "float32"), ("logcumsumexp", "complex64")]
SCHEDULES = [((2**20 + 3,), 0), ((3, LONG), 1), ((500, 1001), 1), ((LONG, 5), 0), ((700, 900), 0)]


def assert_all_identical(results):
    first, *others = results
    for other in others:
        assert_identical(other, first)


def with_each_thread_count(set_threads, call):
    for count in (1, 2, 7):
        set_threads(count)
        yield call()


def scan_gradient(target, scan, axis, x):
    return target.gradient(partial(getattr(sf, scan), axis=axis), x, np.cos(x))


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS)
@pytest.mark.parametrize(("shape", "axis"), SCHEDULES, ids=describe)
def test_with_any_number_of_threads(set_threads, scan, dtype, shape, axis):
    call = partial(getattr(sf, scan), sample(shape, dtype), axis)
    assert_all_identical(with_each_thread_count(set_threads, call))


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
def test_final_values_with_any_number_of_threads(set_threads, scan, dtype):
    x, options = sample((3, LONG), dtype), {"reverse": True, "initial": 1.5, "return_final": True}
    finals = with_each_thread_count(set_threads, lambda: getattr(sf, scan)(x, 1, **options)[1])
    assert_all_identical(finals)


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
@pytest.mark.parametrize(("shape", "axis"), SCHEDULES, ids=describe)
def test_gradients_with_any_number_of_threads(set_threads, scan, dtype, shape, axis):
    call = partial(scan_gradient, TorchTarget("torch"), scan, axis, sample(shape, dtype))
    assert_all_identical(with_each_thread_count(set_threads, call))


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
def test_the_gradient_of_a_shared_initial_with_any_number_of_threads(set_threads, scan, dtype):
    target = TorchTarget("torch")
    x = target.array(sample((LONG, 3), dtype))

    def gradient():
        return target.gradient(lambda s: getattr(sf, scan)(x, 1, initial=s), sample((), dtype))

    assert_all_identical(with_each_thread_count(set_threads, gradient))


@pytest.mark.parametrize("scan", SCANS)
def test_in_fifty_runs(kernel_target, scan):
    x = kernel_target.array(np.sin(np.arange(900_001.0)))
    assert len({kernel_target.numpy(getattr(sf, scan)(x)).tobytes() for _ in range(50)}) == 1


@pytest.mark.parametrize(("shape", "axis"), [((LONG,), 0), ((LONG, 5), 0)], ids=describe)
def test_gradients_in_ten_runs(torch_target, shape, axis):
    x = sample(shape)
    assert_all_identical(scan_gradient(torch_target, "logcumsumexp", axis, x) for _ in range(10))


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
@pytest.mark.parametrize(
    "shape",
    [
        (5000, LENGTH),
        (2000, 1001),
        (300, 4096),
        (9, LONG),
        (2000, LENGTH, 5),
        (300, 1001, 5),
        (3, LONG, 5),
    ],
    ids=describe,
)
def test_alone_and_in_a_batch(kernel_target, scan, dtype, shape):
    x, function = sample(shape, dtype), getattr(sf, scan)
    batch = kernel_target.run(function, x, 1)
    for i in (0, 1, len(x) - 1):
        assert_identical(kernel_target.run(function, x[i].copy(), 0), batch[i])


@pytest.mark.parametrize("shape", [(2000, LENGTH), (9, LONG), (300, LENGTH, 5)], ids=describe)
def test_gradients_alone_and_in_a_batch(torch_target, shape):
    x = sample(shape)
    batch = scan_gradient(torch_target, "logcumsumexp", 1, x)
    assert_identical(scan_gradient(torch_target, "logcumsumexp", 0, x[-2]), batch[-2])


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
@pytest.mark.parametrize("length", [4096, 2**18])
def test_at_any_address(kernel_target, scan, dtype, length):
    shifted = sample(length + 1, dtype)[1:]
    results = [kernel_target.run(getattr(sf, scan), x) for x in (shifted, shifted.copy())]
    assert_all_identical(results)


@pytest.mark.parametrize(("scan", "dtype"), OPERATIONS[:2])
def test_with_and_without_a_recorded_gradient(torch_target, scan, dtype):
    x = sample(LONG, dtype)
    inputs = torch_target.array(x), torch_target.variable(x)
    assert_all_identical(torch_target.numpy(getattr(sf, scan)(each)) for each in inputs)


def every_result(target, scan, operands, options):
    """A call's results and all its gradients."""
    leaves = list(map(target.variable, operands))
    options = {k: target.array(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    starts = [options["initial"].requires_grad_()] if "initial" in options else []
    results = getattr(sf, scan)(*leaves, **options)
    results = results if isinstance(results, tuple) else (results,)
    used = [result for result in results if result.requires_grad]
    cotangents = [result.detach().nan_to_num(0, 0, 0) + 0.1 for result in used]
    gradients = torch.autograd.grad(used, leaves + starts, cotangents)
    return [target.numpy(each) for each in (*results, *gradients)]


@pytest.mark.parametrize(
    ("scan", "route", "names"),
    [case for case in CROSSINGS if "long" in case[1] and "include_initial" not in case[2]],
)
def test_the_family_and_its_gradients_in_any_run_with_any_number_of_threads(
    torch_target, set_threads, scan, route, names
):
    shape, axis = ROUTES[route]
    arguments = scan, operands_for(scan, shape), options_for(scan, names, shape, axis)
    runs = with_each_thread_count(set_threads, partial(every_result, torch_target, *arguments))
    for results in zip(*runs, strict=True):
        assert_all_identical(results)


@pytest.fixture
def set_all_threads(set_threads):
    """PyTorch's too, since its own sums round by them."""
    before = torch.get_num_threads()
    yield lambda count: (set_threads(count), torch.set_num_threads(count))
    torch.set_num_threads(before)


@pytest.mark.cpu_only
@pytest.mark.parametrize("gate_shape", [(), (5,)], ids=describe)
def test_the_gradient_of_a_shared_gate_with_any_number_of_threads(
    torch_target, set_all_threads, gate_shape
):
    operands = np.full(gate_shape, 0.99, "float32"), sample((LONG, 5))

    def gradient():
        return every_result(torch_target, "linear_recurrence", operands, {"axis": 0})[1]

    assert_all_identical(with_each_thread_count(set_all_threads, gradient))


SHARING = {
    "masked gate": lambda s, x: sf.linear_recurrence(s, x, 1, where=x > -1),
    "term": lambda s, x: sf.linear_recurrence(x, s, 1),
    "initial": lambda s, x: sf.logcumsumexp(x, 1, initial=s),
    "empty segments": lambda s, x: sf.cumsum(x, 1, offsets=[0, 0, 2], initial=s, return_final=True)[
        1
    ],
    "nextafter": sf.nextafter,
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", SHARING)
def test_second_derivatives_in_a_shared_number_with_any_number_of_threads(
    torch_target, set_all_threads, case
):
    x = torch_target.array(sample((100_003, 2), "float64"))

    def derivatives():
        s = torch_target.variable(np.array(0.7))
        with forward_ad.dual_level():
            y, dy = forward_ad.unpack_dual(SHARING[case](forward_ad.make_dual(s, s * 1), x))
        (slope,) = torch.autograd.grad(y, s, x * y, create_graph=True)
        (backward,) = torch.autograd.grad(slope, s, retain_graph=True)
        (forward,) = torch.autograd.grad(dy, s, x)
        return torch_target.numpy(torch.stack([slope, backward, forward]))

    assert_all_identical(with_each_thread_count(set_all_threads, derivatives))


@pytest.mark.parametrize("scan", ["cumprod", "linear_recurrence"])
@pytest.mark.parametrize(
    "shape", [(5000, LENGTH), (5, LONG), (2000, LENGTH, 5), (3, LONG // 3, 5)], ids=describe
)
def test_a_product_or_recurrence_alone_and_in_a_batch(kernel_target, scan, shape):
    operands, function = operands_for(scan, shape), getattr(sf, scan)
    batch = kernel_target.run(function, *operands, 1)
    for i in (0, len(batch) - 1):
        alone = kernel_target.run(function, *(operand[i].copy() for operand in operands), 0)
        assert_identical(alone, batch[i])


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(2000, LENGTH), (3, LONG)], ids=describe)
def test_masked_segments_and_their_gradients_alone_and_in_a_batch(torch_target, shape):
    operands = gates(shape), sample(shape)
    options = options_for("linear_recurrence", "where segments", shape[1:], 0) | {"axis": -1}
    batch = every_result(torch_target, "linear_recurrence", operands, options)
    alone = every_result(torch_target, "linear_recurrence", [x[1] for x in operands], options)
    for one, many in zip(alone, batch, strict=True):
        assert_identical(one, many[1])
