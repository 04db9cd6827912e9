"""Calls work at every stage of a process's life: the very first, in children, and at its end."""

import signal
import sys

import numpy as np
import pytest
from fresh_interpreter import finish, run_python, start_python

import scanforge as sf

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import scanforge as sf

def check(length=1_000_003, dtype="int64", ones=np.ones, arange=np.arange, cumsum=sf.cumsum):
    assert (cumsum(ones(length, dtype)) == arange(1, length + 1)).all()
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def cold(tmp_path):
    """The environment for an empty kernel cache."""
    return {"SCANFORGE_CACHE_DIR": str(tmp_path / "cache")}


@linux_only
def test_sixteen_threads_make_the_first_calls_and_share_one_pool(cold):
    source = """
from concurrent.futures import ThreadPoolExecutor
sf.set_num_threads(4)
sys.setswitchinterval(1e-4)
barrier = threading.Barrier(16)

def call(number):
    barrier.wait()
    check(500_000 + number, ["int64", "float64"][number % 2])
    barrier.wait()
    return len(os.listdir("/proc/self/task"))

before = len(os.listdir("/proc/self/task"))
with ThreadPoolExecutor(16) as callers:
    print(max(callers.map(call, range(16))) - before - 16)
"""
    assert run_python(PRELUDE + source, **cold) == "3"


def test_a_fork_during_another_threads_first_call(cold):
    source = """
first = threading.Thread(target=check, args=[100])
first.start()
children = []
while first.is_alive() and len(children) < 4:
    time.sleep(0.004 * 3 ** len(children))
    children.append(os.fork())
    if not children[-1]:
        signal.alarm(60)
        check(100)
        os._exit(0)
print({os.waitpid(child, 0)[1] for child in children})
"""
    assert run_python(PRELUDE + source, **cold) == "{0}"


class Sums:
    def __len__(self):
        return 4

    def __getitem__(self, value):
        return sf.cumsum(np.full(1_000_003, value))[-1]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_in_the_workers_of_a_data_loader(set_threads, method):
    from torch.utils.data import DataLoader

    set_threads(3)
    assert Sums()[1] == 1_000_003  # the parent's pool is running
    loader = DataLoader(Sums(), 2, num_workers=2, multiprocessing_context=method, timeout=100)
    assert [batch.tolist() for batch in loader] == [[0, 1_000_003], [2_000_006, 3_000_009]]


def test_its_functions_can_be_sent_to_a_spawned_process():
    source = """
import multiprocessing
check()
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(sf.cumsum, [np.ones(1_000_003, int)])[-1])
"""
    assert run_python(PRELUDE + source) == "1000003"


def test_a_first_call_at_exit(cold):
    source = "import atexit; atexit.register(lambda: print(check() or 'done'))"
    assert run_python(PRELUDE + source, **cold) == "done"


def test_a_new_shape_in_a_destructor_at_exit():
    source = """
class Last:
    def __del__(self, check=check, write=os.write):
        check(1_000_005)
        write(1, b"done")

check()
last = Last()
"""
    assert run_python(PRELUDE + source) == "done"


def test_exit_while_other_threads_are_in_calls():
    source = """
sf.set_num_threads(4)
check()
for _ in range(3):
    threading.Thread(target=lambda: [check() for _ in iter(int, 1)], daemon=True).start()
time.sleep(0.05)
print("done")
"""
    assert run_python(PRELUDE + source) == "done"


def test_ctrl_c_again_and_again_during_the_first_call(cold, tmp_path):
    source = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(1, 1000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.002 * attempt)
        check()
        signal.setitimer(signal.ITIMER_REAL, 0)
        break
    except KeyboardInterrupt:
        pass
check(dtype="float64")
print(attempt > 1)
"""
    assert run_python(PRELUDE + source, **cold) == "True"
    assert not list(tmp_path.glob("cache/*.partial"))


def test_ctrl_c_ends_a_program_that_is_in_a_call():
    source = """
signal.signal(signal.SIGINT, signal.default_int_handler)
sf.set_num_threads(4)
check()
try:
    print(flush=True)
    while True:
        check()
except KeyboardInterrupt:
    print(check() or "done")
"""
    process = start_python("-c", PRELUDE + source)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == "done"


@linux_only
@pytest.mark.parametrize("calls", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_calls_with_changing_shapes_leak_nothing(calls):
    """Both counts find the bounded caches full of the same plans: larger sizes take more ints."""
    source = f"""
import gc
sf.set_num_threads(3)
data = np.ones(2**18)
FUNCTIONS = [
    lambda x: sf.cumsum(x, 1),
    lambda x: sf.linear_recurrence(0.5, x, 1, offsets=[0, 1, x.shape[1]]),
    lambda x: sf.nextafter(x, 0.0, out=np.empty_like(x)),
    lambda x: sf.associative_scan(lambda a, b: a + b + x.size, x, 1, identity=0),
]

def usage_after(numbers):
    for n in numbers:
        rows, length = 1 + n % 61, 600 + n // 61
        FUNCTIONS[n % 4](data[: rows * length].reshape(rows, length))
    gc.collect()
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
    handles = len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))
    return np.array([sys.getallocatedblocks(), resident, handles])

usage_after(range(4500 + {calls} - 250, 4500 + {calls}))  # compiles for the largest shapes
before = usage_after(range(4500))
usage_after(range(4500, 4500 + {calls}))
print(*usage_after(range(4500)) - before)
"""
    printed = finish(start_python("-c", PRELUDE + source), timeout=1200)
    objects, resident, handles = map(int, printed.split())
    assert objects < 100
    assert resident < 4 * 2**20
    assert handles == 0
