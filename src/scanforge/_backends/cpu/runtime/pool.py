"""The thread pool. Its workers are native threads that never enter Python."""

from __future__ import annotations

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence

from scanforge import _platform
from scanforge._backends.base import Capture, Launch, Step
from scanforge._backends.cpu import target
from scanforge._backends.cpu.runtime import compiler, pool_code, system
from scanforge._backends.cpu.runtime.publishing import publish
from scanforge._backends.cpu.threads import followers, get_num_threads
from scanforge._first_use import once

MAX_THREADS = 1024
_NO_MEMORY = "no memory for a kernel's working space"

_Plan = Callable[[int], Sequence[int]]
_Run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
_SERVICES = pool_code.Services(
    system.ACQUIRE_LOCK, system.RELEASE_LOCK, system.SCHED_YIELD, system.MALLOC, system.FREE
)


class Pool:
    def __init__(self) -> None:
        functions = compiler.load(pool_code.build(target.host()))
        self._serve = functions["serve"]
        self._run = _Run(functions["run"])
        self._step, self._no_memory = functions["step"], system.kept(_NO_MEMORY.encode())
        self._size = pool_code.mailbox_address(0, MAX_THREADS)
        memory = system.zeros(self._size + pool_code.SPACING)
        self._address = memory + -memory % pool_code.SPACING
        self._reset()
        _platform.at_fork(after_in_child=self._reset)

    def launch(self, plan: _Plan, words: int, useful: int) -> Launch:
        """`plan(threads)` is a `Job` and the kernel's own words. `useful` caps the threads."""
        native, address, pack = self._run, self._address, struct.Struct(f"{words}Q").pack
        useful = min(useful, MAX_THREADS)
        plans: dict[int, bytes] = {}

        def run(words: Sequence[int], stream: int) -> None:
            if type(stream) is Capture:
                return self._capture(stream, words, plan, useful)
            threads = 1 if useful == 1 else min(useful, get_num_threads())
            if threads not in plans:
                plans[threads] = _packed(plan(threads))
            if threads > self._threads:
                self._grow(threads)
            if native(address, plans[threads], pack(*words)):
                raise MemoryError(_NO_MEMORY)

        return Launch(run)

    def _capture(self, capture: Capture, words: Sequence[int], plan: _Plan, useful: int) -> None:
        if useful == 1:
            record = pool_code.StepRecord(self._address, 0, self._no_memory)
            capture.add(Step(self._step, _packed([*record, *plan(1)])), words)
        elif capture.is_kept:
            capture.add(self._following_step(plan, useful), words)
        else:
            capture.is_whole = False

    def _following_step(self, plan: _Plan, useful: int) -> Step:
        """One that uses as many threads as are set when it runs."""
        current = system.zeros(8)
        kept_plan = functools.cache(lambda threads: system.kept(_packed(plan(threads))))

        def follow() -> None:
            threads = min(useful, get_num_threads())
            address = kept_plan(threads)
            self._grow(threads)
            publish(current, address)

        follow()
        followers.append(follow)
        record = pool_code.StepRecord(self._address, current, self._no_memory)
        return Step(self._step, _packed(record))

    def _reset(self) -> None:
        """Have no workers, as after a fork."""
        self._threads = 1
        self._growing = threading.Lock()
        ctypes.memset(self._address, 0, self._size)
        _write(self._address, _SERVICES)

    def _grow(self, threads: int) -> None:
        """A worker that fails to start is only slow: the others take its share."""
        with self._growing:
            for thread in range(self._threads, threads):
                lock = system.new_lock()
                if not lock:  # out of memory
                    return
                self._threads = thread + 1  # first, so that Ctrl-C cannot start one twice
                mailbox = pool_code.mailbox_address(self._address, thread)
                _write(mailbox, pool_code.Mailbox(0, lock, self._address, thread))
                system.start_thread(self._serve, mailbox)


@once
def shared() -> Pool:
    return Pool()


def _packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def _write(address: int, words: Sequence[int]) -> None:
    content = _packed(words)
    ctypes.memmove(address, content, len(content))
