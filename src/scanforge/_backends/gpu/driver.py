"""Launches binaries through the CUDA or HIP driver.

Triton's own launcher needs a C compiler, and finds the GPU only through PyTorch.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from scanforge._backends.gpu.compiler import Target, compile_kernel
from scanforge._backends.gpu.dialects import NVIDIA, PORTABLE
from scanforge._backends.gpu.routine import Run, Runtime
from scanforge._backends.gpu.source import Kernel

# Each function's name in CUDA and in HIP.
_FUNCTIONS = {
    "init": ("cuInit", "hipInit"),
    "get_device": ("cuDeviceGet", "hipDeviceGet"),
    "retain_context": ("cuDevicePrimaryCtxRetain", "hipDevicePrimaryCtxRetain"),
    "current_context": ("cuCtxGetCurrent", "hipCtxGetCurrent"),
    "push_context": ("cuCtxPushCurrent_v2", "hipCtxPushCurrent"),
    "pop_context": ("cuCtxPopCurrent_v2", "hipCtxPopCurrent"),
    "load_module": ("cuModuleLoadData", "hipModuleLoadData"),
    "get_function": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "fill": ("cuMemsetD32Async", "hipMemsetD32Async"),
    "error_text": ("cuGetErrorString", "hipDrvGetErrorString"),
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_MAX_DYNAMIC_SHARED = 8
_OUT_OF_MEMORY = 2
# Triton appends pointers to scratch memory that our kernels do not use; spare ones are ignored.
_HIDDEN_ARGUMENTS = 4


class DriverRuntime(Runtime):
    def __init__(self, kind: str, number: int):
        self._is_hip = kind == "hip"
        self.dialect = PORTABLE if self._is_hip else NVIDIA
        self._library = ctypes.CDLL("libamdhip64.so" if self._is_hip else "libcuda.so.1")
        self._api = {
            name: getattr(self._library, names[self._is_hip]) for name, names in _FUNCTIONS.items()
        }
        self._device, self._context = c_int(), c_void_p()
        self._check(self._api["init"](0))
        self._check(self._api["get_device"](byref(self._device), number))
        self._check(self._api["retain_context"](byref(self._context), self._device))
        self._target = self._hip_target(number) if self._is_hip else self._cuda_target()
        self._loaded: dict[tuple[str, int, int | None], tuple[c_void_p, int, int]] = {}

    def bind(self, kernel: Kernel, programs: int, parameters: Sequence[int]) -> Run:
        function, threads, shared_bytes = self._load(kernel)
        count = len(kernel.signature) - len(parameters)
        values = (c_uint64 * (len(kernel.signature) + _HIDDEN_ARGUMENTS))(*[0] * count, *parameters)
        pointers = (c_void_p * len(values))(
            *range(ctypes.addressof(values), ctypes.addressof(values) + 8 * len(values), 8)
        )
        handle = c_void_p()
        shape = (function, programs, 1, 1, threads, 1, 1, shared_bytes)
        pack = struct.Struct(f"{count}Q").pack_into
        launch = self._prepared("launch", *shape, handle, pointers, None)
        lock = threading.Lock()

        def run(words: Sequence[int], stream: int) -> None:
            with lock:  # the driver copies `values` before it returns
                pack(values, 0, *words)
                handle.value = stream
                launch()

        return run

    def zeroing(self, size: int) -> Run:
        address, handle, lock = c_uint64(), c_void_p(), threading.Lock()
        fill = self._prepared("fill", address, 0, c_size_t(size // 4), handle)

        def run(words: Sequence[int], stream: int) -> None:
            with lock:
                address.value, handle.value = words[-1], stream
                fill()

        return run

    def _prepared(self, name: str, *args: Any) -> Callable[[], None]:
        """A quicker `_call`, for one thread at a time."""
        current, own = c_void_p(), self._context.value
        look = functools.partial(self._api["current_context"], byref(current))
        function = functools.partial(self._api[name], *args)

        def call() -> None:
            look()
            if current.value != own:
                self._call(function)
            elif status := function():
                self._check(status)

        return call

    def _load(self, kernel: Kernel) -> tuple[c_void_p, int, int]:
        key = kernel.text, kernel.warps, kernel.registers
        if key not in self._loaded:
            binary = compile_kernel(kernel, self._target)
            module, function = c_void_p(), c_void_p()
            self._call(self._api["load_module"], byref(module), binary.image)
            self._call(self._api["get_function"], byref(function), module, b"kernel")
            if not self._is_hip:
                allow = self._library.cuFuncSetAttribute
                self._call(allow, function, _MAX_DYNAMIC_SHARED, binary.shared_bytes)
            self._loaded[key] = function, binary.threads, binary.shared_bytes
        return self._loaded[key]

    def _call(self, function: Callable[..., int], *args: Any) -> None:
        """Calls with this device current, and leaves the caller's own choice as it was."""
        self._check(self._api["push_context"](self._context))
        try:
            self._check(function(*args))
        finally:
            self._api["pop_context"](byref(c_void_p()))

    def _check(self, status: int) -> None:
        if status:
            text = c_char_p()
            self._api["error_text"](status, byref(text))
            error = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
            raise error(f"GPU driver error {status}: {(text.value or b'unknown').decode()}")

    def _cuda_target(self) -> Target:
        major, minor = c_int(), c_int()
        for value, attribute in ((major, _CAPABILITY_MAJOR), (minor, _CAPABILITY_MINOR)):
            self._check(self._library.cuDeviceGetAttribute(byref(value), attribute, self._device))
        return Target("cuda", 10 * major.value + minor.value, 32)

    def _hip_target(self, number: int) -> Target:
        from triton.runtime import driver

        properties = driver.active.utils.get_device_properties(number)
        return Target("hip", properties["arch"].partition(":")[0], properties["warpSize"])
