"""The back end without a device, to learn how much scratch memory a call will need."""

from __future__ import annotations

from scanforge._backends.base import Backend, Run
from scanforge._backends.gpu import libraries
from scanforge._backends.gpu.backend import GpuBackend
from scanforge._backends.gpu.runtime import Runtime


def absent_backend(kind: str) -> Backend:
    if kind == "cuda":
        libraries.nvrtc_path()  # raises if NVRTC is missing: better now than in a compiled program
    return GpuBackend(_Absent())


class _Absent(Runtime):
    def bind(self, *_: object, **__: object) -> Run:
        return lambda words, stream: None
