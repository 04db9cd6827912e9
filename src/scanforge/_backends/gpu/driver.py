"""Loads and launches kernels through the CUDA or HIP driver."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any, ClassVar

from scanforge import _platform
from scanforge._backends.base import Capture, Run, Step
from scanforge._backends.cpu.runtime.system import address_of, kept
from scanforge._backends.gpu import libraries
from scanforge._backends.gpu.compiler import Target, compile_kernel, nvrtc
from scanforge._backends.gpu.launcher import Services, Shape, launcher
from scanforge._backends.gpu.runtime import Kernel, Runtime, checked_blocks

_OUT_OF_MEMORY = 2
# Attributes of a CUDA device, and of a CUDA function.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_MAX_DYNAMIC_SHARED, _SHARED_PERCENT = 8, 9
# The size of hipDeviceProp_tR0600, and the offset of its gcnArchName.
_PROPERTIES_BYTES, _ARCHITECTURE_AT = 1472, 1160


class _Driver(Runtime):
    """The two drivers have the same functions, mostly under the same name after a prefix."""

    _prefix: ClassVar[str]
    _renamed: ClassVar[dict[str, str]] = {}
    # Of all the blocks of one launch.
    _most_threads: ClassVar[int] = 2**63

    def __init__(self, library: ctypes.CDLL, number: int):
        self._library = library
        self._device, self._context = c_int(), c_void_p()
        self._call("Init", 0)
        self._call("DeviceGet", byref(self._device), number)
        self._target = self._find_target()
        self._call("DevicePrimaryCtxRetain", byref(self._context), self._device)
        self._functions: dict[Kernel, c_void_p] = {}
        self._compiling: dict[Kernel, threading.Thread] = {}
        self._images: dict[Kernel, bytes] = {}
        names = "CtxGetCurrent", "CtxSetCurrent", "MemsetD8Async", "LaunchKernel", "GetErrorString"
        functions = [address_of(self._function(name)) for name in names]
        unknown_error = kept(b"unknown GPU driver error")
        self._services = Services._make([*functions, unknown_error, self._context.value or 0])

    @abstractmethod
    def _find_target(self) -> Target: ...

    @abstractmethod
    def _allow_shared(self, function: c_void_p, shared_bytes: int) -> None: ...

    def prepare(self, kernel: Kernel) -> None:
        def compile_it() -> None:
            with contextlib.suppress(Exception):  # `_load` tries again, and tells whoever needs it
                self._images[kernel] = compile_kernel(kernel, self._target)

        if kernel not in self._functions and kernel not in self._compiling:
            thread = threading.Thread(target=compile_it, daemon=False)
            with contextlib.suppress(RuntimeError):  # no thread starts while Python shuts down
                thread.start()
                self._compiling[kernel] = thread

    def bind(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        shared_bytes: int,
        words: int,
        constants: bytes,
        cleared_bytes: int = 0,
    ) -> Run:
        checked_blocks(blocks, self._most_threads // threads)
        function = self._load(kernel)
        self._allow_shared(function, shared_bytes)
        sizes = blocks, threads, shared_bytes, cleared_bytes, words, len(constants) // 8
        head = *self._services, *Shape(function.value or 0, *sizes)
        record = struct.pack(f"{len(head)}Q", *head) + constants
        (launch, step), pack = launcher(), struct.Struct(f"{words}Q").pack

        def run(words: Sequence[int], stream: int) -> None:
            if type(stream) is Capture:
                stream.add(Step(step, record), words)
            elif status := launch(record, pack(*words), stream):
                self._check(status)

        return run

    def _load(self, kernel: Kernel) -> c_void_p:
        if kernel not in self._functions:
            if thread := self._compiling.get(kernel):
                thread.join()
            image = self._images.pop(kernel, None) or compile_kernel(kernel, self._target)
            module, function = c_void_p(), c_void_p()
            self._on_device(self._function("ModuleLoadData"), byref(module), image)
            self._on_device(self._function("ModuleGetFunction"), byref(function), module, b"kernel")
            self._functions.setdefault(kernel, function)
        return self._functions[kernel]

    def _on_device(self, function: Callable[..., int], *args: Any) -> None:
        """Calls with this device current, and leaves the caller's own choice as it was."""
        previous = c_void_p()
        self._call("CtxGetCurrent", byref(previous))
        self._call("CtxSetCurrent", self._context)  # HIP's pop would not undo a push
        try:
            self._check(function(*args))
        finally:
            self._function("CtxSetCurrent")(previous)

    def _function(self, name: str) -> Any:
        return getattr(self._library, self._prefix + self._renamed.get(name, name))

    def _call(self, name: str, *args: Any) -> None:
        self._check(self._function(name)(*args))

    def _check(self, status: int) -> None:
        if status:
            text = c_char_p()
            self._function("GetErrorString")(status, byref(text))
            error = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
            raise error(f"GPU driver error {status}: {(text.value or b'unknown').decode()}")


class CudaRuntime(_Driver):
    _prefix = "cu"

    def __init__(self, number: int):
        super().__init__(ctypes.CDLL(_platform.CUDA_DRIVER), number)
        self._allowed: dict[int | None, int] = {}
        self._allowed_lock = threading.Lock()

    def _find_target(self) -> Target:
        major, minor, driver = c_int(), c_int(), c_int()
        self._call("DeviceGetAttribute", byref(major), _CAPABILITY_MAJOR, self._device)
        self._call("DeviceGetAttribute", byref(minor), _CAPABILITY_MINOR, self._device)
        self._call("DriverGetVersion", byref(driver))
        capability = 10 * major.value + minor.value
        nvrtc().require(capability, driver.value // 1000)
        return Target("cuda", f"sm_{capability}")

    def _allow_shared(self, function: c_void_p, shared_bytes: int) -> None:
        """The limit only grows, since launches that were bound earlier share the function."""
        with self._allowed_lock:
            if shared_bytes > self._allowed.get(function.value, 0):
                set_attribute = self._function("FuncSetAttribute")
                self._on_device(set_attribute, function, _MAX_DYNAMIC_SHARED, shared_bytes)
                self._on_device(set_attribute, function, _SHARED_PERCENT, 100)
                self._allowed[function.value] = shared_bytes


class HipRuntime(_Driver):
    _prefix = "hip"
    _most_threads = 2**32 - 1
    _renamed: ClassVar[dict[str, str]] = {
        "LaunchKernel": "ModuleLaunchKernel",
        "GetErrorString": "DrvGetErrorString",
    }

    def __init__(self, number: int):
        super().__init__(ctypes.CDLL(str(libraries.hip_path())), number)

    def _find_target(self) -> Target:
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        self._call("GetDevicePropertiesR0600", properties, self._device)
        name = ctypes.string_at(ctypes.addressof(properties) + _ARCHITECTURE_AT).decode()
        return Target("hip", name.partition(":")[0])

    def _allow_shared(self, function: c_void_p, shared_bytes: int) -> None:
        """All 64 KiB are there without asking."""
