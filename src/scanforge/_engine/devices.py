"""Finds a device's back end and runs its launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from scanforge._backends.base import Backend, Launch
from scanforge._dtypes import UINT8
from scanforge._engine.arrays import ANY_GPU, CACHE_SIZE, META, Device, Library

Runner = Callable[[Sequence[int]], None]
Planner = TypeVar("Planner", bound=Callable[..., Any])

_plan_caches: list[Any] = []


def plan_cache(function: Planner) -> Planner:
    """Remembers what depends on the choice of kernels."""
    cached = functools.lru_cache(CACHE_SIZE)(function)
    _plan_caches.append(cached)
    return cast(Planner, cached)


def forget_plans() -> None:
    """For tests and sweeps that swap a back end or a tuning table."""
    for cached in _plan_caches:
        cached.cache_clear()


class _Idle(Backend):
    def map(self, *_: object, **__: object) -> Launch:
        return Launch(lambda words, stream: None)

    scan = walk = map


@functools.cache
def backend_for(device: Device) -> Backend:
    if device.kind == "cpu":
        from scanforge._backends.cpu import CpuBackend

        return CpuBackend()
    if device == META:
        return _Idle()
    if device.number == ANY_GPU:
        from scanforge._backends.gpu.absent import absent_backend

        return absent_backend(device.kind)
    from scanforge._backends.gpu import gpu_backend

    return gpu_backend(device.kind, device.number)


def runner(launch: Launch, library: Library, device: Device) -> Runner:
    """Runs `launch` on the caller's stream, with scratch memory from the caller's library."""
    run, stream, address = launch.run, library.stream, library.address
    if not launch.scratch_bytes:
        return lambda words: run(words, stream(device))
    allocate = library.allocator((launch.scratch_bytes,), (0,), UINT8, device)

    def run_with_scratch(words: Sequence[int]) -> None:
        scratch = allocate()  # freed on return, which is safe: allocators reuse in stream order
        run([*words, address(scratch)], stream(device))

    return run_with_scratch


def do_nothing(words: Sequence[int]) -> None:
    """The runner for arrays without elements."""
