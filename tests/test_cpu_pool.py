"""The thread pool, and the number of threads."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh_interpreter import run_python

import scanforge as sf
from scanforge import _platform
from scanforge._backends.cpu import threads

PRELUDE = """
import os, signal, threading, time
import numpy as np
import scanforge as sf

sf.set_num_threads(4)
x = np.ones(2_000_000, np.int64)

def check():
    assert np.array_equal(sf.cumsum(x), np.arange(1, x.size + 1))

def native_threads():
    return set(os.listdir("/proc/self/task"))
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize("count", [2, 40])
def test_many_callers_at_once(count, set_threads):
    set_threads(count)

    def call(value):
        x = np.full(1_500_001, value, np.int64)
        return np.array_equal(sf.cumsum(x), np.arange(1, x.size + 1) * value)

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(48)))


@linux_only
def test_a_forked_child_gets_its_own_workers():
    run_python(
        PRELUDE
        + """
check()
threading.Thread(target=lambda: [sf.cumsum(x) for _ in iter(int, 1)], daemon=True).start()
for _ in range(10):
    child = os.fork()
    if not child:
        check()
        os._exit(len(native_threads()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4
"""
    )


@linux_only
def test_workers_start_when_needed_and_sleep_when_idle():
    run_python(
        PRELUDE
        + """
before = native_threads()
sf.cumsum(x[:1000])
assert native_threads() == before
check()
workers = native_threads() - before
assert len(workers) == 3
for worker in workers:
    while open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0] != "S":
        time.sleep(0.01)

def times_woken():
    lines = (line for worker in workers for line in open(f"/proc/self/task/{worker}/status"))
    return [line for line in lines if "ctxt_switches" in line]

time.sleep(0.05)
before = times_woken()
time.sleep(0.3)
assert times_woken() == before
check()
"""
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")
def test_calls_work_after_an_interrupt_and_at_exit():
    printed = run_python(
        PRELUDE
        + """
import atexit
atexit.register(lambda: print(check() or "done"))
check()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(20):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        while True:
            sf.cumsum(x)
    except KeyboardInterrupt:
        check()
"""
    )
    assert printed == "done"


def test_a_caller_that_flushes_subnormals_changes_no_result():
    torch = pytest.importorskip("torch")
    x = np.full(1000, 5e-324)
    expected = np.arange(1, 1001).view(np.float64)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        result = sf.cumsum(x)
        still_flushes = not (x + x).view(np.int64).any()
    finally:
        torch.set_flush_denormal(False)
    assert result.tobytes() == expected.tobytes()
    assert still_flushes


@pytest.mark.parametrize("setting", ["1", "1,4", "", "many", "0", "100000"])
def test_default_count_follows_omp_num_threads(setting, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    unlimited = threads.default_count()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.default_count() == (1 if setting in ("1", "1,4") else unlimited)


@linux_only
def test_default_count_follows_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert threads.default_count() == 1


@linux_only
def test_a_forked_child_counts_its_own_cores_unless_a_count_was_set():
    source = """
import os, scanforge as sf

def count_in_a_child_on_one_core():
    if not os.fork():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os._exit(sf.get_num_threads())
    return os.waitstatus_to_exitcode(os.wait()[1])

sf.get_num_threads()
print(count_in_a_child_on_one_core())
sf.set_num_threads(5)
print(count_in_a_child_on_one_core())
"""
    assert run_python(source, OMP_NUM_THREADS="").split() == ["1", "5"]


@linux_only
def test_default_count_follows_the_containers_quota(monkeypatch):
    files = {"/proc/self/cgroup": "0::/pod\n", "/sys/fs/cgroup/pod/cpu.max": "250000 100000\n"}
    monkeypatch.setattr(_platform, "_read", lambda path: files.get(path, ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads.default_count() == 3


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [3]),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, [1]),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, [4]),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("2:memory:/", {"cpu.max": "100000 100000"}, []),
    ],
)
@linux_only
def test_container_quotas(memberships, files, expected, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert list(_platform.cgroup_quotas(str(tmp_path), memberships)) == expected
