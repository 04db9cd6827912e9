"""Running out of memory raises the array library's usual error, and the next call works."""

import sys

import numpy as np
import pytest
import torch
from fresh_interpreter import run_python

import scanforge as sf

TOO_MANY = 2**50  # more than any address space holds
CALLS = {
    "a result": lambda x: sf.cumsum(x, 0),
    "marks": lambda x: sf.cumsum(x, 0, offsets=[0, 1, len(x)]),
    "elementwise": lambda x: sf.nextafter(x, 0.0),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_array_that_cannot_be_allocated(call):
    with pytest.raises(MemoryError, match="Unable to allocate"):
        CALLS[call](np.broadcast_to(1.0, TOO_MANY))
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        CALLS[call](torch.ones(1, dtype=torch.float64).expand(TOO_MANY))
    assert sf.cumsum(np.ones(100))[-1] == 100


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("call", CALLS)
def test_an_array_that_cannot_be_allocated_on_cuda(call):
    one = torch.ones(1, dtype=torch.float64, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        CALLS[call](one.expand(2**38))
    assert sf.cumsum(one.expand(100), 0)[-1] == 100


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_room_for_threads_or_working_space():
    source = """
import ctypes, resource
import numpy as np
import scanforge as sf

x, out = np.ones(2**22, np.int64), np.zeros(2**22, np.int64)
sf.set_num_threads(2)
sf.cumsum(x, out=out)
sf.set_num_threads(64)
_, hard = resource.getrlimit(resource.RLIMIT_AS)

def limit(spare):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, hard))

out[:] = 0
limit(2**20)  # less than a thread's stack
print(sf.cumsum(x, out=out)[-1])

out[:] = 0
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
while libc.malloc(4096):
    pass
try:
    sf.cumsum(x, out=out)
except MemoryError as error:
    resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
    print(error, out.any())
print(sf.cumsum(x, out=out)[-1])
"""
    assert run_python(source).splitlines() == [
        "4194304",
        "no memory for a kernel's working space False",
        "4194304",
    ]
