"""PyTorch tensors and CUDA events."""

from __future__ import annotations

import functools
import time
from typing import Any

import torch

from scanforge._bench.cases import Array
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._dtypes import DType

_cuda: Any = torch.cuda

# Several times the L2 cache of any current GPU.
_FLUSH_BYTES = 2**28
_LONGEST_HEAD_START = 2e-3
_CYCLES_PER_SECOND = 2e9


class Cuda(Device):
    name = "cuda"
    xp = wide_xp = torch
    default_budget = 0.015
    # PyTorch's name for where the tensors are.
    place = "cuda"

    @functools.cached_property
    def _flush_buffer(self) -> torch.Tensor:
        return torch.empty(_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

    def normal(self, count: int, seed: int) -> Array:
        generator = torch.Generator(self.place).manual_seed(seed)
        return torch.randn(count, dtype=torch.float32, device=self.place, generator=generator)

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self.place)

    def from_host(self, array: Array) -> Array:
        return torch.from_numpy(array).to(self.place)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array.to(getattr(torch, dtype.name))

    def widen(self, array: Array) -> Array:
        real_type = torch.float64 if array.is_floating_point() else torch.int64
        return array.to(torch.complex128 if array.is_complex() else real_type).contiguous()

    def copier(self, size: int) -> Call:
        return torch.ones(-(-size // 4), dtype=torch.float32, device=self.place).clone

    def stopwatch(self, call: Call) -> Stopwatch:
        start, end = _cuda.Event(enable_timing=True), _cuda.Event(enable_timing=True)
        flush_buffer = self._flush_buffer
        head_start = _LONGEST_HEAD_START

        def run() -> float:
            nonlocal head_start
            # The GPU spins while the host queues everything else, so it never waits for a launch
            # between the two events.
            _cuda._sleep(int(head_start * _CYCLES_PER_SECOND))
            queueing_began = time.perf_counter()
            flush_buffer.zero_()
            start.record()
            call()
            end.record()
            head_start = min(2 * (time.perf_counter() - queueing_began), _LONGEST_HEAD_START)
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3

        return run

    def wait(self) -> None:
        torch.cuda.synchronize()

    def peak_bytes(self, call: Call) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def free_memory(self) -> None:
        torch.cuda.empty_cache()
