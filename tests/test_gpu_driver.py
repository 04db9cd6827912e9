"""The compiler and the launcher, with the real NVRTC and a mock of the driver."""

import ctypes
import shutil
import struct
import subprocess
import sys
from ctypes import byref, c_int, c_uint64
from pathlib import Path

import pytest
from fresh_interpreter import run_python
from refusals import refused

from scanforge._backends.gpu import compiler, driver, libraries
from scanforge._backends.gpu.compiler import Target, compile_kernel, compile_with_log
from scanforge._backends.gpu.runtime import Kernel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPUs are supported on Linux")

KERNEL = Kernel("""
struct Arguments { float* x; };
float step(float a, float b, float c) { return a * b + c / a; }
extern "C" __global__ void kernel(Arguments p) { p.x[0] = step(p.x[0], p.x[1], p.x[2]); }
""")
OWN_CONTEXT, OTHER_CONTEXT, STREAM = 2**40 + 3, 2**40, 2**47 + 8


@pytest.fixture(scope="module")
def built_mock(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "mock.so"
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", path], check=True
    )
    return path


@pytest.fixture
def mock(built_mock, tmp_path, monkeypatch):
    """A fresh copy, which stands in for both drivers."""
    path = shutil.copy(built_mock, tmp_path)
    load = ctypes.CDLL
    compiler.nvrtc()
    monkeypatch.setattr(libraries, "hip_path", lambda: path)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(path if name == "libcuda.so.1" else name))
    return load(path)


@pytest.fixture(params=["cuda", "hip"])
def runtime(request, mock, monkeypatch):
    if request.param == "cuda":
        return driver.CudaRuntime(3)

    def compile_for_amd(kernel, target):
        assert target == Target("hip", "gfx942")
        return bytes(64)

    monkeypatch.setattr(driver, "compile_kernel", compile_for_amd)
    return driver.HipRuntime(3)


def arrange(mock, **numbers):
    for name, number in numbers.items():
        c_int.in_dll(mock, name).value = number


def noted(mock, name, count):
    return list((c_uint64 * count).in_dll(mock, name))


def current_context(mock):
    context = c_uint64()
    mock.cuCtxGetCurrent(byref(context))
    return context.value


@pytest.mark.parametrize("context", [0, OWN_CONTEXT, OTHER_CONTEXT])
def test_a_launch_passes_one_struct_and_keeps_the_callers_device(runtime, mock, context):
    mock.cuCtxSetCurrent(c_uint64(context))
    arrange(mock, argument_bytes=32)
    run = runtime.bind(KERNEL, 2**31 - 1, 256, 65536, 2, struct.pack("2Q", 0, 2**63))
    for words, stream in [([2**64 - 1, 5], STREAM), ([6, 2**45], 0)]:
        run(words, stream)
        shape = [2**31 - 1, 1, 1, 256, 1, 1, 65536]
        assert noted(mock, "seen", 10) == [OWN_CONTEXT, 3 * 2**40 + 1, *shape, stream]
        assert noted(mock, "seen_arguments", 4) == [*words, 0, 2**63]
        assert current_context(mock) == context


def test_zeroing_clears_at_the_last_word(runtime, mock):
    runtime.zeroing(2**33 + 1)([7, 2**46], STREAM)
    assert noted(mock, "seen", 5) == [OWN_CONTEXT, 2**46, 0, 2**33 + 1, STREAM]


@pytest.mark.parametrize("context", [OWN_CONTEXT, OTHER_CONTEXT])
@pytest.mark.parametrize(("status", "error"), [(2, MemoryError), (700, RuntimeError)])
def test_a_failed_launch_raises(runtime, mock, context, status, error):
    mock.cuCtxSetCurrent(c_uint64(context))
    run = runtime.bind(KERNEL, 1, 32, 0, 1, b"")
    arrange(mock, failure=status)
    with refused(str(status), "as arranged", error=error):
        run([0], 0)
    assert current_context(mock) == context


