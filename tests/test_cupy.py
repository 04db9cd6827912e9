"""What only CuPy has: its streams, its pool, its graphs, and life without PyTorch."""

import numpy as np
import pytest
from fresh_interpreter import run_python

import scanforge as sf

cupy = pytest.importorskip("cupy")

LENGTH = 2**22
COUNTING = np.arange(1, LENGTH + 1)


def test_cuda_calls_follow_the_current_stream_and_wait_for_nothing():
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long n) '
        "{ for (long long start = clock64(); clock64() - start < n;); }",
        "spin",
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(LENGTH, "int64")
        for busy_cycles in (0, 2 * 10**9):  # the first round compiles, and fills the pool
            x.fill(0)
            spin((1,), (1,), (np.int64(busy_cycles),))
            x.fill(1)
            y = sf.cumsum(x)
        assert not stream.done
    stream.synchronize()
    np.testing.assert_array_equal(y.get(), COUNTING)


def test_cuda_results_and_scratch_come_from_the_pool():
    x, pool = cupy.ones(LENGTH, "int64"), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = sf.cumsum(x)
    assert pool.used_bytes() == y.nbytes < pool.total_bytes()


def test_cuda_out_of_memory_is_cupys_own_error():
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        sf.cumsum(cupy.broadcast_to(cupy.ones(1), (2**20, 2**18)), 1)
    assert sf.cumsum(cupy.ones(3)).tolist() == [1, 2, 3]


def test_a_cuda_graph_replays_on_new_data():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(LENGTH, "int64")
        y = sf.cumsum(x)
        stream.begin_capture()
        sf.cumsum(x, out=y)
        graph = stream.end_capture()
        x.fill(3)
        graph.launch(stream)
        np.testing.assert_array_equal(y.get(), 3 * COUNTING)


def test_an_unaligned_cuda_array_is_refused():
    with pytest.raises(TypeError, match=r"x is not aligned.*x\.copy\(\)"):
        sf.cumsum(cupy.zeros(9, "uint8")[1:].view("float32"))


def test_cuda_arrays_need_no_pytorch(tmp_path):
    program = """
import sys
sys.modules["torch"] = None
import cupy, scanforge as sf
print(sf.cumsum(cupy.ones(100_000, "float32"), offsets=[0, 1, 100_000])[-1])
"""
    # With an empty cache, so that NVRTC has to be found without PyTorch too.
    assert run_python(program, SCANFORGE_CACHE_DIR=str(tmp_path)).strip() == "99999.0"
