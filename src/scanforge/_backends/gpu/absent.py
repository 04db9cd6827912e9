"""The back end without a device, to learn how much scratch memory a call will need."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._backends.base import Backend
from scanforge._backends.gpu.backend import GpuBackend
from scanforge._backends.gpu.compiler import triton_version
from scanforge._backends.gpu.dialects import NVIDIA, PORTABLE
from scanforge._backends.gpu.routine import Run, Runtime
from scanforge._backends.gpu.source import Kernel


def absent_backend(kind: str) -> Backend:
    triton_version()  # raises if Triton is missing: better now than inside a compiled program
    return GpuBackend(_Absent(kind))


class _Absent(Runtime):
    def __init__(self, kind: str):
        self.dialect = PORTABLE if kind == "hip" else NVIDIA

    def bind(self, kernel: Kernel, programs: int, parameters: Sequence[int]) -> Run:
        return lambda words, stream: None

    def zeroing(self, size: int) -> Run:
        return lambda words, stream: None
