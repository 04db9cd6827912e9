"""What differs between systems. `tools/emulate.sh` runs this on Windows and on Arm."""

import ctypes
import os
import sys
from pathlib import Path

import pytest
from fresh_interpreter import run_python

from scanforge import _platform
from scanforge._backends import disk_cache
from scanforge._backends.cpu import target
from scanforge._backends.cpu.codegen.ir import WORD, Function, Module
from scanforge._backends.cpu.runtime import compiler

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

# Each kind of native code: maps, scans, walks, plans, and XLA's handler with its writable table.
KERNELS = """
import numpy as np
import scanforge as sf

sf.set_num_threads(3)
integers = np.random.default_rng(0).integers(-99, 99, (600_001, 3))
for x in integers[:7], integers[:, 0].copy(), integers.astype(np.float32):
    for _ in range(3):
        assert np.array_equal(sf.cumsum(x, 0), np.cumsum(x, 0))
x = integers[:, 0] / 7
assert np.allclose(sf.logcumsumexp(x), np.logaddexp.accumulate(x), rtol=1e-11)
assert np.array_equal(sf.nextafter(x, 0.0), np.nextafter(x, 0))

def step(h, x):
    h = np.tanh(h / 2 + x)
    return h, h

xs, h = x[:111].reshape(37, 3) / 9, np.zeros(3)
final, ys = sf.scan(step, h, xs)
for x, y in zip(xs, ys):
    h, _ = step(h, x)
    assert np.allclose(y, h, rtol=0, atol=1e-14)

import ctypes
from scanforge._backends.cpu import target
from scanforge._backends.cpu.runtime import compiler, publishing
from scanforge._libraries.jax import handler

table = ctypes.CFUNCTYPE(ctypes.c_uint64)(compiler.load(handler.build(target.host()))["table"])()
last = ctypes.c_uint64.from_address(handler.bucket_address(table, handler.BUCKETS - 1))
assert last.value == 0
publishing.publish(ctypes.addressof(last), 2**40)
assert last.value == 2**40
"""

# This machine's loader links another system's objects, and its processor runs them.
AS_MACOS = """
from scanforge._backends.cpu.runtime import compiler

compiler._system = lambda: "apple-darwin23.0.0"
compile_object = compiler.compile_object

def checked(text, target):
    code = compile_object(text, target)
    assert code[:4] == (0xFEEDFACF).to_bytes(4, "little"), "not Mach-O"
    return code

compiler.compile_object = checked
"""


@pytest.mark.parametrize("name", [one.name for one in target.available()])
def test_each_kind_of_kernel_runs(name):
    run_python(KERNELS, SCANFORGE_CPU=name)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux calls functions as macOS does")
def test_kernels_for_macos_load_and_run(tmp_path):
    run_python(AS_MACOS + KERNELS, SCANFORGE_CACHE_DIR=str(tmp_path))
    assert len(list(tmp_path.iterdir())) > 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_not_writable_as_macos_demands():
    module = Module(target.host())
    Function(module, "nothing", 0)
    address = compiler.load(module)["nothing"]
    rights = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, flags, *_ = line.split()
        if address in range(*(int(edge, 16) for edge in span.split("-"))):
            rights.append(flags)
    assert rights == ["r-xp"]


def test_a_frame_of_many_pages():
    """On Windows, such a frame must touch its pages in order."""
    module, size = Module(target.host()), 2**18
    code = Function(module, "ends", 1)
    (words,) = code.arguments
    fixed, varying = code.stack_memory(size), code.stack_words(words)
    code.store(varying, 3)
    code.store(fixed, 4)
    code.forget_memory()
    code.leave(code.load(varying) * code.load(fixed))
    ends = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(compiler.load(module)["ends"])
    assert ends(size // WORD) == 12


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", str(tmp_path / "cache"))
    assert disk_cache.cached("kernel", lambda: b"first\r\n\x1a\n") == b"first\r\n\x1a\n"
    return tmp_path / "cache"


def test_the_cache_gives_back_every_byte(cache):
    assert disk_cache.cached("kernel", lambda: b"second") == b"first\r\n\x1a\n"


def let_everyone(path, may_write):
    if sys.platform != "win32":
        return path.chmod(0o777 if may_write else 0o755)
    security, descriptor = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    entries = f"D:P(A;;FA;;;{_platform._user()})(A;;{'FA' if may_write else 'FRFX'};;;WD)"
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse(entries, 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), 4, descriptor)


@pytest.mark.parametrize("may_write", [False, True])
@pytest.mark.parametrize("part", ["folder", "entry"])
def test_the_cache_is_used_only_if_others_cannot_write_to_it(cache, part, may_write):
    let_everyone(cache if part == "folder" else next(cache.iterdir()), may_write)
    assert (disk_cache.cached("kernel", lambda: b"second") == b"second") == may_write


@windows_only
def test_another_accounts_cache_is_not_used(cache, monkeypatch):
    monkeypatch.setattr(_platform, "_user", lambda: "S-1-5-21-1-2-3-1001")
    monkeypatch.setattr(_platform, "_TRUSTED", ())
    assert disk_cache.cached("kernel", lambda: b"second") == b"second"


@windows_only
def test_the_cache_lies_in_the_users_local_data(tmp_path, monkeypatch):
    monkeypatch.delenv("SCANFORGE_CACHE_DIR", raising=False)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "local"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert disk_cache.folder() == str(tmp_path / "local" / "scanforge")
    monkeypatch.delenv("LOCALAPPDATA")
    assert disk_cache.folder() == str(tmp_path / "AppData" / "Local" / "scanforge")
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", "~/kernels")
    assert os.path.normpath(disk_cache.folder()) == str(tmp_path / "kernels")


@windows_only
def test_the_thread_count_follows_the_affinity_mask():
    source = """
import ctypes, scanforge
assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1))
print(scanforge.get_num_threads())
"""
    assert run_python(source) == "1"
    assert _platform.usable_cores() == os.cpu_count()


def test_the_command_describes_this_system():
    printed = run_python("from scanforge._cli import main; main(['info'])")
    assert target.host().name in printed
    assert disk_cache.folder() in printed
