"""GPU calls are ordinary work on the caller's stream."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import scanforge as sf

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def counting(length):
    return torch.arange(1, length + 1, device="cuda")


@pytest.mark.parametrize("length", [100, 2**22])
def test_a_cuda_graph_replays_on_new_data(length):
    x = torch.zeros(length, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = sf.cumsum(x, 0)
    for value in (1, 2, 3):
        x.fill_(value)
        graph.replay()
        assert torch.equal(y, value * counting(length))


def test_a_call_waits_for_nothing_and_follows_its_stream():
    x = torch.zeros(2**20, device="cuda")
    sf.all_finite(sf.nextafter(sf.cumsum(x, 0, initial=1.0), 0.0))
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for busy_cycles in (0, 2 * 10**9):  # the first round fills the stream's memory pool
            x.zero_()
            torch.cuda._sleep(busy_cycles)
            x.fill_(1)
            y = sf.cumsum(x, 0, initial=1.0)
            finite = sf.all_finite(sf.nextafter(y, 0.0))
        assert not stream.query()
    stream.synchronize()
    assert finite
    assert torch.equal(y, counting(2**20) + 1.0)


def test_threads_with_their_own_streams_share_nothing():
    length = 2**22
    inputs = [torch.full((length,), value, device="cuda") for value in range(8)]
    torch.cuda.synchronize()

    def scan_repeatedly(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            return all(torch.equal(sf.cumsum(x, 0), x * counting(length)) for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(scan_repeatedly, inputs))


def test_a_thread_that_has_not_touched_the_gpu():
    x = torch.ones(100, dtype=torch.int64, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(sf.cumsum, x, 0, out=x).result()
    assert torch.equal(x, counting(100))
