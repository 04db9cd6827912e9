"""The GPU back end: programs become CUDA C++, and its binaries run through the driver."""

from __future__ import annotations

from scanforge._backends.base import Backend
from scanforge._backends.gpu.backend import GpuBackend
from scanforge._backends.gpu.driver import CudaRuntime, HipRuntime


def gpu_backend(kind: str, number: int) -> Backend:
    return GpuBackend(HipRuntime(number) if kind == "hip" else CudaRuntime(number))
