"""Runs the GPU kernels' real source on host memory. `emulator/` has the C++ side."""

import contextlib
import ctypes
import functools
import struct
import subprocess
import tempfile
import threading
from pathlib import Path
from unittest import mock

from scanforge._backends import disk_cache
from scanforge._backends.base import Capture, Step
from scanforge._backends.cpu.runtime.system import address_of, kept
from scanforge._backends.gpu.backend import GpuBackend
from scanforge._backends.gpu.runtime import MOST_SHARED_BYTES, Runtime
from scanforge._engine import devices

_FOLDER = Path(__file__).with_name("emulator")
_COMPILE = ["c++", "-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", "-ffp-contract=off"]
# A misaligned access would stop a GPU too.
_CHECK_ALIGNMENT = ("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
_one_launch_at_a_time = threading.Lock()
_Step = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))
_callbacks = []  # plans hold their addresses


@functools.cache
def _load(text, flags, mode=ctypes.RTLD_LOCAL):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:

        def build():
            command = [*_COMPILE, *flags, f"-I{_FOLDER}", "-xc++", "-", "-o", file.name]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[:5000]
            return Path(file.name).read_bytes()

        header = (_FOLDER / "kernel.h").read_text()
        image = disk_cache.cached(repr((_COMPILE, flags, header, text)), build)
        Path(file.name).write_bytes(image)
        return ctypes.CDLL(file.name, mode)


class Emulator(Runtime):
    def __init__(self, wavefront=32, flags=("-Og", *_CHECK_ALIGNMENT)):
        self._wavefront, self._flags = wavefront, flags
        scheduler = _load((_FOLDER / "scheduler.cpp").read_text(), ("-O2",), ctypes.RTLD_GLOBAL)
        self._launch = scheduler.launch
        self._launch.restype = ctypes.c_char_p

    def bind(self, kernel, blocks, threads, shared_bytes, words, constants, cleared_bytes=0):
        library = _load(f'#include "kernel.h"\n{kernel.text}', self._flags)
        most_threads, argument_bytes = (ctypes.c_ulong * 2).in_dll(library, "limits")
        assert threads <= most_threads and threads % 32 == 0
        assert shared_bytes <= MOST_SHARED_BYTES
        assert argument_bytes == 8 * words + len(constants)

        def run(given, stream):
            if type(stream) is Capture:
                return stream.add(_as_step(run, words), given)
            ctypes.memset(given[-1], 0, cleared_bytes)
            arguments = struct.pack(f"{words}Q", *given) + constants
            with _one_launch_at_a_time:
                error = self._launch(
                    library.kernel, arguments, blocks, threads, shared_bytes, self._wavefront
                )
            assert error is None, error

        return run


def _as_step(run, count):
    @_Step
    def step(record, words):
        try:
            run(words[:count], 0)
        except AssertionError as error:
            return kept(str(error).encode())

    _callbacks.append(step)
    return Step(address_of(step), b"")


@contextlib.contextmanager
def running_on(runtime):
    """Inside this block, arrays in host memory take the GPU back end with this runtime."""
    devices.forget_plans()
    try:
        with mock.patch.object(devices, "backend_for", lambda device: GpuBackend(runtime)):
            yield
    finally:
        devices.forget_plans()


def emulating(**options):
    return running_on(Emulator(**options))
