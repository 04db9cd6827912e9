"""Long lines keep their bits and make progress, whatever else the GPU is doing."""

import faulthandler
import sys
from functools import cache

import numpy as np
import plain_loop
import pytest
import torch
from inputs import operands_for, options_for
from reference import assert_identical, sample
from targets import LONG, TorchTarget

import scanforge as sf

pytestmark = pytest.mark.slow

RUNS = 1000
LINE = (2**21 + 3,)
# Sums are in float64: a narrower result would round a change of order away.
WORKLOADS = {
    "sum": ("cumsum", "float64", LINE, 0, ""),
    "columns": ("logcumsumexp", "float32", (30_011, 37), 0, "reverse"),
    "complex": ("logcumsumexp", "complex64", (LONG,), 0, ""),
    "segments": ("linear_recurrence", "float32", (5, LONG), 1, "segments"),
}


@pytest.fixture(autouse=True)
def _a_stall_ends_the_process():
    faulthandler.dump_traceback_later(240, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(params=["cuda"])
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def bits(tensor):
    return tensor.view(torch.int32)


class Workload:
    """A call, and its first result, which has been held to the plain loop's."""

    def __init__(self, name, device):
        scan, dtype, shape, axis, names = WORKLOADS[name]
        operands, options = operands_for(scan, shape, dtype), options_for(scan, names, shape, axis)
        target = TorchTarget(device)
        self._function = getattr(sf, scan)
        *self._gates, self.x = map(target.array, operands)
        self._options = {
            name: target.array(value) if isinstance(value, np.ndarray) else value
            for name, value in options.items()
        }
        self.first = self.run()
        plain_loop.assert_follows(scan, target.numpy(self.first), *operands, **options)

    def run(self):
        return self.call(self.x, torch.full_like(self.x, torch.nan))

    def run_in_place(self):
        x = self.x.clone()
        return self.call(x, x)

    def differs(self, result):
        """A flag on the device, so that nothing waits between runs."""
        return (bits(result) != bits(self.first)).any()

    def call(self, x, out):
        return self._function(*self._gates, x, out=out, **self._options)


workload = cache(Workload)


def assert_none(flags):
    torch.cuda.synchronize()
    assert len(flags) == RUNS
    assert torch.stack(flags).sum().item() == 0


@pytest.mark.parametrize("how", ["run", "run_in_place"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_run_gives_one_result(gpu, name, how):
    work = workload(name, gpu)
    assert_none([work.differs(getattr(work, how)()) for _ in range(RUNS)])


def test_every_run_gives_one_gradient(gpu):
    target = TorchTarget(gpu)
    x, cotangent = target.variable(sample(LONG)), target.array(sample(LONG, seed=1))
    y = sf.logcumsumexp(x, 0)

    def gradient():
        return bits(torch.autograd.grad(y, x, cotangent, retain_graph=True)[0])

    first = gradient()
    assert_none([(gradient() != first).any() for _ in range(RUNS)])


def test_on_eight_streams_at_once(gpu):
    works = [workload(name, gpu) for name in WORKLOADS] * 2
    streams, flags = [torch.cuda.Stream(priority=-(i % 2)) for i in range(8)], []
    torch.cuda.synchronize()
    for turn in range(RUNS // 8):
        for work, stream in zip(works, streams, strict=True):
            with torch.cuda.stream(stream):
                if turn % 10 == 0:  # lets the queues fill, so that the streams really overlap
                    torch.cuda._sleep(5 * 10**7)
                flags.append(work.differs(work.run_in_place() if turn % 2 else work.run()))
    assert_none(flags)


@pytest.mark.parametrize("priorities", [(0, 0), (-1, 0), (0, -1)], ids=["equal", "above", "below"])
def test_beside_a_kernel_that_hogs_the_gpu(gpu, priorities):
    """Programs then start one by one, as the matrix product leaves room."""
    works = [workload(name, gpu) for name in WORKLOADS]
    ours, theirs = (torch.cuda.Stream(priority=priority) for priority in priorities)
    matrix, product = torch.ones(2, 6144, 6144, device=gpu)
    torch.cuda.synchronize()
    flags = []
    for run in range(RUNS):
        if run % 10 == 0:
            with torch.cuda.stream(theirs):
                torch.mm(matrix, matrix, out=product)
        with torch.cuda.stream(ours):
            work = works[run % len(works)]
            flags.append(work.differs(work.run_in_place() if run % 3 else work.run()))
    assert_none(flags)


@pytest.mark.parametrize("name", WORKLOADS)
def test_replayed_from_a_graph(gpu, name):
    """Beside ordinary calls, and on other data in between, which stale scratch would keep."""
    work, graph, side = workload(name, gpu), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    x = work.x.clone()
    with torch.cuda.graph(graph):
        y = work.call(x, None)
    torch.cuda.synchronize()
    flags = []
    for _ in range(RUNS):
        with torch.cuda.stream(side):
            work.run()
        x.neg_()
        graph.replay()
        x.neg_()
        graph.replay()
        flags.append(work.differs(y))
    assert_none(flags)


# States are published inverted, and a word of 0 means "not yet".
PATTERNS = [0, 2**64 - 1, 2**64 - 2, 2**32 - 1, 2**64 - 2**32, 2**32, 2**63, 0xFFFFFFFEFFFFFFFE]


def repeated(pattern, dtype):
    return np.full(LONG // 2 * 2, pattern, np.uint64).view(dtype)[: LONG // 2]


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [
        ("cumsum", "float32"),
        ("cumsum", "int64"),
        ("cummax", "float32"),
        ("cummin", "float64"),
        ("logcumsumexp", "float32"),
        ("cumprod", "float32"),
    ],
)
def test_no_bit_pattern_stalls_a_scan(kernel_target, scan, dtype):
    for pattern in PATTERNS:
        kernel_target.check(scan, repeated(pattern, dtype), axis=0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "complex64"])
def test_no_bit_pattern_stalls_an_operator_that_passes_it_on(kernel_target, dtype):
    noise = sample(LONG // 2 * 2, "uint64").view(dtype)[: LONG // 2]
    for x in (*(repeated(pattern, dtype) for pattern in PATTERNS), noise):
        before = kernel_target.run(
            sf.associative_scan, lambda earlier, later: later, x, identity=0, exclusive=True
        )
        assert_identical(before[1:], x[:-1])