def test_a_kernel_is_loaded_once_with_room_for_its_largest_launch(mock):
    runtime = driver.CudaRuntime(0)
    for shared_bytes in (1024, 65536, 2048):
        runtime.bind(KERNEL, 1, 32, shared_bytes, 1, b"")
    assert c_int.in_dll(mock, "modules").value == 1
    assert bytes((ctypes.c_char * 4).in_dll(mock, "image_start")) == b"\x7fELF"
    assert noted(mock, "attributes", 10)[8:] == [65536, 100]


@pytest.mark.parametrize(
    ("capability", "version", "words"),
    [
        (61, 13000, ["6.1", "7.0", "CPU"]),
        (70, 13000, ["7.0", "NVRTC 13", "pip install nvidia-cuda-nvrtc-cu12"]),
        (90, 12080, ["CUDA 12", "driver for CUDA 13", "pip install nvidia-cuda-nvrtc-cu12"]),
    ],
)
def test_parts_that_do_not_fit_say_what_to_install(mock, capability, version, words):
    if compiler.nvrtc().version[0] != 13:
        pytest.skip("needs NVRTC 13")
    arrange(mock, capability=capability, version=version)
    with refused(*words, error=RuntimeError):
        driver.CudaRuntime(0)


def test_a_card_newer_than_nvrtc_gets_ptx_with_every_rounding_spelled_out():
    ptx = compile_kernel(KERNEL, Target("cuda", "sm_990"))
    assert ptx.endswith(b"\0")
    assert all(instruction in ptx for instruction in (b"mul.rn.f32", b"div.rn.f32", b"add.rn.f32"))
    assert b"fma" not in ptx and b"ftz" not in ptx


def test_the_log_tells_registers_and_spills():
    log = compile_with_log(KERNEL, Target("cuda", "sm_90")).log
    assert "registers" in log and "0 bytes spill stores" in log


def test_bad_source_raises_with_the_compilers_words():
    with refused("did not compile", "unheard_of", error=RuntimeError):
        compile_kernel(Kernel("int x = unheard_of;"), Target("cuda", "sm_90"))


def test_the_disk_cache_tells_apart_text_target_and_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", str(tmp_path / "cache"))
    hopper = Target("cuda", "sm_90")
    first = compile_kernel(KERNEL, hopper)
    assert compile_kernel(KERNEL, Target("cuda", "sm_80")) != first
    assert compile_kernel(Kernel(KERNEL.text.replace("+", "-")), hopper) != first
    monkeypatch.setattr(compiler, "compile_with_log", lambda *_: compiler.Compiled(b"again", ""))
    assert compile_kernel(KERNEL, hopper) == first
    monkeypatch.setattr(compiler.nvrtc(), "release", (99, 0))
    assert compile_kernel(KERNEL, hopper) == b"again"


def test_an_nvrtc_that_a_framework_has_loaded_compiles():
    script = f"""
import ctypes
ctypes.CDLL("{libraries.nvrtc_path()}")
from scanforge._backends.gpu.compiler import Kernel, Target, compile_with_log
print(compile_with_log({KERNEL!r}, Target("cuda", "sm_90")).image[1:4].decode())
"""
    assert run_python(script) == "ELF"


def test_hip_and_hiprtc_are_those_that_the_process_has_loaded(built_mock, tmp_path):
    folder = tmp_path / "a framework"
    folder.mkdir()
    for name in ("libamdhip64.so.7", "libhiprtc-builtins.so.7", "libhiprtc.so.7"):
        shutil.copy(built_mock, folder / name)
    script = f"""
import ctypes
from scanforge._backends.gpu import libraries
ctypes.CDLL("{folder}/libamdhip64.so.7")
print(libraries.hip_path(), libraries.hiprtc_path())
"""
    assert run_python(script) == f"{folder}/libamdhip64.so.7 {folder}/libhiprtc.so.7"
