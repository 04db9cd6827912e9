"""Finds a device's back end and runs its launches."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from scanforge._backends.base import Backend, Launch
from scanforge._engine.arrays import ANY_GPU, CACHE_SIZE, META, Device, Library

Runner = Callable[[Sequence[int]], None]
Planner = TypeVar("Planner", bound=Callable[..., Any])

_plan_caches: list[Any] = []
# What `runner` has made its runners of.
launches: weakref.WeakKeyDictionary[Runner, tuple[Launch, Device]] = weakref.WeakKeyDictionary()


def plan_cache(function: Planner) -> Planner:
    """Remembers what depends on the choice of kernels."""
    cached = functools.lru_cache(CACHE_SIZE)(function)
    _plan_caches.append(cached)
    return cast(Planner, cached)


def is_first_time(*key: object) -> bool:
    """Since plans were last forgotten."""
    return next(_once(*key), False)


@plan_cache
def _once(*key: object) -> Iterator[bool]:
    return iter([True])


def forget_plans() -> None:
    """For tests and sweeps that swap a back end or a tuning table."""
    for cached in _plan_caches:
        cached.cache_clear()


IDLE = Launch(lambda words, stream: None)


class _Idle(Backend):
    def map(self, *_: object, **__: object) -> Launch:
        return IDLE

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
    run, stream, size = launch.run, library.stream, launch.scratch_bytes
    if size:
        run = library.with_scratch(run, size, device)

    def run_on_stream(words: Sequence[int]) -> None:
        run(words, stream(device))

    launches[run_on_stream] = launch, device
    return run_on_stream


def do_nothing(words: Sequence[int]) -> None:
    """The runner for arrays without elements."""
